import pytest
from phantoms import make_labelled_dataset


@pytest.fixture(scope="session")
def manifest(tmp_path_factory):
    return make_labelled_dataset(tmp_path_factory.mktemp("data"))


@pytest.fixture(autouse=True)
def _use_few_bootstrap_resamples(monkeypatch):
    monkeypatch.setattr("mammoseg.metrics.bootstrap.RESAMPLE_COUNT", 40)
