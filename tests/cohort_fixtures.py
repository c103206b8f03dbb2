"""Fixtures and helpers that the tests of `cohort` and `export` share."""

import itertools

import pytest
from phantoms import make_breast_phantom, make_dicom, make_disc_mask, read_csv_rows

from mammoseg.cohorts import describe
from mammoseg.images.mammogram import Header
from mammoseg.results.record import Record, Status
from mammoseg.results.store import open_store
from mammoseg.tasks.bac.burden import Burden
from mammoseg.tasks.bac.grades import BAC_SCALE, BacThresholds
from mammoseg.tasks.bac.task import BacResult
from mammoseg.tasks.grade_scale import INDETERMINATE

# Radii in pixels of bright discs whose areas get these BAC grades.
MILD_RADIUS, MODERATE_RADIUS, SEVERE_RADIUS = 5, 12, 15
PIXEL_AREA_MM2 = 0.04


def compute_disc_area_mm2(radius):
    return make_disc_mask(120, 50, radius).sum() * PIXEL_AREA_MM2 if radius else 0.0


def select_fields(row, *columns):
    return tuple(row[column] for column in columns)


def make_exam_writer(root):
    """Return a function that writes one study under `root`. Each view has a bright disc; radius None truncates it."""
    numbers = itertools.count()

    def write_exam(patient, date="20200301", directory="in", tags=None, **radii_by_view):
        study_uid = f"1.9.{next(numbers)}"
        for view, radius in (radii_by_view or {"LMLO": 0, "RMLO": 0}).items():
            number = next(numbers)
            attributes = {
                "PatientID": patient,
                "StudyDate": date,
                "StudyInstanceUID": study_uid,
                "SOPInstanceUID": f"1.8.{number}",
                "ImageLaterality": view[0],
                "ViewPosition": view[1:],
            }
            discs = [(120, 50, radius)] if radius else []
            path = root / directory / f"{number:03}.dcm"
            make_dicom(make_breast_phantom(*discs, seed=number), path, **attributes | (tags or {}))
            if radius is None:
                path.write_bytes(path.read_bytes()[:3000])

    return write_exam


@pytest.fixture
def write_exam(tmp_path):
    return make_exam_writer(tmp_path)


@pytest.fixture
def analyze_exams(analyze, tmp_path):
    """Return a function that analyses the exams written so far, and returns the results directory."""

    def analyze_directory(directory="in", results="out", **options):
        analyze(tmp_path / directory, out=tmp_path / results, **{"report": False} | options)
        return tmp_path / results

    return analyze_directory


def make_record(area_mm2=0, **header_fields):
    """Return the record of an analysed left MLO view with this BAC area, without running a model."""
    scores = dict.fromkeys(("breast_percent", "length_mm", "pm", "am", "sim", "tamx", "tsimx"), 0)
    grade = INDETERMINATE if 0 < area_mm2 < 2 else BAC_SCALE.classify(area_mm2)
    burden = Burden(area_mm2=area_mm2, grade=grade, **scores)
    return Record(
        image="",
        status=Status.OK,
        header=Header(**{"laterality": "L", "view": "MLO"} | header_fields),
        results={"bac": BacResult(burden=burden, bands=BacThresholds(), model="made-up@0123456789")},
        shape=(9, 9),
    )


def store_records(results_directory, records):
    """Write a results directory that holds these records, and return its path."""
    (results_directory / "records").mkdir(parents=True)
    (results_directory / "report.html").touch()
    with open_store(results_directory) as store:
        for index, record in enumerate(records):
            name = f"{results_directory.name}-{index}"
            store.update_index(record.model_copy(update={"name": name, "image": f"/{name}/image.dcm"}))
    return results_directory


@pytest.fixture
def run_cohort(tmp_path, monkeypatch):
    """Return a function that runs `cohort`, and returns its result and patients.csv by id and issuer.

    `clinical` is the text of a table. The figures are not drawn, since they take most of a small cohort's time.
    """
    monkeypatch.setattr(describe, "write_figures", lambda directory, summary: None)

    def run(results, clinical=None, **options):
        if clinical:
            (tmp_path / "clinical.csv").write_text(clinical, encoding="utf-8")
            options["clinical"] = tmp_path / "clinical.csv"
        result = describe.cohort(results, tmp_path / "cohort", **options)
        return result, {row["patient"] + row["issuer"]: row for row in read_csv_rows(result.out / "patients.csv")}

    return run
