"""A simulated cohort with known truth, from reads through `validate` and `cohort` to `export`.

Every expected number is computed here from the simulation's parameters, with SciPy, scikit-learn and statsmodels.
"""

import re
from collections import Counter
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pytest
from cohort_fixtures import compute_disc_area_mm2, make_exam_writer
from phantoms import read_csv_rows
from scipy.stats import binomtest
from sklearn.metrics import cohen_kappa_score, roc_auc_score

import mammoseg
from mammoseg.results.annotations import ReadStore
from mammoseg.studies.reviewed import save_grade

pytestmark = pytest.mark.slow

PATIENT_COUNT, READ_COUNT = 36, 24
GRADES = ("none", "mild", "moderate", "severe")
GRADE_INDEX_BY_RADIUS = {0: 0, 5: 1, 12: 2, 15: 3}
SELECTION = {"id_column": "Hospital number", "index_rule": "before", "exclude": ["sex=M", "prior_mi=yes"]}


@dataclass
class SimulatedPatient:
    id: str
    sex: str
    birth_date: date
    radii_by_date: dict[date, int]  # of the disc in the left MLO view of each visit
    index_date: date
    has_prior_mi: bool
    infarct_date: date | None
    last_seen: date
    reader_grade: int | None  # the consensus at the first visit

    @property
    def exam_date(self):
        return max((visit for visit in self.radii_by_date if visit <= self.index_date), default=None)

    @property
    def exclusion(self):
        if self.exam_date is None:
            return "no exam on or before the clinical date"
        return "sex = M" if self.sex == "M" else "prior_mi = yes" if self.has_prior_mi else ""

    @property
    def grade(self):
        if self.reader_grade is not None and self.exam_date == min(self.radii_by_date):
            return self.reader_grade
        return GRADE_INDEX_BY_RADIUS[self.radii_by_date[self.exam_date]]

    @property
    def age(self):
        birthday = self.birth_date.replace(year=self.exam_date.year)
        return self.exam_date.year - self.birth_date.year - (self.exam_date < birthday)


def simulate_patient(number, generator):
    def draw_days(low, high):
        return timedelta(int(generator.integers(low, high)))

    first_visit = date(2014, 1, 1) + draw_days(0, 700)
    visits = [first_visit, first_visit + draw_days(400, 1200)][: 1 + number % 2]
    radii = generator.choice([0, 0, 0, 5, 12, 15], len(visits)).tolist()
    reader_grade = GRADE_INDEX_BY_RADIUS[radii[0]] if generator.random() < 0.7 else int(generator.integers(4))
    index_date = first_visit + draw_days(-150, 1500)
    last_seen = index_date + draw_days(300, 2000)
    return SimulatedPatient(
        id=f"{number + 1:05}",
        sex="M" if number % 17 == 3 else "F",
        birth_date=date(int(generator.integers(1940, 1972)), 6, 15),
        radii_by_date=dict(zip(visits, radii, strict=True)),
        index_date=index_date,
        has_prior_mi=number % 9 == 2,
        infarct_date=last_seen - draw_days(0, 200) if generator.random() < 0.5 else None,
        last_seen=last_seen,
        reader_grade=reader_grade if number < READ_COUNT else None,
    )


def write_clinical_table(path, patients):
    """The participant numbers overlap the hospital numbers, which have lost their zeros. Dates are month first."""
    lines = ["Participant ID;Hospital number;Index date;Prior MI;Infarct date;Last seen"]
    for participant_id, patient in enumerate(reversed(patients), 1):
        index_date, infarct_date, last_seen = (
            f"{each:%m.%d.%Y}" if each else "" for each in (patient.index_date, patient.infarct_date, patient.last_seen)
        )
        prior_mi = int(patient.has_prior_mi)
        lines.append(f"{participant_id};{int(patient.id)};{index_date};{prior_mi};{infarct_date};{last_seen}")
    path.write_text("\n".join(lines))


@pytest.fixture(scope="module")
def patients():
    generator = np.random.default_rng(0)
    return [simulate_patient(number, generator) for number in range(PATIENT_COUNT)]


@pytest.fixture(scope="module")
def root(patients, models, tmp_path_factory):
    """The directory in which every command has run."""
    root = tmp_path_factory.mktemp("study")
    write_exam = make_exam_writer(root)
    for patient in patients:
        tags = {"PatientSex": patient.sex, "PatientBirthDate": f"{patient.birth_date:%Y%m%d}"}
        for visit, radius in patient.radii_by_date.items():
            write_exam(patient.id, f"{visit:%Y%m%d}", tags=tags, LMLO=radius)
    results = root / "results"
    analysis = mammoseg.analyze(
        root / "in", out=results, task="bac", bac_model=models["bac_model"], workers=0, report=False
    )

    # Two readers grade each first visit. Where the second differs, a consensus follows.
    studies = {(study.patient, study.date): study for study in analysis.studies}
    reads = ReadStore(results)
    for number, patient in enumerate(patients[:READ_COUNT]):
        study = studies[patient.id, min(patient.radii_by_date).isoformat()]
        grades = {"first": patient.reader_grade, "second": patient.reader_grade}
        if number % 5 == 0:
            grades = {"first": patient.reader_grade, "consensus": patient.reader_grade}
            grades["second"] = (patient.reader_grade + 2) % 4
        for reader, grade in grades.items():
            save_grade(study, reads, reader, grade, task="bac", blind=True)

    write_clinical_table(root / "clinical.csv", patients)
    mammoseg.validate(results, root / "validation", about="two simulated readers")
    options = SELECTION | {"clinical": root / "clinical.csv"}
    mammoseg.cohort(results, root / "cohort", validation=root / "validation", **options)
    keep = ["infarct_date", "last_seen"]
    shared = root / "for-statistician"
    mammoseg.export(results, shared, format="deidentified", keep=keep, lookup=root / "lookup.csv", **options)
    return root


def format_interval(success_count, trial_count):
    low, high = binomtest(success_count, trial_count).proportion_ci()
    return f"95% CI {low:.1%} to {high:.1%}"


def test_validation_metrics_and_their_methods_text(root, patients):
    read_patients = patients[:READ_COUNT]
    areas = np.array([compute_disc_area_mm2(each.radii_by_date[min(each.radii_by_date)]) for each in read_patients])
    truth = np.array([patient.reader_grade > 0 for patient in read_patients])
    predicted = areas > 0
    counts = {
        "sensitivity": (int(predicted[truth].sum()), int(truth.sum())),
        "specificity": (int((~predicted[~truth]).sum()), int((~truth).sum())),
    }
    expected = {name: successes / trials for name, (successes, trials) in counts.items()}
    expected |= {"kappa": cohen_kappa_score(truth, predicted), "auc": roc_auc_score(truth, areas)}
    metrics = {row["metric"]: row["value"] for row in read_csv_rows(root / "validation/metrics.csv")}
    assert {name: float(metrics[name]) for name in expected} == pytest.approx(expected, abs=1e-4)
    assert expected["sensitivity"] < 1

    methods = (root / "cohort/methods.md").read_text()
    assert f"against two simulated readers in {READ_COUNT} cases of {READ_COUNT} patients" in methods
    for name, (successes, trials) in counts.items():
        assert (
            f"{name} was {expected[name]:.1%} ({successes} of {trials}; {format_interval(successes, trials)})"
            in methods
        )
    assert f"Cohen's kappa was {expected['kappa']:.2f}" in methods
    assert f"ROC curve was {expected['auc']:.2f}" in methods


def test_patient_rows(root, patients):
    rows = {row["patient"]: row for row in read_csv_rows(root / "cohort/patients.csv")}
    assert {patient_id: row["exclusion"] for patient_id, row in rows.items()} == {p.id: p.exclusion for p in patients}
    for patient in patients:
        row = rows[patient.id]
        assert row["last_seen"] == patient.last_seen.isoformat()
        if patient.exclusion:
            continue
        assert (row["study_date"], row["age"]) == (patient.exam_date.isoformat(), str(patient.age))
        assert row["bac_grade"] == GRADES[patient.grade]
        assert int(row["days_after_clinical_date"]) == (patient.exam_date - patient.index_date).days
        areas = {visit: compute_disc_area_mm2(radius) for visit, radius in patient.radii_by_date.items()}
        assert float(row["bac_area_mm2"]) == pytest.approx(areas[patient.exam_date])
        if len(areas) == 1:
            assert row["bac_change_mm2_per_year"] == ""
        else:
            years = (max(areas) - min(areas)).days / 365.25
            expected_rate = (areas[max(areas)] - areas[min(areas)]) / years
            assert float(row["bac_change_mm2_per_year"]) == pytest.approx(expected_rate, abs=1e-3)


def test_flow_prevalence_and_methods_text(root, patients):
    included = [patient for patient in patients if not patient.exclusion]
    exclusion_counts = Counter(patient.exclusion for patient in patients if patient.exclusion)
    assert len(exclusion_counts) == 3
    flow = {
        row["heading"]: int(row["count"])
        for row in read_csv_rows(root / "cohort/flow.csv")
        if row["level"] == "patient"
    }
    assert flow == {"included": len(included), **exclusion_counts}

    levels_by_factor = {
        "All": lambda patient: "all",
        "Age": lambda patient: f"{patient.age // 10}0 to {patient.age // 10}9",
        "Year": lambda patient: str(patient.exam_date.year),
    }
    rows = [row for row in read_csv_rows(root / "cohort/prevalence.csv") if row["factor"] in levels_by_factor]
    assert sum(int(row["known"]) for row in rows) == 3 * len(included)
    for row in rows:
        presence = [each.grade > 0 for each in included if levels_by_factor[row["factor"]](each) == row["level"]]
        expected = np.mean(presence), *binomtest(sum(presence), len(presence)).proportion_ci()
        assert [float(row[name]) for name in ("prevalence", "low", "high")] == pytest.approx(expected)

    image_count = sum(len(patient.radii_by_date) for patient in patients)
    present_count = sum(patient.grade > 0 for patient in included)
    read_count = sum(p.reader_grade is not None and p.exam_date == min(p.radii_by_date) for p in included)
    years = [patient.exam_date.year for patient in included]
    lower, median, upper = np.percentile([patient.age for patient in included], [25, 50, 75])
    methods = (root / "cohort/methods.md").read_text()
    for sentence in [
        f"Of {image_count} files, {image_count} were analysed.",
        f"{image_count} examinations of {PATIENT_COUNT} patients, of whom {len(included)} were included",
        *(f"{reason}, n = {count}" for reason, count in exclusion_counts.items()),
        f"for {len(included)} of the {len(included)} included patients",
        f"on or before the clinical index date (n = {len(included)}).",
        f"acquired from {min(years)} to {max(years)}.",
        f"female (n = {len(included)}).",
        f"median age was {median:g} years (interquartile range {lower:g} to {upper:g};",
        f"was applied to {len(included)} index examinations",
        f"In {read_count} index examinations, a reader's grade replaced",
        f"without review in {len(included) - read_count} index examinations",
        f"Annual change was available for {sum(len(each.radii_by_date) > 1 for each in included)} patients",
        f"recorded in {present_count} of {len(included)} patients ({present_count / len(included):.1%}; ",
        format_interval(present_count, len(included)),
    ]:
        assert sentence in methods


def test_export_equals_the_cohort_under_pseudonyms(root):
    ids_by_pseudonym = {row["pseudonym"]: row["patient"] for row in read_csv_rows(root / "lookup.csv")}
    original_rows = {row["patient"]: row for row in read_csv_rows(root / "cohort/patients.csv")}
    exported_rows = read_csv_rows(root / "for-statistician/patients.csv")
    assert len(exported_rows) == PATIENT_COUNT
    date_columns = {"study_date", "bac_change_from", "bac_change_to", "infarct_date", "last_seen"}
    for row in exported_rows:
        original = original_rows[ids_by_pseudonym[row["patient"]]]
        for name in row.keys() - date_columns - {"patient", "study", "reader", "bac_model", "exclusion"}:
            assert row[name] == original[name], name
        present_dates = [name for name in date_columns if original[name]]
        (shift,) = {date.fromisoformat(original[name]) - date.fromisoformat(row[name]) for name in present_dates}
        assert 1 <= shift.days <= 365


def test_survival_example_of_the_manual(root, patients, monkeypatch):
    hazard_regression = pytest.importorskip("statsmodels.duration.hazard_regression")
    manual = (Path(__file__).parents[2] / "docs/study.md").read_text(encoding="utf-8")
    (code,) = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    monkeypatch.chdir(root)
    namespace = {}
    exec(code, namespace)

    included = [patient for patient in patients if not patient.exclusion]
    days = [((patient.infarct_date or patient.last_seen) - patient.exam_date).days for patient in included]
    covariates = np.array([(patient.grade > 0, patient.age) for patient in included], float)
    had_infarct = [patient.infarct_date is not None for patient in included]
    expected = hazard_regression.PHReg(np.array(days), covariates, status=np.array(had_infarct)).fit()
    assert namespace["fit"].params == pytest.approx(expected.params)
