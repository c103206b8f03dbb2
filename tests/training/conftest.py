import pytest
from phantoms import make_labelled_dataset

import mammoseg


@pytest.fixture(scope="session")
def manifest(tmp_path_factory):
    return make_labelled_dataset(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="session")
def trained(manifest, tmp_path_factory):
    """A finished run of 50 steps, which tests must not modify."""
    from small_runs import SMALL_SETTINGS

    return mammoseg.train(
        manifest, recipe="mass", out=tmp_path_factory.mktemp("model"), settings=SMALL_SETTINGS
    ).directory
