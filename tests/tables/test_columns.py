"""Recognition and parsing of the columns of a manifest."""

from datetime import date, timedelta

import numpy as np
import pytest

from mammoseg.core.errors import MammosegError
from mammoseg.datasets.manifest import read_manifest, write_manifest
from mammoseg.tables.columns import read_rows


@pytest.fixture
def parse_manifest(tmp_path):
    def parse(text, encoding="utf-8"):
        (tmp_path / "m.csv").write_bytes(text.encode(encoding))
        return read_manifest(tmp_path / "m.csv")

    return parse


@pytest.mark.parametrize(
    "header",
    [
        "image,Patient ID,Side,View Position,Pixel Spacing,date,Accession Number",
        "File Path,MRN,ImageLaterality,ViewPosition,PixelSpacing,StudyDate,acc_no",
        "filename,patient_id,Breast,projection,Spacing (mm),Exam Date,accession",
    ],
)
def test_usual_headings_are_recognized(parse_manifest, header, tmp_path):
    (case,) = parse_manifest(f"{header},site\na.png,007,left,L-MLO,0.07,2024-3-4,A1,Bern")
    expected = {"patient": "007", "laterality": "L", "view": "MLO", "study_date": "2024-03-04", "accession": "A1"}
    assert (case.image.name, case.get_header_overrides(), case.pixel_spacing_mm) == ("a.png", expected, 0.07)
    assert case.get_extra_columns() == {"site": "Bern"}
    assert case.matches({header.split(",")[2]: "left", "laterality": "L"})
    write_manifest(tmp_path / "copy/m.csv", [case])
    assert read_manifest(tmp_path / "copy/m.csv") == [case]


def test_image_columns_override_the_header(parse_manifest, tmp_path):
    first, second = parse_manifest("image,Age,Vendor,kind,Implant,view\na,057Y,GE,FFDM,no,CC\nb,50-59,,benign,Y,RMCC")
    assert first.get_header_overrides() == {
        "age": 57,
        "manufacturer": "GE",
        "kind": "digital",
        "implant": False,
        "view": "CC",
    }
    assert second.get_header_overrides() == {"implant": True, "view": "RMCC", "special_view": True}
    assert (second.get_value("age"), second.get_extra_columns()) == (
        "50-59",
        {"age_as_given": "50-59", "kind_as_given": "benign"},
    )
    write_manifest(tmp_path / "copy.csv", [first, second])
    assert read_manifest(tmp_path / "copy.csv") == [first, second]


def test_columns_with_one_canonical_name_must_agree(parse_manifest):
    assert [case.laterality for case in parse_manifest("image,laterality,Side\na,L,left\nb,,R")] == ["L", "R"]
    with pytest.raises(MammosegError, match="row 2: patient and mrn both mean patient"):
        parse_manifest("image,patient,MRN\na,1,2")


def test_ambiguous_heading_is_left_as_a_user_column(parse_manifest):
    (case,) = parse_manifest("image,file_name,subset,patient,subject\nx/a.png,a.png,screening,1,calcium")
    assert case.get_extra_columns() == {"file_name": "a.png", "subset": "screening", "subject": "calcium"}


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig", "utf-8"])
@pytest.mark.parametrize("site", ["Zürich", "é", "Cœur – 5 €"])
def test_excel_encodings_are_decoded(parse_manifest, encoding, site):
    (case,) = parse_manifest(f"image\tsite\r\n{site}.png\t{site}\r\n", encoding)
    assert (case.image.stem, case.get_value("site")) == (site, site)


@pytest.mark.parametrize("value", ["0,07", "0.07 mm", "70 µm", "[0.07, 0.07]", "0.07\\0.07", "7e-2"])
def test_spacing_spellings_are_parsed(parse_manifest, value):
    assert parse_manifest(f"image;pixel spacing\na;{value}")[0].pixel_spacing_mm == pytest.approx(0.07)


@pytest.mark.parametrize("word", ["no", "Absent", "NONE", "0", "FALSE"])
def test_negative_label_spellings_are_parsed(parse_manifest, word):
    assert parse_manifest(f"image,BAC label,has_mass\na,{word},{word}")[0].matches({"bac_label": "none", "has_mass": 0})


@pytest.mark.parametrize(
    "date_format",
    [
        *("%Y-%m-%d", "%Y%m%d", "%Y/%m/%d 14:30", "%Y-%m-%dT23:30:00-05:00", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y"),
        *("%m/%d/%Y 2:30 PM", "%b %d, %Y", "%d %B %Y", "%d-%b-%y", "%A, %B %d, %Y", "%d%b%Y"),
        *("%m.%d.%Y", "%d.%m.%y", "%d%m%Y", "%d. %m. %Y", "%Y%m%d%H%M%S", "%d%b%Y:%H:%M:%S", "%Y-%b-%d"),
    ],
)
def test_date_column_in_any_consistent_format_is_parsed(parse_manifest, date_format):
    dates = [date(2005, 1, 1) + timedelta(int(n)) for n in np.random.default_rng(0).integers(7000, size=40)]
    cases = parse_manifest("image;date\n" + "\n".join(f"a;{study_date:{date_format}}" for study_date in dates))
    assert [case.study_date for case in cases] == [study_date.isoformat() for study_date in dates]


@pytest.mark.parametrize(
    "values", ["01/02/2024", "March 2024", "2024", "45382", "10/11/12", "31/02/2024", "31/03/2024|03/31/2024|1/2/2024"]
)
def test_ambiguous_or_partial_date_is_refused(parse_manifest, values):
    with pytest.raises(MammosegError, match=f"date is '{values.split('|')[-1]}'"):
        parse_manifest("image,date\n" + "\n".join(f"a,{value}" for value in values.split("|")))


def test_header_is_found_by_any_of_several_keys(tmp_path):
    (tmp_path / "reads.csv").write_text("Study,Calcium\n\nAccession No,Side,Grade\nA1,Left,2\n")
    (row,) = read_rows(tmp_path / "reads.csv", "patient", "study", "accession")
    assert (row.number, row.values, row.fields["grade"]) == (4, {"accession": "A1", "laterality": "L"}, "2")
    with pytest.raises(MammosegError, match="no column is named 'patient' or 'image'"):
        read_rows(tmp_path / "reads.csv", "patient", "image")
