"""Which images are one study, which studies are one patient, and which files are superseded."""

import os
import zipfile

import highdicom as hd
import pytest
from exams import CLEAR, SEVERE, write_rejection_note
from phantoms import make_breast_phantom, make_dicom, read_csv_rows

from mammoseg.results.reason import Reason

NO_BIRTH_DATE = {"PatientBirthDate": None}


def with_age(age):
    return NO_BIRTH_DATE | {"PatientAge": f"{age:03}Y"}


@pytest.mark.parametrize(
    ("first", "second", "is_one_patient"),
    [
        ({"IssuerOfPatientID": "A"}, {"IssuerOfPatientID": "B"}, False),
        ({"PatientBirthDate": "19570413"}, {}, False),
        ({"PatientID": "ANON"}, {"PatientID": "ANON"}, False),
        ({"IssuerOfPatientID": "A"} | NO_BIRTH_DATE, {}, True),
        # The studies are three years apart.
        (with_age(72), with_age(45), False),
        (with_age(51), with_age(61), False),
        (with_age(51), with_age(51), False),
        (with_age(51), with_age(55), True),
        (with_age(90), with_age(90), True),
        (with_age(50), with_age(50), True),
    ],
)
def test_one_patient_id_may_be_several_patients(write_view, quick_analyze, tmp_path, first, second, is_one_patient):
    quick_analyze(write_view("LMLO", SEVERE, "20200101", **first), task="bac")
    write_view("LMLO", CLEAR, **second)
    earlier, later = quick_analyze(tmp_path / "in", task="bac").studies
    assert (earlier.patient_key == later.patient_key) == is_one_patient
    assert (later.bac_change_mm2 is not None) == is_one_patient
    assert any("several patients" in warning for warning in later.warnings) == (
        not is_one_patient and later.patient != "ANON"
    )
    stored_bytes = b"".join(path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file())
    for secret in (b"SECRET", b"195704", b"1957-04"):
        assert secret not in stored_bytes


@pytest.mark.parametrize(
    ("birth_date", "is_available", "is_one_patient"),
    [("19570412", True, True), ("19570413", True, False), ("19570413", False, False)],
)
def test_missing_hash_key_does_not_merge_patients(
    write_view, quick_analyze, tmp_path, birth_date, is_available, is_one_patient
):
    earlier_path = write_view("LMLO", SEVERE, "20200101")
    quick_analyze(earlier_path, task="bac")
    (tmp_path / "out/records/.birth-key").unlink()
    if not is_available:
        earlier_path.unlink()
    earlier, later = quick_analyze(write_view("LMLO", CLEAR, PatientBirthDate=birth_date), task="bac").studies
    assert (earlier.patient_key == later.patient_key) == (later.bac_change_mm2 is not None) == is_one_patient


def test_missing_hash_key_does_not_split_a_study(write_view, quick_analyze, tmp_path):
    left_path = write_view("LMLO", SEVERE)
    quick_analyze(left_path, task="bac")
    (tmp_path / "out/records/.birth-key").unlink()
    left_path.unlink()
    (study,) = quick_analyze(write_view("RMLO", CLEAR), task="bac").studies
    assert study.bac.grade == "severe"


def test_study_id_on_distant_dates_is_two_studies(write_view, analyze_studies):
    for date in ("20200101", "20200103", "20230101"):
        write_view("LMLO", CLEAR, date, StudyInstanceUID="1.5")
    assert analyze_studies("study_date", "images") == [("2020-01-01", "2"), ("2023-01-01", "1")]


@pytest.mark.parametrize(
    "attributes", [{"AccessionNumber": "A1"}, {}, {"AccessionNumber": "A1", "PatientID": "ANON"}, {"StudyDate": ""}]
)
def test_files_with_their_own_study_uids_are_one_study(write_view, analyze_studies, attributes):
    write_view("LMLO", SEVERE, StudyInstanceUID="1.1", **attributes)
    write_view("RMLO", CLEAR, StudyInstanceUID="1.2", **attributes)
    ((grade, image_count, warnings),) = analyze_studies("bac_grade", "images", "warnings", task="bac")
    assert (grade, image_count) == ("severe", "2")
    assert "treated as one study" in warnings


@pytest.mark.parametrize(
    ("second_view", "accessions"), [("RMLO", ("A1", "A2")), ("LMLO", ("", ""))], ids=["two orders", "repeated view"]
)
def test_possibly_separate_exams_of_one_day_stay_separate(write_view, analyze_studies, second_view, accessions):
    write_view("LMLO", SEVERE, StudyInstanceUID="1.1", AccessionNumber=accessions[0])
    write_view(second_view, CLEAR, StudyInstanceUID="1.2", AccessionNumber=accessions[1])
    rows = analyze_studies("warnings", task="bac")
    assert ["may be parts of one exam" in warnings for (warnings,) in rows] == [True, True]


@pytest.mark.parametrize("is_truncated", [False, True])
def test_rejected_instance_is_excluded(write_view, quick_analyze, tmp_path, is_truncated):
    rejected_path = write_view("LMLO", SEVERE, truncated=is_truncated)
    write_view("LMLO", CLEAR)
    quick_analyze(tmp_path / "in", dicom=True)
    results = quick_analyze(write_rejection_note(tmp_path / "note.dcm", rejected_path))
    (study,) = results.studies
    assert results.images[0].reason == Reason.REJECTION_NOTE
    assert (study.complete, study.bac.grade, study.mass_count) == (True, "none", 0)
    assert "rejection note" in study.warnings[0]
    assert "Severe" not in hd.sr.srread(next(results.out.glob("dicom/*/report-*"))).to_json()


def write_version(path, patient, study_number):
    pixels = make_breast_phantom((120, 50, SEVERE))
    return make_dicom(pixels, path, SOPInstanceUID="1.9", PatientID=patient, StudyInstanceUID=f"1.{study_number}")


def test_corrected_copy_moves_the_image_to_the_right_patient(quick_analyze, tmp_path):
    for write_time, patient in enumerate(["WRONG", "RIGHT"], 1):
        path = write_version(tmp_path / f"{patient}.dcm", patient, write_time)
        os.utime(path, (write_time, write_time))
        out = quick_analyze(path, dicom=True).out
    assert [row["patient"] for row in read_csv_rows(out / "studies.csv")] == ["RIGHT"]
    assert [hd.sr.srread(path).PatientID for path in out.glob("dicom/*/report-*")] == ["RIGHT"]
    assert "corrected" in read_csv_rows(out / "images.csv")[0]["message"]


@pytest.mark.parametrize(
    "members",
    [[("RIGHT", 2024), ("WRONG", 2023)], [("WRONG", 2024), ("RIGHT", 2024)]],
    ids=["by member time", "by order of appending"],
)
def test_later_zip_member_is_the_correction(quick_analyze, tmp_path, members):
    with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
        for patient, year in members:
            content = write_version(tmp_path / "version.dcm", patient, 1).read_bytes()
            archive.writestr(zipfile.ZipInfo(f"{patient}.dcm", (year, 1, 1, 0, 0, 0)), content)
    results = quick_analyze(tmp_path / "export.zip", task="bac")
    assert [study.patient for study in results.studies] == ["RIGHT"]
    assert [record.reason for record in results] == [None, Reason.CORRECTED]
