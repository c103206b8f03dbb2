"""The participant flow, prevalence, the page, the figures and the methods text."""

import re
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from cohort_fixtures import MILD_RADIUS, make_record, store_records
from hypothesis import given, settings
from hypothesis import strategies as st
from phantoms import read_csv_rows
from PIL import Image
from scipy.stats import binomtest
from typer.testing import CliRunner

import mammoseg
from mammoseg.cli import app
from mammoseg.cohorts.exams import FindingStatus
from mammoseg.cohorts.prevalence import Stratum
from mammoseg.images.mammogram import Header
from mammoseg.images.manufacturers import normalize_manufacturer
from mammoseg.results.reason import Reason
from mammoseg.results.record import Record, Status
from mammoseg.results.store import open_store_readonly
from mammoseg.studies.repository import StudyRepository

HEADER_VALUES = {
    "patient": ["", "ANON", "007", "7", *"ABCDEFGH"],
    "issuer": ["", "", "", "North", "South"],
    "study": ["", "1.1", "1.2", "1.3"],
    "study_date": ["", "1900-01-01", "2015-01-01", "2015-01-03", "2020-06-01"],
    "sop_instance_uid": ["", "", "", "2.1", "2.2"],
    "laterality": ["L", "R", ""],
    "view": ["CC", "MLO", ""],
    "special_view": [False, False, False, True],
    "age": [None, 39, 55, 95],
    "sex": ["", "F", "M"],
}


@st.composite
def draw_record(draw):
    header = {name: draw(st.sampled_from(values)) for name, values in HEADER_VALUES.items()}
    status = draw(st.sampled_from([Status.OK, Status.OK, Status.SKIPPED, Status.ERROR]))
    if status == Status.OK:
        return make_record(draw(st.sampled_from([0, 1, 5, 40])), **header)
    reason = Reason.UNREADABLE if status == Status.ERROR else Reason.NOT_A_MAMMOGRAM
    return Record(image="", status=status, reason=reason, header=Header(**header))


@pytest.mark.slow
@settings(max_examples=8)
@given(records=st.lists(draw_record(), min_size=20, max_size=50))
def test_every_file_study_and_patient_is_counted_once(run_cohort, tmp_path, records):
    results = store_records(Path(tempfile.mkdtemp(dir=tmp_path)), records)
    table = "patient,date\n7,2020-01-01\nA,2015-01-01\nB,1980-01-01\nC,\nZ,\n"
    result, _ = run_cohort(results, table, within_days=400, exclude=["sex=M"])
    flow, rows = result.flow, read_csv_rows(result.out / "patients.csv")
    with open_store_readonly(results) as store:
        studies = list(StudyRepository(store).iter_studies())
    included_count = flow.patients["included"]
    assert flow.files.total() == len(records)
    assert flow.files["analysed"] == sum(len(study.records) for study in studies)
    assert flow.studies.total() == len(studies) == sum(int(row["studies"]) for row in rows)
    assert sorted(row["woman"] for row in rows) == sorted({study.patient_key for study in studies})
    assert flow.patients.total() == flow.clinical.total() == len(rows)
    assert included_count == flow.studies["taken as index exams"] == flow.outcomes["bac"].total()
    assert flow.clinical["joined"] + result.unmatched_rows == 5

    excluded_counts = Counter(row["level"] for row in read_csv_rows(result.out / "exclusions.csv"))
    assert excluded_counts["file"] + flow.files["analysed"] == len(records)
    assert excluded_counts["woman"] + included_count == len(rows)
    other_exam_count = flow.studies["another exam of an included patient"]
    assert excluded_counts["study"] + included_count + other_exam_count == len(studies)
    if presence := [int(row["bac_present"]) for row in rows if row["bac_in_prevalence"] == "1"]:
        assert result.prevalence["bac"].value == pytest.approx(np.mean(presence))


@pytest.mark.slow
def test_page_has_intervals_and_lists_outliers(run_cohort, tmp_path):
    """Device D has only old patients, so its high rate is expected. Device B's is not."""
    devices = [(name, 50, 40 if name == "B<i>" else 5) for name in ("A", "B<i>", "C", "E", "F", "G", "H")]
    devices += [("A", 85, 60), ("D", 85, 60)]
    records = [
        make_record(5 * (index < positive_count), patient=f"{device}-{age}-{index}", age=age, device=device)
        for device, age, positive_count in devices
        for index in range(100)
    ]
    for view, area in ("CC", 0), ("MLO", 900):
        records.append(make_record(area, patient="<b>", view=view, study_date="2011-01-01"))
    result, rows = run_cohort(store_records(tmp_path / "my #results", records))
    page = (result.out / "cohort.html").read_text()
    assert re.findall(r"a (\w+) rate on (\S+)</h3>", page) == [("high", "B&lt;i&gt;")]
    assert "left breast: CC 0.0, MLO 900.0" in page
    link = f'<a href="../my%20%23results/report.html#{rows["<b>"]["study_key"]}">&lt;b&gt;, 2011-01-01</a>'
    assert page.count(link) == 2
    low, high = binomtest(120, 200).proportion_ci()
    assert re.search(rf"(?s)80 or over.*?120 of 200.*?60\.0%.*?{100 * low:.1f} to {100 * high:.1f}", page)
    methods = (result.out / "methods.md").read_text()
    assert "191 of 901 patients (21.2%" in methods
    assert "acquired in 2011 (n = 1; the date was unknown for 900)" in methods


@pytest.mark.parametrize(("present_count", "known_count"), [(0, 1), (1, 1), (0, 30), (3, 10), (15_000, 125_000)])
def test_prevalence_interval_is_the_exact_binomial_one(present_count, known_count):
    counts = {FindingStatus.PRESENT: present_count, FindingStatus.ABSENT: known_count - present_count}
    estimate = Stratum(Counter(counts | {FindingStatus.INCOMPLETE: 5})).estimate_prevalence()
    assert (estimate.low, estimate.high) == pytest.approx(binomtest(present_count, known_count).proportion_ci())


@pytest.mark.slow
def test_command_writes_the_settings_that_were_used_and_the_figures(write_exam, analyze_exams, tmp_path):
    write_exam("A", LMLO=MILD_RADIUS, RMLO=0)
    (tmp_path / "in/notes.txt").write_text("not an image")
    results = analyze_exams(bac_bands=(2, 8), mass_confidence=0.85)
    output = CliRunner().invoke(app, ["cohort", str(results), "--out", str(tmp_path / "cohort")]).stdout
    assert output.startswith("Files: 3. Studies: 1. Patients: 1. Included: 1.")
    methods = (tmp_path / "cohort/methods.md").read_text()
    digest = read_csv_rows(results / "studies.csv")[0]["bac_model"].partition("@")[2]
    for fact in mammoseg.__version__, digest, "2 mm²", "probability of 0.5", "A stand-in bac model.":
        assert fact in methods
    assert re.findall(r"confidence[a-z ]* of (\d\.\d+)", methods) == ["0.85"]
    assert not re.search(r"10 mm²|Dapamede|[{}`]", methods)
    for name, label in ("flow", "not an image file (n = 1)"), ("prevalence", "All (1/1)"):
        assert label in (tmp_path / f"cohort/{name}.svg").read_text()
        assert Image.open(tmp_path / f"cohort/{name}.png").width > 1500


def test_default_thresholds_are_credited_with_a_full_reference(run_cohort, tmp_path):
    result, _ = run_cohort(store_records(tmp_path / "out", [make_record(5, patient="A")]))
    text, references = (result.out / "methods.md").read_text().split("## References")
    assert "Dapamede" in text
    assert re.search(r"Dapamede T.*European Heart Journal 2026.*ehag128", references)


def test_validation_of_another_model_is_refused(run_cohort, tmp_path):
    results = store_records(tmp_path / "out", [make_record(5, patient="A")])
    header = "metric,value,low,high,numerator,denominator,task,models,reference"
    (tmp_path / "metrics.csv").write_text(f"{header}\nsensitivity,1,0.2,1,3,3,bac,other@9999999999,\n")
    with pytest.raises(mammoseg.MammosegError, match="validates other@9999999999, but these results are from made-up"):
        run_cohort(results, validation=tmp_path)


def test_vendor_is_recognized_by_whole_words():
    manufacturers = "GE MEDICAL SYSTEMS", "HOLOGIC, Inc.", "General Hospital Imaging", ""
    assert list(map(normalize_manufacturer, manufacturers)) == ["GE", "Hologic", "other", ""]
