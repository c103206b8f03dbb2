import shutil

import pytest
from phantoms import make_breast_phantom, make_dicom, make_disc_mask

import mammoseg
from mammoseg.results.store import open_store_readonly
from mammoseg.studies.repository import StudyRepository

FAINT_INTENSITY = 2640  # The phantom models give it a probability of about 0.73.
PATIENT_COUNT = 48


class Site:
    """Patients with one image each. Of every four, one has no spot, one a faint spot, and two a bright one.

    The reader ignores the faint spots, and grades the bright ones with thresholds of about 20 and 45 mm².
    """

    def __init__(self, directory, models):
        self.images, self.results, self.models = directory / "images", directory / "results", models
        self.grades, self.masks = {}, {}
        for index in range(PATIENT_COUNT):
            patient = f"{index + 1:05d}"
            radius = (6, 8, 10, 11, 15, 16, 17, 21, 22, 23)[index // 2 % 10]
            is_bright = index % 4 >= 2
            pixels, spot = make_breast_phantom(seed=index), make_disc_mask(120, 50, radius)
            pixels[spot] = (1500, FAINT_INTENSITY, 3600, 3600)[index % 4]
            self.masks[patient] = spot & is_bright
            self.grades[patient] = 1 + (radius > 12) + (radius > 19) if is_bright else 0
            ids = {"PatientID": patient, "AccessionNumber": f"A{index}", "StudyInstanceUID": f"1.2.{index}"}
            make_dicom(pixels, self.images / patient / "MLO.dcm", Manufacturer="GE" if index % 3 else "Hologic", **ids)
        self.analyze(self.results)

    def analyze(self, output_directory, **options):
        return mammoseg.analyze(
            self.images, output_directory, **{"workers": 0, "report": False, **self.models, **options}
        )

    def write_sheet(self, path, grades=None):
        rows = (f"{patient},{grade}\n" for patient, grade in (grades or self.grades).items())
        path.write_text("MRN,BAC grade\n" + "".join(rows))
        return path

    def copy_results(self, directory):
        """Return a copy of the results that a test may add reads to, and its studies."""
        results = shutil.copytree(self.results, directory / "results")
        with open_store_readonly(results) as store:
            return results, list(StudyRepository(store).iter_studies())


@pytest.fixture(scope="session")
def site(tmp_path_factory, models, density_model):
    return Site(tmp_path_factory.mktemp("site"), models | {"density_model": density_model})


@pytest.fixture(autouse=True)
def shorten_validation(request, monkeypatch):
    """Shorten the bootstrap, and skip the plots unless the test requests `with_plots`."""
    monkeypatch.setattr("mammoseg.metrics.bootstrap.RESAMPLE_COUNT", 100)
    if "with_plots" not in request.fixturenames:
        monkeypatch.setattr("mammoseg.validation.report._plot_roc_curve", lambda *arguments: None)


@pytest.fixture
def with_plots():
    """See `shorten_validation`."""
