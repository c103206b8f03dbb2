import os
from functools import partial
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from phantoms import make_brightness_model, make_density_model

import mammoseg
from mammoseg.images import loading
from mammoseg.inference.model import Model

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_configure(config):
    """Limit each parallel worker to one thread. The workers inherit this environment, and already use every core."""
    if config.getoption("numprocesses"):
        os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """The keyword arguments `mass_model` and `bac_model`, with models that segment bright pixels."""
    directory = tmp_path_factory.mktemp("models")
    return {f"{task}_model": make_brightness_model(directory / task, task) for task in ("mass", "bac")}


@pytest.fixture(scope="session")
def density_model(tmp_path_factory):
    return make_density_model(tmp_path_factory.mktemp("density_model"))


@pytest.fixture
def analyze(models, density_model, tmp_path):
    """`mammoseg.analyze` in this process, with phantom models."""
    return partial(mammoseg.analyze, out=tmp_path / "out", workers=0, density_model=density_model, **models)


@pytest.fixture(scope="session")
def real_data():
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the real data sets are not beside the checkout")
    return directory


@pytest.fixture
def network_runs(monkeypatch):
    """A list that gains the model's id whenever a probability map is computed in this process."""
    model_ids = []
    original = Model.predict_probability_map

    def record_run(model, preprocessed):
        model_ids.append(model.id)
        return original(model, preprocessed)

    monkeypatch.setattr(Model, "predict_probability_map", record_run)
    return model_ids


@pytest.fixture
def images_read(monkeypatch):
    """A list that gains the stem of each file that analysis decodes in this process."""
    stems = []
    original = loading.read_mammogram

    def record_read(path, **arguments):
        stems.append(path.stem)
        return original(path, **arguments)

    monkeypatch.setattr(loading, "read_mammogram", record_read)
    return stems
