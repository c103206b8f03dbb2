import numpy as np
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st
from phantoms import corrupt_bytes

from mammoseg.core.errors import MammosegError
from mammoseg.datasets.manifest import Case, read_manifest, write_manifest
from mammoseg.datasets.splits import assign_validation_split, make_folds
from mammoseg.images.placeholders import is_placeholder_id

CLEAN = (
    "image,mask,patient,split,laterality,density,pixel_spacing_mm,site\n"
    "a/1.png,m/1.png,007,train,L,2,0.07,Zürich\n"
    "a/2.png,,010,val,R,,0.1,Bern\n"
)
VARIANTS = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace("0.", "0,"),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "headers": CLEAN.replace("image,mask", " Image , MASK").replace("pixel_spacing_mm", "Pixel Spacing (mm)"),
    "title and empty rows": "Our cases, 2024\n\n" + CLEAN.replace("\na/2", "\n,,,\n\na/2"),
    "Excel's separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "Windows paths": CLEAN.replace("/", "\\"),
    "words": CLEAN.replace("train,L,2", "Training,left,b").replace("val,R,", "Validation,RIGHT,N/A"),
    "floats": CLEAN.replace("L,2", "L,2.0"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "a Markdown fence": f"```csv\n{CLEAN}```\n",
    "two files joined": CLEAN.replace("a/2", CLEAN.splitlines()[0] + "\na/2"),
}


@pytest.fixture
def parse_manifest(tmp_path):
    def parse(text):
        (tmp_path / "m.csv").write_bytes(text.encode() if isinstance(text, str) else text)
        return read_manifest(tmp_path / "m.csv")

    return parse


def test_clean_manifest_is_parsed(parse_manifest, tmp_path):
    first, second = parse_manifest(CLEAN)
    expected = {"patient": "007", "split": "train", "laterality": "L", "density": 2, "pixel_spacing_mm": 0.07}
    assert first == Case(tmp_path / "a/1.png", tmp_path / "m/1.png", **expected)
    assert (first.get_value("site"), second.mask, second.density) == ("Zürich", None, None)


@pytest.mark.parametrize("name", VARIANTS)
def test_format_variant_equals_clean_manifest(parse_manifest, name):
    assert parse_manifest(VARIANTS[name]) == parse_manifest(CLEAN)


def test_views_and_dates_are_normalized(parse_manifest):
    cases = parse_manifest("image;view;study date\na;R-MLO;02.01.2022\nb;cranio-caudal;2 Jan 2022\nc;lmo;20220102")
    assert [case.view for case in cases] == ["MLO", "CC", "LMO"]
    assert {case.study_date for case in cases} == {"2022-01-02"}


def test_workbook_equals_clean_manifest(parse_manifest, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "m.xlsx") as book:
        book.add_worksheet("notes").write(0, 0, "nothing here")
        sheet = book.add_worksheet()
        sheet.write(0, 1, "Our cases")
        for number, line in enumerate(CLEAN.splitlines(), 2):
            sheet.write_row(number, 1, [float(c) if c in ("2", "0.07", "0.1") else c for c in line.split(",")])
    assert read_manifest(tmp_path / "m.xlsx") == parse_manifest(CLEAN)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (CLEAN.replace("L,2", "L,5"), "row 2: density"),
        (CLEAN.replace("0.1", "-1"), "row 3: pixel_spacing_mm"),
        (CLEAN.replace("0.07", "0,07"), "row 2 has more cells"),
        (CLEAN.replace("007", "1.23E+15"), "rounded"),
        (CLEAN.replace("site", "Mask"), "two columns"),
        (CLEAN.replace("image", "photo"), "no column is named 'image'"),
        (CLEAN.replace("Zürich", '"Zürich'), "quote"),
        ("image,study_date\na.png,01/02/2024", "year first"),
        ("image,mask\n", "no rows"),
    ],
)
def test_invalid_manifest_error_names_the_reason(parse_manifest, text, reason):
    with pytest.raises(MammosegError, match=rf"(?s)m\.csv.*{reason}"):
        parse_manifest(text)


@settings(max_examples=200)
@given(st.integers(0, 2**16))
def test_corrupt_manifest_gives_rows_or_names_the_file(parse_manifest, seed):
    try:
        assert parse_manifest(corrupt_bytes(CLEAN.encode(), np.random.default_rng(seed)))
    except MammosegError as error:
        assert "m.csv" in str(error)


def test_blank_cell_differs_from_absent_column(parse_manifest):
    filled, blank = parse_manifest("image,MRN,spacing\na.png,1,0.1\nb.png,,")
    assert (filled.get_blank_fields(), blank.get_blank_fields()) == (set(), {"patient", "pixel_spacing_mm"})


def test_ignore_mask_is_a_path_and_no_extra_column(parse_manifest, tmp_path):
    (case,) = parse_manifest("image,ignore_mask\na.png,m/a.png")
    assert (case.ignore_mask, case.get_extra_columns()) == (tmp_path / "m/a.png", {})


def test_manifest_round_trip(parse_manifest, tmp_path):
    cases = [
        *parse_manifest(CLEAN),
        Case(tmp_path / "=odd, name.png", study_date="2024-03-01", ignore_mask=tmp_path / "i.png"),
    ]
    for path in (tmp_path / "copy.csv", tmp_path / "deeper/copy.csv"):
        write_manifest(path, cases)
        assert read_manifest(path) == cases


def test_placeholder_ids_are_recognized():
    assert all(map(is_placeholder_id, ["", "0000000000", "ANON", "Anonymized", "N/A", "xxxx"]))
    assert not any(map(is_placeholder_id, ["ANON-1234", "007", "36", "9", "李"]))


@given(st.integers(0, 2**16))
def test_splits_keep_each_patient_together(tmp_path, seed):
    patients = np.random.default_rng(seed).integers(15, size=60)
    cases = [Case(tmp_path / f"{index}.png", patient=f"p{patient}") for index, patient in enumerate(patients)]
    folds = [assign_validation_split(fold, 0.1, seed) for fold in make_folds(cases, 5, seed)]
    assert sorted(c.image for fold in folds for c in fold if c.split == "test") == sorted(c.image for c in cases)
    for fold in folds:
        assert {case.split for case in fold} == {"train", "val", "test"}
        assert len({(case.patient, case.split) for case in fold}) == len(set(patients))
