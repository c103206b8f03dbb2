"""Several results directories: a shared patient or study counts once, and equal ids of two hospitals stay apart."""

import shutil

import pytest
from cohort_fixtures import MILD_RADIUS, SEVERE_RADIUS, make_record, select_fields, store_records
from phantoms import make_breast_phantom, make_disc_mask, read_csv_rows, save_image

from mammoseg import MammosegError
from mammoseg.cohorts.sites import open_result_set
from mammoseg.exports.export import export
from mammoseg.results.annotations import ReadStore
from mammoseg.results.corrections import save_mask
from mammoseg.results.store import open_store
from mammoseg.studies.reviewed import save_grade


@pytest.fixture
def store_two_sites(tmp_path):
    """Return a function that stores one exam of patient 1 in each of two directories, with these header fields."""

    def store(north_fields, south_fields):
        north_record = make_record(30, **{"patient": "1", "study_date": "2016-03-01"} | north_fields)
        south_record = make_record(0, **{"patient": "1", "study_date": "2020-03-01"} | south_fields)
        return [store_records(tmp_path / "north", [north_record]), store_records(tmp_path / "south", [south_record])]

    return store


@pytest.mark.slow
def test_backfill_and_node_equal_one_directory(write_exam, analyze_exams, analyze, run_cohort, tmp_path):
    write_exam("visits", "20160301", LMLO=MILD_RADIUS)  # 001.dcm
    write_exam("visits", "20200301", LMLO=SEVERE_RADIUS)  # 003.dcm
    write_exam("split", LMLO=0, RMLO=SEVERE_RADIUS)  # 005.dcm and 006.dcm
    write_exam("copied", LMLO=MILD_RADIUS)  # 008.dcm
    for name, numbers in ("backfill", "158"), ("node", "368"):
        (tmp_path / f"{name} files").mkdir()
        for number in numbers:
            shutil.copy(tmp_path / f"in/00{number}.dcm", tmp_path / f"{name} files")
    directories = [analyze_exams(f"{name} files", name) for name in ("backfill", "node")]
    _, expected_rows = run_cohort(analyze_exams())

    result, rows = run_cohort(directories)
    assert {row["site"] for row in rows.values()} == {"backfill"}
    for patient, expected_row in expected_rows.items():
        assert {
            name: rows[patient][name] for name in expected_row if name != "bac_image"
        }.items() <= expected_row.items()
    assert (result.flow.files, result.flow.studies.total()) == ({"analysed": 5, "a duplicate": 1}, 4)
    assert "Patients who are in several results directories, each counted once: 3." in result.notes

    # A read in the second directory applies to the copy of its image in the first.
    with open_result_set(directories[1]) as node:
        studies = {study.patient: study for study in node.repository.iter_studies()}
    save_mask(node.reads, studies["copied"].records[0], "bac", "A", make_disc_mask(120, 50, SEVERE_RADIUS))
    save_grade(studies["split"], ReadStore(directories[1]), "A", 2, task="bac")
    _, rows = run_cohort(directories)
    assert select_fields(rows["copied"], "bac_grade", "bac_source") == ("severe", "reader's outline")
    assert select_fields(rows["split"], "bac_grade", "bac_source") == ("moderate", "reader's grade")


@pytest.mark.slow
def test_equal_ids_with_other_birth_dates_stay_apart(write_exam, analyze_exams, run_cohort, tmp_path):
    """The birth dates are one day apart, so the ages are equal."""
    write_exam("1", directory="a", LMLO=SEVERE_RADIUS)
    write_exam("1", directory="b", LMLO=0, tags={"PatientBirthDate": "19570413"})
    directories = [analyze_exams("a", "north"), analyze_exams("b", "south")]
    result, rows = run_cohort(directories, "MRN,Smoker\n1,yes\n")
    assert [select_fields(row, "site", "bac_grade", "smoker") for row in rows.values()] == [
        ("north", "severe", ""),
        ("south", "none", ""),
    ]
    assert "were kept apart: 1." in " ".join(result.notes)
    _, rows = run_cohort(directories, "MRN,Site,Smoker\n1,South,no\n1,North,yes\n")
    assert [row["smoker"] for row in rows.values()] == ["yes", "no"]

    shared = export(directories, tmp_path / "shared", format="deidentified", pictures=True)
    patients = read_csv_rows(shared.out / "patients.csv")
    assert len({row["patient"] for row in patients}) == len({row["site"] for row in patients}) == 2
    assert all(row["site"].startswith("site-") for row in patients)
    assert len(list(shared.out.glob("pictures/*.jpg"))) == 2
    masks = export(directories, tmp_path / "masks", format="manifest", task="bac")
    manifest = read_csv_rows(masks.out / "bac/manifest.csv")
    assert ([row["site"] for row in manifest], len({row["patient"] for row in manifest})) == (["north", "south"], 2)


@pytest.mark.parametrize(
    ("north_fields", "south_fields", "sites", "expected_patient_count"),
    [
        ({"issuer": "X"}, {"issuer": "X"}, [], 1),
        ({"issuer": "X"}, {"issuer": "Y"}, [], 2),
        ({"issuer": "X", "age": 50}, {"issuer": "X", "age": 70}, [], 2),
        ({"age": 50}, {"age": 70}, [], 2),
        ({}, {}, ["a", "a"], 1),
        ({}, {}, ["a", "b"], 2),
        ({"issuer": "X"}, {"issuer": "X"}, ["a", "b"], 2),
        ({"study": "1.2"}, {"study": "1.2", "study_date": "2016-03-01", "view": "CC"}, [], 1),
    ],
)
def test_headers_or_declared_sites_decide_identity(
    store_two_sites, run_cohort, north_fields, south_fields, sites, expected_patient_count
):
    result, _ = run_cohort(store_two_sites(north_fields, south_fields), site=sites)
    assert result.flow.patients.total() == expected_patient_count


@pytest.mark.parametrize(
    ("north_fields", "south_fields"),
    [({}, {}), ({"age": 50}, {"age": 54}), ({"issuer": "X", "institution": "A"}, {"issuer": "X", "institution": "B"})],
)
def test_undecidable_id_needs_the_site_option(store_two_sites, run_cohort, north_fields, south_fields):
    with pytest.raises(MammosegError, match=r"'1' is in both north and south.*--site"):
        run_cohort(store_two_sites(north_fields, south_fields))


def test_copy_of_a_png_file_counts_once(analyze, run_cohort, tmp_path):
    for name in "a", "b":
        save_image(tmp_path / name / "image.png", make_breast_phantom((120, 50, 12)) * 16)
        analyze(tmp_path / name, out=tmp_path / f"{name} results/out", report=False)
    result, rows = run_cohort([tmp_path / "a results/out", tmp_path / "b results/out"])
    assert (result.flow.patients.total(), rows[""]["site"]) == (1, "a results/out")


def test_invalid_directory_lists_are_refused(store_two_sites, run_cohort):
    north, south = store_two_sites({}, {})
    with pytest.raises(MammosegError, match="given twice"):
        run_cohort([north, south / ".." / "north"])
    with pytest.raises(MammosegError, match="one name for each of the 2"):
        run_cohort([north, south], site=["a"])


def test_open_result_set_does_not_block_a_writer(tmp_path):
    results = store_records(tmp_path / "out", [make_record(patient="1"), make_record(patient="2")])
    with open_result_set(results) as result_set:
        records = result_set.repository.iter_records()
        next(records)
        with open_store(results) as store:
            store.update_index(make_record(patient="3").model_copy(update={"name": "new", "image": "/new"}))
        assert [record.header.patient for record in records] == ["2"]
