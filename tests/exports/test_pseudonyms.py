"""Pseudonyms and date shifts equal those of release 0.4.0, so that earlier and later exports can be joined."""

from phantoms import make_breast_phantom, make_dicom, read_csv_rows

from mammoseg.exports.export import export
from mammoseg.exports.pseudonyms import Pseudonymizer

KEY = b"k" * 32
EXAMS = [
    ("A", "20160301", {}),
    ("A", "20200301", {}),
    ("007", "20200301", {"IssuerOfPatientID": "North"}),
    ("007", "20200302", {"IssuerOfPatientID": "South"}),
    ("C", "20180301", {}),
    ("C", "20190301", {"PatientBirthDate": "19610101"}),
    ("ANON", "20200301", {}),
    ("Müller-1", "20200301", {"SpecificCharacterSet": "ISO_IR 192"}),
]
# The columns patient, study, image and study_date, as release 0.4.0 exported them for `EXAMS`.
RELEASED_ROWS = [
    "woman-034cdc0a59d3c847 study-7e44f3cea2aaa5fa image-8dc95144d2fae9b2 2020-01-30",
    "woman-1113ce006844be14 study-83ca7c97b2c8dade image-9ec799b04764dc2e 2015-11-21",
    "woman-1113ce006844be14 study-8d17ccbe82161e9c image-265e8adf5468e13a 2019-11-21",
    "woman-62f4abeb6924414e study-65dbee4dd7cf030b image-9c35f863c87e92ba 2020-02-28",
    "woman-7afc45f94ff680a5 study-59fb228afb9dda94 image-d44bd785851d2e16 2017-10-28",
    "woman-c399fc3f3254e16e study-ade7c359aa60142f image-b2b841d44f95e958 2018-07-10",
    "woman-cc99c9491859f28c study-512f759975b26102 image-40b5009e0b3dd4db 2020-01-19",
    "woman-d3ff9331fa9db7f5 study-bac8fe982690eaa9 image-24820583b245325d 2019-07-17",
]


def test_export_gives_the_released_pseudonyms_and_dates(analyze_exams, tmp_path):
    for number, (patient, study_date, tags) in enumerate(EXAMS):
        attributes = {"PatientID": patient, "StudyDate": study_date, "ManufacturerModelName": "Selenia", **tags}
        attributes |= {"StudyInstanceUID": f"1.9.{number}", "SOPInstanceUID": f"1.8.{number}"}
        make_dicom(make_breast_phantom(seed=number), tmp_path / f"in/{number}.dcm", **attributes)
    (tmp_path / "key").write_bytes(KEY)
    export(analyze_exams(), tmp_path / "shared", format="deidentified", key=tmp_path / "key")
    rows = read_csv_rows(tmp_path / "shared/images.csv")
    assert [
        " ".join(row[name] for name in ("patient", "study", "image", "study_date")) for row in rows
    ] == RELEASED_ROWS
    assert {row["device"] for row in rows} == {"device-21b3c452e6ad7ddb"}


def test_fingerprint_and_reader_pseudonym_are_the_released_ones():
    pseudonymizer = Pseudonymizer(KEY)
    assert pseudonymizer.fingerprint == "75510d54"
    assert pseudonymizer.make_pseudonym("reader", "A") == "reader-1741be97bec5acd4"
