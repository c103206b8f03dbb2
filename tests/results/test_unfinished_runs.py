"""What other commands see during a run, after a kill, and after records were damaged."""

import sqlite3

import pytest
from exams import CLEAR, SEVERE, SimulatedKill, truncate_file
from phantoms import make_breast_phantom, read_csv_rows, save_image

import mammoseg
from mammoseg import MammosegError
from mammoseg.analysis.publish import publish_reads
from mammoseg.core.filesystem import compute_file_digest
from mammoseg.images import loading
from mammoseg.results.reason import Reason
from mammoseg.results.store import open_store_readonly
from mammoseg.studies.repository import StudyRepository


def read_study_states(out):
    """Return each study's patient, completeness and grade, as a read-only command sees them."""
    with open_store_readonly(out) as store:
        studies = list(StudyRepository(store).iter_studies())
    return [(study.patient, study.complete, study.bac and study.bac.grade) for study in studies]


def call_before_decoding(monkeypatch, image_path, callback):
    read_mammogram = loading.read_mammogram

    def read_after_callback(path):
        if path == image_path:
            callback()
        return read_mammogram(path)

    monkeypatch.setattr(loading, "read_mammogram", read_after_callback)


def raise_kill():
    raise SimulatedKill


@pytest.fixture
def views(write_view):
    """A study whose first file is clear, and whose second is calcified."""
    return write_view("RMLO", CLEAR), write_view("LMLO", SEVERE)


def test_study_is_incomplete_while_a_view_is_pending(quick_analyze, views, tmp_path, monkeypatch):
    states = []
    call_before_decoding(monkeypatch, views[1], lambda: states.extend(read_study_states(tmp_path / "out")))
    quick_analyze(views)
    assert states == [("P1", False, None)]
    assert read_study_states(tmp_path / "out") == [("P1", True, "severe")]


@pytest.mark.parametrize("next_step", ["nothing", "index rebuild", "other inputs", "review"])
def test_study_is_incomplete_after_a_kill(quick_analyze, views, write_view, tmp_path, monkeypatch, next_step):
    out = tmp_path / "out"
    with monkeypatch.context() as patch, pytest.raises(SimulatedKill):
        call_before_decoding(patch, views[1], raise_kill)
        quick_analyze(views)
    if next_step == "index rebuild":
        (out / "records/index.sqlite").unlink()
    elif next_step == "other inputs":
        quick_analyze(write_view("LCC", CLEAR))
    elif next_step == "review":
        publish_reads(out)
        assert read_csv_rows(out / "studies.csv")[0]["complete"] == "0"
    assert read_study_states(out) == [("P1", False, None)]
    mammoseg.cohort(out, tmp_path / "cohort")
    (patient,) = read_csv_rows(tmp_path / "cohort/patients.csv")
    assert (patient["complete"], patient["bac_grade"]) == ("0", "")
    quick_analyze(views)
    assert read_study_states(out) == [("P1", True, "severe")]


def test_study_is_incomplete_while_a_node_holds_an_unanalysed_view(quick_analyze, views, tmp_path):
    study_directory = tmp_path / "out/incoming/study"
    study_directory.mkdir(parents=True)
    first, late = (path.rename(study_directory / f"{compute_file_digest(path)}.dcm") for path in views)
    out = quick_analyze(first).out
    assert read_study_states(out) == [("P1", False, None)]
    quick_analyze(late)
    with open_store_readonly(out.rename(tmp_path / "moved")) as store:
        assert [record.status for record in store.iter_records()] == ["ok", "ok"]


def test_open_reader_neither_blocks_nor_sees_a_later_run(quick_analyze, views, monkeypatch):
    monkeypatch.setattr("mammoseg.results.database._BUSY_TIMEOUT_S", 0)
    out = quick_analyze(views).out
    with open_store_readonly(out) as store:
        records = store.iter_records()
        next(records)
        assert len(quick_analyze(views[0], prune=True)) == 1
        assert len(store) == 2
        with pytest.raises(sqlite3.OperationalError, match="readonly"):
            store.set_position(next(records), 9)


@pytest.mark.parametrize(
    ("size", "has_table", "has_input"), [(0, True, False), (None, True, False), (900, False, False), (0, True, True)]
)
def test_lost_record_makes_its_study_incomplete(quick_analyze, views, tmp_path, caplog, size, has_table, has_input):
    results = quick_analyze(views)
    record_path = results.out / f"records/{results.images[1].name}.json"
    if size is None:
        record_path.unlink()
    else:
        truncate_file(record_path, size)
    (results.out / "records/index.sqlite").unlink()
    if not has_table:
        (results.out / "images.csv").unlink()
    if not has_input:
        views[1].rename(tmp_path / "elsewhere.dcm")

    assert read_study_states(results.out) == [("P1", False, None)]
    assert "1 records are damaged or missing" in caplog.text
    assert not quick_analyze(views[0]).studies[0].complete
    repaired = quick_analyze(views[1] if has_input else tmp_path / "elsewhere.dcm")
    assert [(study.complete, len(study.all_records)) for study in repaired.studies] == [(True, 2)]


def test_unidentifiable_record_is_unattributed_until_its_image_is_analysed(quick_analyze, views):
    results = quick_analyze(views)
    truncate_file(results.out / f"records/{results.images[1].name}.json", 0)
    for name in ("records/index.sqlite", "images.csv"):
        (results.out / name).unlink()
    with open_store_readonly(results.out) as store:
        assert [record.reason for record in store.iter_errors()] == [Reason.RECORD_LOST]
    assert quick_analyze(views[0]).notes[0].startswith("Unattributed files: 1.")
    assert quick_analyze(views).notes == ()


def test_lost_record_retains_its_manifest_values(quick_analyze, tmp_path):
    image = save_image(tmp_path / "a.png", make_breast_phantom())
    (tmp_path / "m.csv").write_text("image,patient,pixel_spacing_mm\na.png,-7,0.2")
    results = quick_analyze(tmp_path / "m.csv")
    truncate_file(results.out / f"records/{results.images[0].name}.json", 0)
    (results.out / "records/index.sqlite").unlink()
    (record,) = quick_analyze(image)
    assert (record.header.patient, record.header.spacing.mm) == ("-7", 0.2)


def test_damaged_index_is_rebuilt_and_newer_format_is_refused(quick_analyze, views):
    out = quick_analyze(views[0]).out
    (expected_row,) = read_csv_rows(out / "images.csv")
    views[0].unlink()
    index_path = out / "records/index.sqlite"
    index_path.write_text("damaged" * 100)
    with pytest.raises(MammosegError, match="delete it"):
        quick_analyze(views[1])
    index_path.unlink()
    assert read_csv_rows(quick_analyze(views[1]).out / "images.csv")[0] == expected_row

    index_path.unlink()
    (out / "records/later.json").write_text('{"format_version": 99}')
    with pytest.raises(MammosegError, match="newer mammoseg"):
        quick_analyze(views[1])
