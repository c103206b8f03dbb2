"""The de-identified export: no identifier leaves, every measurement does, and one key gives stable pseudonyms."""

import json
import shutil
from datetime import date

import cv2
import pyarrow.parquet as pq
import pytest
from cohort_fixtures import make_record, select_fields, store_records
from phantoms import make_breast_phantom, make_dicom, make_disc_mask, read_csv_rows
from pydicom.datadict import DicomDictionary

from mammoseg import MammosegError
from mammoseg.exports.export import export
from mammoseg.results.annotations import ReadStore
from mammoseg.results.corrections import save_mask
from mammoseg.results.pending import write_pending_inputs
from mammoseg.studies.reviewed import save_grade

MARKER_TEXT, MARKER_DIGITS = "QZXJKW", "7391846025"


@pytest.fixture
def export_deidentified(tmp_path):
    def run_export(results, out="shared", **options):
        return export(results, tmp_path / out, format="deidentified", **options)

    return run_export


def build_marked_header():
    """Return a marker in every standard attribute that holds text, a name, a UID or a date, except essential ones."""
    values_by_vr = dict.fromkeys(("LO", "SH", "ST", "LT", "UT", "UC", "PN", "AE", "CS"), MARKER_TEXT)
    values_by_vr |= {"UI": f"1.2.{MARKER_DIGITS}", "DA": "20170923", "DT": "20170923101112"}
    essential = {"SOPClassUID", "Modality", "PhotometricInterpretation", "SpecificCharacterSet", "ImageLaterality"}
    header = {
        keyword: values_by_vr[vr]
        for tag, (vr, _, _, _, keyword) in DicomDictionary.items()
        if vr in values_by_vr and keyword and keyword not in essential and 0x0008_0000 <= tag < 0x7FE0_0000
    }
    return header | {"PatientBirthDate": "19210714"}


def read_exported_bytes(path):
    """Parquet pages are compressed, so their values are decoded too."""
    content = path.read_bytes() if path.is_file() else b""
    return content + (str(pq.read_table(path).to_pylist()).encode() if path.suffix == ".parquet" else b"")


@pytest.mark.slow
def test_marker_in_every_field_column_and_path_is_in_no_exported_byte(analyze, models, export_deidentified, tmp_path):
    directory, header = tmp_path / f"{MARKER_TEXT} inputs", build_marked_header()
    assert len(header) > 1500
    variations = [{}, {"ViewPosition": "MLO"}, {"ViewPosition": "739"}, {"Modality": MARKER_TEXT}, {}]
    for number, variation in enumerate(variations):
        attributes = header | variation | {"SOPInstanceUID": f"1.{number}.{MARKER_DIGITS}"}
        pixels = make_breast_phantom((120, 50, 12), seed=number)
        path = make_dicom(pixels, directory / f"{MARKER_TEXT}{number}.dcm", **attributes)
    path.write_bytes(path.read_bytes()[:-9000])
    cv2.imwrite(str(directory / f"{MARKER_TEXT}.png"), make_breast_phantom((120, 50, 12)) * 16)
    columns = "patient,study,accession,issuer,view,manufacturer,device,kind,age,implant,bac_grade,mass_count,sex,site"
    values = [f"{MARKER_TEXT}.png", *[MARKER_TEXT] * 15]
    (directory / "list.csv").write_text(f"image,{columns},{MARKER_TEXT}\n{','.join(values)}")
    (directory / "clinical.csv").write_text(f"patient,vendor,{MARKER_TEXT}\n{','.join([MARKER_TEXT] * 3)}\n")
    model = shutil.copytree(models["bac_model"], tmp_path / MARKER_TEXT)
    card = json.loads((model / "card.json").read_text())
    (model / "card.json").write_text(json.dumps(card | dict.fromkeys(("name", "caveat", "training_data"), MARKER_TEXT)))
    inputs = [directory / "list.csv", *sorted(directory.glob("*.dcm"))]
    analysis = analyze(inputs, out=tmp_path / f"{MARKER_TEXT} results", bac_model=model, report=False)
    assert [record.status for record in analysis] == ["ok"] * 4 + ["skipped", "error"]
    save_grade(analysis.studies[-1], ReadStore(analysis.out), MARKER_TEXT, 2, task="bac")
    save_mask(ReadStore(analysis.out), analysis.images[2], "mass", MARKER_TEXT, make_disc_mask(120, 50, 6))

    secrets = [MARKER_TEXT, MARKER_DIGITS, "2017-09-23", "20170923", "1921-07", tmp_path.name, "L 739"]
    secrets += [key for study in analysis.studies for key in (study.key, study.patient_key)]
    secrets += filter(None, (record.source.content_hash for record in analysis))
    secrets += filter(None, (record.header.pixel_digest for record in analysis))
    for exclude in [], [f"{MARKER_TEXT}={MARKER_TEXT}"]:
        options = {"pictures": True, "clinical": directory / "clinical.csv", "site": [MARKER_TEXT], "exclude": exclude}
        result = export_deidentified(analysis.out, **options)
        secrets.append((analysis.out / "records/pseudonym.key").read_text().strip())
        for path in result.out.rglob("*"):
            content = (str(path.relative_to(result.out)).encode() + read_exported_bytes(path)).lower()
            assert [secret for secret in secrets if secret.lower().encode() in content] == [], path
    images = read_csv_rows(result.out / "images.csv")
    assert (result.images, len(list(result.out.glob("pictures/*.jpg"))), len(images)) == (4, 4, 6)
    assert {row["view"] for row in images} == {"MLO", "other", ""}
    assert {row["age"] for row in images} == {"90", ""}  # the PNG file has none


@pytest.mark.slow
def test_every_measurement_is_exported_with_its_type_and_description(write_exam, analyze_exams, export_deidentified):
    header = {"Manufacturer": "SIEMENS", "PatientSex": "F", "InstitutionName": "North", "BodyPartThickness": 54}
    write_exam("001000", "20160301", LMLO=5, LCC=5, RMLO=0, tags=header)
    write_exam("001000", "20200301", LMLO=15, LCC=15, RMLO=0)
    results = analyze_exams()
    result = export_deidentified(results)
    assert not any("free text" in note for note in result.notes)
    assert not (result.out / "pictures").exists()
    private_suffixes = "_image", "_model", "_caveat", "_mask", "_probabilities"
    for name in "studies.csv", "images.csv":
        original_rows, exported_rows = read_csv_rows(results / name), read_csv_rows(result.out / name)
        for column in original_rows[0]:
            is_measurement = column.startswith(("bac_", "mass_", "density_")) and "reader" not in column
            if is_measurement and not column.endswith(private_suffixes):
                assert sorted(row[column] for row in original_rows) == sorted(row[column] for row in exported_rows)
    masses = read_csv_rows(result.out / "masses.csv")
    assert {row["image"] for row in masses} < {row["image"] for row in exported_rows}
    assert {"nipple_distance_mm", "depth"} < set(masses[0])

    (patient,), studies = read_csv_rows(result.out / "patients.csv"), read_csv_rows(result.out / "studies.csv")
    assert select_fields(patient, "study", "vendor", "bac_grade") == (studies[0]["study"], "Siemens", "mild")
    assert select_fields(patient, "sex", "compressed_thickness_mm") == ("F", "54")
    assert patient["institution"].startswith("institution-")
    first_date, last_date = (date.fromisoformat(row["study_date"]) for row in studies)
    assert (last_date - first_date).days == 1461
    assert 1 <= (date(2016, 3, 1) - first_date).days <= 365
    assert patient["bac_change_to"] == last_date.isoformat()

    dictionary = read_csv_rows(result.out / "data_dictionary.csv")
    for name in "patients", "studies", "images", "masses":
        table = pq.read_table(result.out / f"{name}.parquet")
        entries = [entry for entry in dictionary if entry["table"] == f"{name}.csv"]
        csv_rows = read_csv_rows(result.out / f"{name}.csv")
        assert [entry["column"] for entry in entries] == table.column_names == list(csv_rows[0])
        for csv_row, typed_row in zip(csv_rows, table.to_pylist(), strict=True):
            for column, value in typed_row.items():
                if isinstance(value, int | float):
                    assert value == pytest.approx(float(csv_row[column])), column
                else:
                    assert str(value or "") == csv_row[column], column
    assert all(entry["description"] for entry in dictionary)
    readme = (result.out / "README.txt").read_text()
    assert "pseudonymised, not anonymous" in readme
    assert "de-identified" not in readme.lower()


@pytest.mark.slow
def test_same_key_gives_the_same_rows_after_the_cohort_grows(write_exam, analyze_exams, export_deidentified, tmp_path):
    for patient, tags in ("A", {}), ("B", {"IssuerOfPatientID": "North"}), ("C", {}), ("ANON", {}), ("ANON", {}):
        write_exam(patient, LMLO=0, tags=tags)
    first_result = export_deidentified(analyze_exams(), lookup=tmp_path / "lookup.csv")
    key_path = tmp_path / "out/records/pseudonym.key"
    assert key_path.stat().st_mode & 0o777 == (tmp_path / "lookup.csv").stat().st_mode & 0o777 == 0o600
    first_rows = read_csv_rows(first_result.out / "images.csv")
    pseudonyms = sorted(row["pseudonym"] for row in read_csv_rows(tmp_path / "lookup.csv"))
    assert [row["patient"] for row in first_rows] == pseudonyms
    assert len(set(pseudonyms)) == 5
    assert len({row["study_date"] for row in first_rows}) > 1

    # The files move to a new results directory, A gains an issuer, and other patients get the ids B and C.
    (tmp_path / "in").rename(tmp_path / "moved")
    write_exam("A", "20210301", "moved", LMLO=0, tags={"IssuerOfPatientID": "North"})
    write_exam("B", "20100301", "moved", LMLO=0, tags={"IssuerOfPatientID": "South"})
    write_exam("C", "20210301", "moved", LMLO=0, tags={"PatientBirthDate": "19610101"})
    later_results = analyze_exams("moved", "later")
    later_rows = read_csv_rows(export_deidentified(later_results, "same key", key=key_path).out / "images.csv")
    assert all(row in later_rows for row in first_rows)
    assert len({row["patient"] for row in later_rows}) == 7
    other_key_rows = read_csv_rows(export_deidentified(later_results, "other key").out / "images.csv")
    assert not {row["patient"] for row in other_key_rows} & {row["patient"] for row in later_rows}
    with pytest.raises(MammosegError, match=r"different keys.*--key"):
        export_deidentified([first_result.out.with_name("out"), later_results], "both")


@pytest.mark.slow
def test_only_named_columns_are_kept_and_their_dates_are_shifted(write_exam, analyze, export_deidentified, tmp_path):
    write_exam("00712", LMLO=5)
    (tmp_path / "list.csv").write_text("image,arm,scanned,ward\nin/001.dcm,b,11 March 2020,W9\n")
    results = analyze(tmp_path / "list.csv", report=False).out
    clinical = tmp_path / "clinical.csv"
    clinical.write_text(
        "MRN,Surname,Infarct,Age at infarct,Z,Smoker,Note,Code,Stroke,Label\n"
        "712,Y,31/03/2020,94,-2.5,1,seen 2020-01-05,001000,43921,BAC-712\n"
    )
    keep = ["Infarct", "age_at_infarct", "z", "arm", "scanned", "code:category", "Stroke:DATE"]
    result = export_deidentified(results, clinical=clinical, keep=keep)
    (patient,), (image,) = read_csv_rows(result.out / "patients.csv"), read_csv_rows(result.out / "images.csv")
    exam_date = date.fromisoformat(patient["study_date"])
    kept_dates = patient["infarct"], patient["stroke"], image["scanned"]
    assert [(date.fromisoformat(text) - exam_date).days for text in kept_dates] == [30, 30, 10]
    assert (patient["age_at_infarct"], patient["z"], image["arm"]) == ("90", "-2.5", "b")
    assert pq.read_table(result.out / "patients.parquet")["code"].to_pylist() == ["001000"]
    assert not {"smoker", "surname", "note", "ward"} & {*patient, *image}
    for item, message in [
        ("surname", "identifies a person"),
        ("mrn", "no such column"),
        ("note", "it has dates"),
        ("stroke", "stroke:date"),
        ("z:integer", "must be one of date, age, number, category"),
        ("label:category", "contains the patient ids"),
    ]:
        with pytest.raises(MammosegError, match=message):
            export_deidentified(results, "refused", clinical=clinical, keep=[item])
    assert not (tmp_path / "refused").exists()


@pytest.mark.slow
def test_export_needs_its_own_directory_without_the_key(write_exam, analyze_exams, export_deidentified, tmp_path):
    write_exam("A", LMLO=5)
    results = analyze_exams()
    (tmp_path / "short.key").write_text("secret")
    for options, message in [
        ({"key": tmp_path / "shared/key"}, "must lie outside"),
        ({"lookup": tmp_path / "shared/ids.csv"}, "must lie outside"),
        ({"out": "."}, "must lie outside"),
        ({"out": "in"}, "a directory of its own"),
        ({"key": tmp_path / "short.key"}, "not a key"),
        ({"lookup": tmp_path / "short.key"}, "would be lost"),
        ({"task": "bac"}, "does not apply"),
    ]:
        with pytest.raises(MammosegError, match=message):
            export_deidentified(results, **options)
    assert not (tmp_path / "shared").exists()
    assert list(export_deidentified(results, pictures=True).out.glob("pictures/*"))
    assert not list(export_deidentified(results).out.glob("pictures/*"))
    with pytest.raises(MammosegError, match="holds a de-identified export"):
        export(results, tmp_path / "shared", format="nrrd")


def test_edited_table_and_temporary_files_do_not_stay_in_the_export(export_deidentified, tmp_path):
    results = store_records(tmp_path / "out", [make_record(patient="A")])
    shared = export_deidentified(results).out
    expected_files = sorted(shared.rglob("*.*"))
    (shared / "patients.csv").write_text(MARKER_TEXT)
    (shared / "pictures").mkdir()
    for name in ".0123456789ab.partial.csv", "pictures/.0123456789ab.partial.jpg":  # as after a kill
        (shared / name).write_text(MARKER_TEXT)
    export_deidentified(results)
    assert sorted(shared.rglob("*.*")) == expected_files
    assert not any(MARKER_TEXT.encode() in path.read_bytes() for path in expected_files)
    assert [path.read_text() for path in (tmp_path / "shared-edited").iterdir()] == [MARKER_TEXT]


@pytest.mark.slow
def test_pictures_reveal_no_input_order_or_burned_in_text(write_exam, analyze_exams, export_deidentified):
    for patient in "12345":
        write_exam(patient, LMLO=0, tags={"BurnedInAnnotation": "YES" if patient == "3" else "NO"})
    results = analyze_exams()
    result = export_deidentified(results, pictures=True)
    assert len(list(result.out.glob("pictures/*"))) == 4
    assert any("BurnedInAnnotation YES: 1." in note for note in result.notes)

    shared = export_deidentified(results, pictures=True, allow_burned_in=True).out
    assert len(list(shared.glob("pictures/*"))) == 5
    assert len({path.stat().st_mtime_ns for path in shared.rglob("*")}) == 1
    listed_names = [line.partition(" ")[2] for line in (shared / ".mammoseg.digests").read_text().splitlines()]
    assert listed_names == sorted(listed_names)


def test_export_during_analysis_leaves_the_grade_blank(write_exam, analyze, export_deidentified, tmp_path):
    write_exam("A", LMLO=0, RMLO=15)
    clear_path, calcified_path = sorted((tmp_path / "in").iterdir())
    results = analyze(clear_path, report=False).out
    write_pending_inputs(results / "records", [(str(calcified_path), {})])
    result = export_deidentified(results)
    for name in "patients.csv", "studies.csv":
        (row,) = read_csv_rows(result.out / name)
        assert select_fields(row, "bac_grade", "complete") == ("", "0")
    assert "Files not yet analysed" in (result.out / "README.txt").read_text()
