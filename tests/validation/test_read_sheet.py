import csv

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mammoseg import MammosegError
from mammoseg.cli.common import split_comma_list
from mammoseg.tasks.registry import TASKS
from mammoseg.validation.reads.column_selection import rank_tasks
from mammoseg.validation.reads.labels import parse_label
from mammoseg.validation.reads.spreadsheet import read_sheet

UNRELATED_HEADINGS = [
    *("Arterial hypertension", "Coronary calcium", "Body mass index", "Final BI-RADS", "Calcium supplements"),
    *("Vascular disease", "Tumour grade", "Biopsy result", "Reference number", "DR screening result", "Left handed"),
    *("Family history present", "Lesion", "AI grade", "Reader confidence (1-5)", "Consensus meeting held", "Score"),
    *("Calcifications", "Smoker", "Initials", "Site", "Weight", "Density", "RR", "Radiologist agrees with AI"),
]


def describe_reads(path, columns=()):
    sheet = read_sheet(path, rank_tasks(), columns)
    descriptions = [(read.reader, read.values.get("laterality"), str(read.label)) for read in sheet.reads]
    return sheet.task.name, [" ".join(filter(None, parts)) for parts in descriptions]


@pytest.fixture
def write_sheet(tmp_path):
    def write(text):
        (tmp_path / "reads.csv").write_text(text.replace(" / ", "\n"), encoding="utf-8")
        return tmp_path / "reads.csv"

    return write


@pytest.mark.parametrize(
    ("task", "cells", "expected"),
    [
        ("bac", "Yes|Y|TRUE|present|+|✓|BAC present|calcification", "present"),
        ("bac", "No|0|0.0|none|no BAC|not seen|NEG|Grade 0|none seen", "absent"),
        ("bac", "2|2,0|G2|Grade 2|2 - moderate|Moderate (2)|yes, mod.|II", "moderate"),
        ("bac", "?|yes?|uncertain|possibly mild|Cannot assess", "unsure"),
        ("bac", " |n/a|-", "None"),
        ("mass", "1|3|yes|mass", "present"),
        ("density", "c|C|3|3.0|III|ACR C|BI-RADS c|C - heterogeneously dense|density C", "C"),
    ],
)
def test_label_spellings_are_parsed(task, cells, expected):
    assert {str(parse_label(cell, TASKS[task])) for cell in cells.split("|")} == {expected}


@pytest.mark.parametrize(
    ("task", "cells"),
    [
        ("bac", "4|-1|1-2|1.5|1.1|mild to moderate|no, severe|not mild|Grade"),
        ("mass", "70|mild"),
        ("density", "0|5|yes|no|B/C|mild|density"),
    ],
)
def test_ambiguous_label_is_refused(task, cells):
    for cell in cells.split("|"):
        with pytest.raises(ValueError, match=r"must be|that says"):
            parse_label(cell, TASKS[task])


@pytest.mark.parametrize(
    ("text", "task", "expected"),
    [
        ("Site audit / / MRN;BAC (0-3);Comment / 1;0;no / 2;1;yes", "bac", ["none", "mild"]),
        ("MRN,BAC / 1,0 / 2,1 / 3,", "bac", ["absent", "present", "None"]),
        ("MRN,BACGrade / 1,1", "bac", ["mild"]),
        ("MRN,bacgrade / 1,1", "bac", ["mild"]),
        ("MRN,BAC present (Y/N) / 1,y", "bac", ["present"]),
        ("MRN,Breast arterial calcifications / 1,y", "bac", ["present"]),
        ("MRN,BAC / 1,+ / 2,-", "bac", ["present", "absent"]),
        ("MRN,BAC,Grade / 1,0, / 2,1,2 / 3,1,", "bac", ["none", "moderate", "present"]),
        ("MRN,Present,Grade,Result / 1,no,,positive / 2,yes,2,negative", "bac", ["none", "moderate"]),
        ("MRN,BAC grade,Grade,Result / 1,1,3,negative", "bac", ["mild"]),
        ("MRN,Result / 1,positive", "bac", ["present"]),
        ("MRN,Dr A,Dr A confidence / 1,no,3", "bac", ["Dr A absent"]),
        ("Accession,Reader,Grade / 1,Dr A,1 / 1,DR. A,0 / 1,B,3", "bac", ["Dr A mild", "Dr A none", "B severe"]),
        ("MRN,Reader 1,R2,Grade / 1,1,2,3", "bac", ["Reader 1 mild", "R 2 moderate"]),
        ("MRN,BACDrA,bac_dr_meyer,BAC location / 1,y,n,upper", "bac", ["Dr A present", "Dr Meyer absent"]),
        ("MRN,BAC Dr L,BAC final / 1,y,n", "bac", ["Dr L present", "Final absent"]),
        ("MRN,Left BAC,BAC R / 1,no,yes", "bac", ["L absent", "R present"]),
        ("MRN,BAC left R1,BAC right R1 / 1,no,yes", "bac", ["R 1 L absent", "R 1 R present"]),
        ("MRN,Side,BAC? / 1,left,yes / 2,both,no", "bac", ["L present", "absent"]),
        ("MRN,Reader,BAC label,BAC reader grade / 1,X,y,2 / Total,,1,7", "bac", ["X moderate"]),
        ("MRN,Mass,BAC,Diabetes,AI grade / 1,yes,no,yes,3", "bac", ["absent"]),
        ("MRN,Masses,Grade,Result / 1,2,3,negative", "mass", ["present"]),
        ("MRN,Mass Dr A,Mass Dr B,Consensus / 1,y,n,n", "mass", ["Dr A present", "Dr B absent", "Consensus absent"]),
        ("MRN,Breast density / 1,1 / 2,d", "density", ["A", "D"]),
        ("MRN,Density Dr A,Density Dr B,Consensus / 1,1,2,2", "density", ["Dr A A", "Dr B B", "Consensus B"]),
        ("patient,bac_area_mm2,bac_grade,complete,Dr A / 1,30,severe,1,mild", "bac", ["Dr A mild"]),
    ],
)
def test_standard_headings_are_recognized(write_sheet, text, task, expected):
    assert describe_reads(write_sheet(text)) == (task, expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("MRN,Smith,Jones / 1,yes,no", "if the reads are in 'Smith', 'Jones', name them with --columns"),
        ("MRN,BAC L. Meyer / 1,yes", "'BAC L. Meyer', name them with --columns"),
        ("MRN,BAC Dr L. Meyer / 1,yes", "--columns"),
        ("MRN;BAC (1=yes, 2=no) / 1;2", "--columns"),
        ("MRN,Radiologist / 1,severe", "'Radiologist', name them with --columns"),
        ("MRN,Body mass index,Coronary calcium,Final BI-RADS / 1,19,yes,2", "no column has a standard heading"),
        ("MRN,BAC Dr A,BAC L. Meyer / 1,yes,no", "there may be reads in 'BAC L. Meyer'"),
        ("MRN,BAC left,BAC rechts / 1,yes,no", "there may be reads in 'BAC rechts'"),
        ("MRN,Dr A,Dr Meyer,Final / 1,yes,no,no", "there may be reads in 'Dr Meyer', 'Final'"),
        ("MRN,Smith,Jones,Consensus / 1,yes,no,no / 2,no,no,", "there may be reads in 'Smith', 'Jones'"),
        ("MRN,Reader 1,Reader 2,Mass / 1,yes,no,no", "may be reads of bac or of mass"),
        ("MRN,BAC / " + " / ".join(f"{row},{1 + row % 2}" for row in range(10)), "only 1 and 2"),
        ("patient,bac_area_mm2,bac_grade / 1,30,severe", "no column has a standard heading"),
        ("patient,bac_grade,Dr A / 1,severe,mild", "'bac_grade' may be the model's own"),
        ("MRN,BAC / 1,yes / 2,no / 3,lots", "row 4: BAC is 'lots', but must be yes, no, a grade"),
        ("MRN,BAC Dr A,BAC Dr B / 1,yes,lots", "row 2: BAC Dr B is 'lots'"),
        ("MRN,BAC,Grade / 1,no,2", "row 2: BAC and Grade disagree"),
        ("Name,BAC / x,no", "no column is named 'patient' or 'accession'"),
    ],
)
def test_ambiguous_sheet_is_refused_with_the_reason(write_sheet, text, message):
    with pytest.raises(MammosegError, match=rf"(?s)reads\.csv.*{message}"):
        describe_reads(write_sheet(text))


@pytest.mark.parametrize(
    ("text", "option", "expected"),
    [
        ("MRN,Smith,Jones / 1,yes,no", "jones", ["Jones absent"]),
        ("MRN,BAC L. Meyer,BAC R. Koch / 1,yes,no", "BAC L. Meyer,BAC R. Koch", ["L Meyer present", "R Koch absent"]),
        ("MRN,Calcium L,Calcium R / 1,yes,no", "Calcium L,Calcium R", ["Calcium L present", "Calcium R absent"]),
        ("MRN;BAC (1=yes, 2=no) / 1;1 / 2;2", "BAC (1=yes, 2=no)", ["present", "absent"]),
        ("MRN;BAC (yes=1, no=2) / 1;1 / 2;2", "BAC (yes=1, no=2)", ["present", "absent"]),
        ("MRN;BAC 1: none, 2: mild / 1;1 / 2;2", "BAC 1: none, 2: mild", ["none", "mild"]),
        ("MRN,Radiologist / 1,severe", "Radiologist", ["Radiologist severe"]),
        ("MRN,Reader,BAC noted,BAC seen (0-3) / 1,X,y,1", "BAC noted,BAC seen (0-3)", ["X mild"]),
        ("MRN,Dr Meyer,Dr Koch,Final / 1,y,n,n", "Dr Meyer,Final", ["Dr Meyer present", "Final absent"]),
    ],
)
def test_declared_columns_are_read(write_sheet, text, option, expected):
    assert describe_reads(write_sheet(text), split_comma_list(option)) == ("bac", expected)


@pytest.mark.parametrize(
    ("text", "column", "message"),
    [
        ("MRN,BAC (1-4) / 1,2", "BAC (1-4)", "states another scale"),
        ("MRN;BAC (1=yes, 2=no) / 1;3", "BAC (1=yes, 2=no)", "does not define that code"),
        ("MRN,BAC / 1,2", "Meyer", "has no column Meyer"),
    ],
)
def test_unreadable_declared_column_is_refused(write_sheet, text, column, message):
    with pytest.raises(MammosegError, match=message):
        describe_reads(write_sheet(text), [column])


@pytest.mark.slow
@settings(max_examples=100)
@given(
    read_headings=st.sampled_from(
        [["BAC"], ["grade"], ["Mass"], ["BAC left", "BAC right"], ["Reader 1", "Reader 2", "Consensus"], ["BAC Dr A"]]
    ),
    unrelated_headings=st.lists(st.sampled_from(UNRELATED_HEADINGS), min_size=1, max_size=5, unique=True),
    random=st.randoms(use_true_random=True),
)
def test_unrelated_columns_change_no_read(tmp_path, read_headings, unrelated_headings, random):
    def write_columns(columns):
        with (tmp_path / "reads.csv").open("w", newline="") as file:
            csv.writer(file).writerows(zip(*([heading, *cells] for heading, cells in columns), strict=True))
        return tmp_path / "reads.csv"

    columns = [("MRN", range(1, 13)), *((heading, random.sample([0, 1, 2, 3] * 3, 12)) for heading in read_headings)]
    expected = describe_reads(write_columns(columns))
    for heading in unrelated_headings:
        values = random.choice([["yes", "no"], [0, 1], [1, 2, 3, 4], ["A", "B", "C"], ["", "mild"], [21.5, 30]])
        columns.insert(random.randint(0, len(columns)), (heading, random.choices(values, k=12)))
    assert describe_reads(write_columns(columns)) == expected
