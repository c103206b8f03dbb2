"""Grades by task, "cannot assess", a study's own scale, and the consensus round."""

import pytest
from phantoms import read_csv_rows
from review.client import Tab, read_page_index

from mammoseg.analysis.publish import publish_reads
from mammoseg.core.errors import MammosegError
from mammoseg.results.annotations import ReadStore
from mammoseg.review.scale_files import load_scale
from mammoseg.tasks.registry import TASKS

FIVE_LEVELS = [("absent", "none"), ("trace", "mild"), ("slight", "mild"), ("marked", "moderate"), ("dense", "severe")]


def write_scale(path, levels, header='name = "trial"'):
    tables = [
        f'[[grades]]\nlabel = "{label}"\ncriteria = "Criteria of {label}."'
        + (f'\ncategory = "{category}"' * bool(category))
        for label, category in levels
    ]
    path.write_text("\n".join([header, *tables]), encoding="utf-8-sig")
    return str(path)


@pytest.fixture
def read_study_rows(results_directory):
    def read():
        publish_reads(results_directory)
        return read_csv_rows(results_directory / "studies.csv")

    return read


def test_each_tasks_grade_has_its_own_scale_and_columns(open_tab, read_study_rows):
    open_tab().grade(1)
    open_tab("B", task="density").grade(2, task="density")
    open_tab(study_index=1).grade(3, task="density")
    columns = (
        "reader",
        "reader_grade",
        "reader_scale",
        "density_reader",
        "density_reader_grade",
        "density_reader_scale_grade",
    )
    first, second, _ = ([row[column] for column in columns] for row in read_study_rows())
    assert first == ["A", "1", "default", "B", "3", "C"]
    assert second == ["", "", "", "A", "4", "D"]


def test_cannot_assess_is_no_grade_but_completes_the_study(open_tab, results_directory, read_study_rows):
    tab = open_tab(study_index=2, blind=True)
    assert tab.grade("cannot_assess")["ungraded_keys"] == []
    row = read_study_rows()[2]
    assert (row["reader"], row["reader_grade"], row["reader_cannot_assess"]) == ("A", "", "1")
    reads = ReadStore(results_directory)
    assert not list(reads.iter_gradings())
    assert [each.cannot_assess for each in reads.iter_gradings(include_unassessable=True)] == [True]


@pytest.mark.slow
def test_a_studys_own_scale_is_recorded_mapped_and_kept_for_later_sessions(
    open_tab, results_directory, read_study_rows, tmp_path
):
    open_tab(scale=write_scale(tmp_path / "scale.toml", FIVE_LEVELS)).grade(2)
    (tmp_path / "scale.toml").unlink()
    later = open_tab("B", study_index=1)
    assert "Criteria of dense." in later.client.get("").text
    later.grade(4)
    open_tab("B", study_index=2, scale="CSBI").grade(2)
    assert [(row["reader_scale"], row["reader_scale_grade"], row["reader_grade"]) for row in read_study_rows()] == [
        ("trial", "slight", "1"),
        ("trial", "dense", "3"),
        ("csbi", "CSBI 2", "2"),
    ]
    (first,) = (each for each in ReadStore(results_directory).iter_gradings() if each.reader == "A")
    assert first.scale.levels[first.level].criteria == "Criteria of slight."


@pytest.mark.parametrize(
    ("levels", "header", "message"),
    [
        ([("no", ""), ("yes", "")], 'name = "x"', "every grade needs a category"),
        (FIVE_LEVELS[::-1], 'name = "x"', "ascending order"),
        ([*FIVE_LEVELS, FIVE_LEVELS[-1]], 'name = "x"', "same label"),
        (FIVE_LEVELS, 'name = "csbi"', "bundled scale"),
        (FIVE_LEVELS, 'name = "x"\ntask = "density"', "for task 'density'"),
        (FIVE_LEVELS, 'name = "x"\nfirst_number = 6', "exceed the key 9"),
        (FIVE_LEVELS, "name = ", "line 1"),
    ],
)
def test_an_unusable_scale_names_the_file_and_the_cause(tmp_path, levels, header, message):
    with pytest.raises(MammosegError, match=f"scale.toml: .*{message}"):
        load_scale(write_scale(tmp_path / "scale.toml", levels, header), TASKS["bac"])


def test_the_table_shows_a_reader_only_their_own_work(open_tab, results_directory, analysed):
    tab, key = open_tab(), analysed.studies[0].key
    tab.grade(1)
    tab.draw([[50, 80]], 25, task="bac", erase=True)
    other = open_tab("B")
    other.grade(3)
    other.submit(kind="accept_remaining")
    for _ in ("unpublished", "published"):
        review = read_page_index(open_tab().client)["read"][key]
        assert [(each["reader"], each["category"]) for each in review["gradings"]] == [("A", "mild")]
        assert review["cells"]["reviewed_bac_grade"] == "mild"
        publish_reads(results_directory)


@pytest.mark.slow
def test_a_consensus_round_lists_disagreements_with_both_reads_and_prevails(
    open_tab, open_client, analysed, read_study_rows
):
    for reader, levels in (("A", (3, 1, 0)), ("B", (2, 1, 0))):
        for study_index, level in enumerate(levels):
            open_tab(reader, study_index).grade(level)
        open_tab(reader, study_index=1).decide(0, accepted=reader == "B")

    client = open_client("C", consensus=True)
    assert [row[0] for row in read_page_index(client)["rows"]] == [study.key for study in analysed.studies[:2]]
    by_grade, by_mask = (Tab(client, study.key) for study in analysed.studies[:2])
    assert [(each["reader"], each["number"]) for each in by_grade.study["other_gradings"]] == [("A", 3), ("B", 2)]
    masks = by_mask.study["images"][0]["other_masks"]
    assert {mask["reader"]: list(mask["decisions"].values()) for mask in masks} == {"A": [False], "B": [True]}

    by_grade.grade(2)
    by_mask.submit(kind="adopt", reader="A")
    open_tab("A").grade(0)
    open_tab("B", study_index=1).draw([[90, 120]], 10)
    first, second, _ = read_study_rows()
    assert (first["reader"], first["reader_grade"]) == ("Consensus (C)", "2")
    assert (second["reviewed_by"], second["reviewed_mass_count"]) == ("Consensus (C)", "0")
