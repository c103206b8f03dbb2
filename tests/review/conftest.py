import shutil
import threading
from contextlib import ExitStack

import pytest
from phantoms import make_breast_phantom, make_dicom
from review.client import BASE_URL, Tab
from starlette.testclient import TestClient

import mammoseg
from mammoseg.review.server import ReviewServer, create_app
from mammoseg.review.session import ReviewOptions, ReviewSession


@pytest.fixture(scope="session")
def analysed(models, density_model, tmp_path_factory):
    """Three studies. The first has two detections, the second is that patient's earlier visit, the third is clear."""
    directory = tmp_path_factory.mktemp("review")
    pixels = make_breast_phantom((80, 50, 15), (160, 50, 8))
    pixels[5:15, 150:175] = 4000  # a burned-in label
    make_dicom(pixels, directory / "in/a.dcm")
    make_dicom(make_breast_phantom((80, 50, 5)), directory / "in/b.dcm", StudyInstanceUID="1.9", StudyDate="20200101")
    make_dicom(make_breast_phantom(), directory / "in/c.dcm", PatientID="P2", StudyInstanceUID="1.8")
    options = {"workers": 0, "dicom": True, "density_model": density_model, **models}
    return mammoseg.analyze(directory / "in", directory / "out", **options)


@pytest.fixture
def results_directory(analysed, tmp_path):
    """A copy of `analysed`, at the path that the `analyze` fixture writes to."""
    return shutil.copytree(analysed.out, tmp_path / "out")


@pytest.fixture
def open_client(tmp_path):
    """A function that starts a review session on `tmp_path / "out"`, and returns an HTTP client for it."""
    with ExitStack() as stack:

        def start_session(reader="A", directory=tmp_path / "out", **options):
            session = stack.enter_context(ReviewSession(directory, reader, ReviewOptions(**options)))
            return TestClient(create_app(session, "token", "one-time"), base_url=BASE_URL)

        yield start_session


@pytest.fixture
def open_tab(open_client, results_directory, analysed):
    """A function that opens one of the studies of `analysed` in a new session."""

    def open_study(reader="A", study_index=0, **options):
        return Tab(open_client(reader, **options), analysed.studies[study_index].key)

    return open_study


@pytest.fixture
def start_server(results_directory):
    """A function that serves a review session from a thread."""
    with ExitStack() as stack:

        def start(reader="A", **options):
            session = stack.enter_context(ReviewSession(results_directory, reader, ReviewOptions(**options)))
            server = ReviewServer(session)
            server.thread = threading.Thread(target=server.run)
            server.thread.start()
            stack.callback(server.thread.join)
            stack.callback(server.stop)
            return server

        yield start
