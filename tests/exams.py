"""Fixtures that write phantom exams and analyse them quickly, for the tests of records and studies."""

import itertools
from functools import partial

import pytest
from phantoms import make_breast_phantom, make_dicom, make_disc_mask, make_sequence_item, read_csv_rows, write_dicom
from pydicom import dcmread, uid

from mammoseg.images import loading
from mammoseg.images.breast_mask import find_breast

# Radii of a disc that the phantom BAC model grades as severe, mild and none.
SEVERE, MILD, CLEAR = 15, 5, 0
SYNTHESIZED = {"ImageType": ["DERIVED", "PRIMARY", "", "GENERATED_2D"]}
RAW = {"PresentationIntentType": "FOR PROCESSING"}
SPOT_VIEW = {
    "ViewCodeSequence": [
        make_sequence_item(CodeValue="399368009", ViewModifierCodeSequence=[make_sequence_item(CodeValue="399055006")])
    ]
}


class SimulatedKill(BaseException):
    """Stops a run as a kill does: no handler for `Exception` runs, and nothing more is committed."""


def compute_area_mm2(radius):
    return make_disc_mask(120, 50, radius).sum() * 0.2**2


def format_area(radius):
    return f"{compute_area_mm2(radius):.10g}"


def truncate_file(path, size=3000):
    """Cut a file short. At the default size, a phantom's header is intact."""
    path.write_bytes(path.read_bytes()[:size])
    return path


def write_rejection_note(path, image_path):
    """Write a Key Object Selection that rejects the instance at `image_path` for an incorrect worklist entry."""
    image = dcmread(image_path)
    instance = make_sequence_item(
        ReferencedSOPClassUID=image.SOPClassUID, ReferencedSOPInstanceUID=image.SOPInstanceUID
    )
    series = make_sequence_item(SeriesInstanceUID=image.SeriesInstanceUID, ReferencedSOPSequence=[instance])
    note = make_sequence_item(
        SOPClassUID=uid.KeyObjectSelectionDocumentStorage,
        SOPInstanceUID=uid.generate_uid(),
        Modality="KO",
        PatientID=image.PatientID,
        StudyInstanceUID=image.StudyInstanceUID,
        StudyDate=image.StudyDate,
        ValueType="CONTAINER",
        ConceptNameCodeSequence=[make_sequence_item(CodeValue="113038", CodingSchemeDesignator="DCM")],
        ContentSequence=[make_sequence_item(ValueType="IMAGE", ReferencedSOPSequence=[instance])],
        CurrentRequestedProcedureEvidenceSequence=[make_sequence_item(ReferencedSeriesSequence=[series])],
    )
    note.ensure_file_meta()
    note.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return write_dicom(note, path)


@pytest.fixture
def quick_analyze(analyze, monkeypatch):
    """`analyze` without the report and without quality control, which takes most of a phantom's time."""
    monkeypatch.setattr(loading, "run_quality_control", lambda image, **_: (image, find_breast(image.pixels)))
    return partial(analyze, report=False)


@pytest.fixture
def write_view(tmp_path):
    """A function that writes one view, such as "LMLO", under `in/`. The date determines the study UID."""
    numbers = itertools.count()

    def write_view(view, radius, date="20230101", *, directory="", truncated=False, **attributes):
        number = next(numbers)
        discs = [(120, 50, radius)] if radius else []
        defaults = {
            "StudyDate": date,
            "StudyInstanceUID": f"1.{date or 1}",
            "ImageLaterality": view[0],
            "ViewPosition": view[1:],
        }
        path = tmp_path / "in" / directory / f"{number:02}.dcm"
        make_dicom(make_breast_phantom(*discs, seed=number), path, **defaults | attributes)
        return truncate_file(path) if truncated else path

    return write_view


@pytest.fixture
def analyze_studies(quick_analyze, tmp_path):
    """A function that analyses `in/`, and returns the named columns of each row of studies.csv."""

    def analyze_studies(*columns, **options):
        rows = read_csv_rows(quick_analyze(tmp_path / "in", **options).out / "studies.csv")
        return [tuple(row[column] for column in columns) for row in rows]

    return analyze_studies
