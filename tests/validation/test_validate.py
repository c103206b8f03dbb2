import shutil

import numpy as np
import pytest
from phantoms import make_breast_phantom, make_dicom, make_disc_mask, read_csv_rows
from scipy.stats import binomtest
from sklearn import metrics as sklearn_metrics
from typer.testing import CliRunner

from mammoseg import MammosegError, validate
from mammoseg.cli import app
from mammoseg.metrics.agreement import compute_icc
from mammoseg.results.annotations import ReadStore
from mammoseg.results.corrections import save_mask
from mammoseg.results.review_sample import ReviewSample, Stratum
from mammoseg.studies.reviewed import save_grade

pytestmark = pytest.mark.slow

BAC_LABELS = ["none", "mild", "moderate", "severe"]


def compute_expected_metrics(results, grades, weights=None):
    """Return the metrics and the confusion matrix by scikit-learn, from studies.csv and each patient's grade."""
    rows = [row for row in read_csv_rows(results / "studies.csv") if row["patient"] in grades]
    reference = np.array([grades[row["patient"]] for row in rows])
    predicted = np.array([BAC_LABELS.index(row["bac_grade"]) for row in rows])
    areas = [float(row["bac_area_mm2"]) for row in rows]
    options = {"sample_weight": weights and [weights[row["patient"]] for row in rows]}
    kappa_options = {"labels": range(4), **options}
    metrics = {
        "sensitivity": sklearn_metrics.recall_score(reference > 0, predicted > 0, **options),
        "specificity": sklearn_metrics.recall_score(reference == 0, predicted == 0, **options),
        "auc": sklearn_metrics.roc_auc_score(reference > 0, areas, **options),
        "kappa": sklearn_metrics.cohen_kappa_score(reference > 0, predicted > 0, **options),
        "grade_kappa": sklearn_metrics.cohen_kappa_score(reference, predicted, weights="quadratic", **kappa_options),
        "grade_kappa_linear": sklearn_metrics.cohen_kappa_score(
            reference, predicted, weights="linear", **kappa_options
        ),
    }
    return metrics, sklearn_metrics.confusion_matrix(reference, predicted, **kappa_options)


def assert_metrics_equal(estimates, expected, prefix=""):
    assert {name: estimates[prefix + name].value for name in expected} == pytest.approx(expected)


def save_stratified_sample(results, strata):
    """Store a sample from (cohort size, sampled studies) pairs."""
    strata = [
        Stratum(grade="", vendor="", cohort_size=size, studies=[study.key for study in studies])
        for size, studies in strata
    ]
    ReadStore(results).save_sample(ReviewSample(size=24, strata=strata))


def test_command_equals_scikit_learn_on_the_studies_table(site, tmp_path, with_plots):
    sheet = site.write_sheet(tmp_path / "reads.csv", {int(patient): grade for patient, grade in site.grades.items()})
    output = tmp_path / "validation"
    result = CliRunner().invoke(app, ["validate", str(site.results), "--reads", str(sheet), "--out", str(output)])
    assert result.exit_code == 0, result.output
    for text in ("48 compared with the model", "12 of 24", "reads of bac: 'BAC grade'", "'MRN' as patient"):
        assert text in result.output
    expected, confusion = compute_expected_metrics(site.results, site.grades)
    rows = {row["metric"]: row for row in read_csv_rows(output / "metrics.csv")}
    assert {name: float(rows[name]["value"]) for name in expected} == pytest.approx(expected)
    assert all(float(rows[name]["low"]) < value for name, value in expected.items())
    assert (rows["specificity"]["numerator"], rows["specificity"]["denominator"]) == ("12", "24")
    assert [int(row["reads"]) for row in read_csv_rows(output / "confusion.csv")] == confusion.ravel().tolist()
    hologic_grades = {patient: grade for patient, grade in site.grades.items() if int(patient) % 3 == 1}
    subgroups = {(row["group"], row["metric"]): row["value"] for row in read_csv_rows(output / "subgroups.csv")}
    expected, _ = compute_expected_metrics(site.results, hologic_grades)
    assert float(subgroups["Hologic", "auc"]) == pytest.approx(expected["auc"])
    assert {path.name for path in output.glob("roc.*")} == {"roc.png", "roc.svg"}


def test_blind_grades_are_weighted_to_the_cohort_and_corrections_do_not_count(site, tmp_path):
    results, studies = site.copy_results(tmp_path)
    positives = [study for study in studies if study.bac.am][:20]
    negatives = [study for study in studies if not study.bac.am][:4]
    save_stratified_sample(results, [(36, positives), (400, negatives)])
    reads = ReadStore(results)
    for study in positives:
        save_grade(study, reads, "A", site.grades[study.patient], task="bac", blind=True)
    assert "strata that have no read yet" in validate(results, tmp_path / "validation").summary()
    for study in negatives[:3]:
        save_grade(study, reads, "A", 0, task="bac", blind=True)
    save_grade(negatives[0], reads, "A", 3, task="bac")
    save_grade(negatives[3], reads, "A", 0, task="bac", cannot_assess=True)
    save_grade(negatives[3], reads, "A", 2, task="density")
    save_mask(reads, positives[0].records[0], "bac", "A", np.zeros((240, 180), bool))

    validation = validate(results, tmp_path / "validation")
    weights = {study.patient: 36 / 20 for study in positives} | {study.patient: 400 / 3 for study in negatives[:3]}
    grades = {patient: site.grades[patient] for patient in weights}
    assert_metrics_equal(validation.metrics, compute_expected_metrics(results, grades)[0])
    expected, confusion = compute_expected_metrics(results, grades, weights)
    assert_metrics_equal(validation.metrics, expected, prefix="cohort_")
    cohort_counts = [float(row["cohort"]) for row in read_csv_rows(tmp_path / "validation/confusion.csv")]
    assert cohort_counts == pytest.approx(confusion.ravel(), abs=0.01)
    assert validation.metrics["reads_unsure"].value == 1


@pytest.mark.parametrize(("extra_count", "is_weighted"), [(0, True), (12, False), (24, False)])
def test_sheet_is_weighted_only_if_the_sample_selected_its_cases(site, tmp_path, extra_count, is_weighted):
    results, studies = site.copy_results(tmp_path)
    studies.sort(key=lambda study: bool(study.bac.am))
    negatives, positives = studies[:12], studies[12:]
    save_stratified_sample(results, [(12, negatives), (36, positives[:12])])
    grades = {study.patient: site.grades[study.patient] for study in studies[: 24 + extra_count]}
    validation = validate(results, tmp_path / "validation", reads=site.write_sheet(tmp_path / "reads.csv", grades))
    assert validation.is_weighted == is_weighted


@pytest.fixture
def double_reads(site):
    """The grades of two readers by patient. The second grades every third patient one lower or, from 0, higher."""
    return site.grades, {patient: abs(grade - (int(patient) % 3 == 0)) for patient, grade in site.grades.items()}


def test_case_with_agreeing_readers_counts_once(site, tmp_path, double_reads):
    first, second = double_reads
    rows = [f"{key},{first[key]},{second[key]},{first[key] if first[key] != second[key] else ''}" for key in first]
    (tmp_path / "reads.csv").write_text("\n".join(["MRN,Dr A,Dr B,Consensus", *rows]))
    output = tmp_path / "validation"
    validation = validate(site.results, output, reads=tmp_path / "reads.csv")

    expected, confusion = compute_expected_metrics(site.results, first)
    assert_metrics_equal(validation.metrics, expected)
    assert validation.metrics["specificity"].low == pytest.approx(binomtest(12, 24).proportion_ci().low)
    assert [int(row["reads"]) for row in read_csv_rows(output / "confusion.csv")] == confusion.ravel().tolist()
    assert_metrics_equal(validation.subgroups["reader", "Dr A"], expected)
    assert_metrics_equal(validation.subgroups["reader", "Dr B"], compute_expected_metrics(site.results, second)[0])
    counts = {"cases": 48, "reads_compared": 48, "reads_agreed": 32, "reads_superseded": 32, "readers": 2}
    assert_metrics_equal(validation.metrics, counts)

    grades = list(first.values()), list(second.values())
    kappa = sklearn_metrics.cohen_kappa_score(*grades, labels=range(4), weights="quadratic")
    assert_metrics_equal(validation.metrics, {"readers_grade_kappa": kappa})
    assert list(validation.readers) == [("Dr A", "Dr B")]
    disagreements = {row["patient"]: row["consensus"] for row in read_csv_rows(output / "reader_disagreements.csv")}
    assert disagreements == {key: BAC_LABELS[first[key]] for key in first if first[key] != second[key]}

    single_reader = validate(site.results, output, reads=tmp_path / "reads.csv", reader="Dr B")
    assert single_reader.metrics["reads_compared"].value == 48
    assert not (output / "readers.csv").exists()


def test_disagreeing_readers_without_consensus_share_one_case(site, tmp_path, double_reads):
    first, second = double_reads
    rows = [f"{patient},{first[patient]},{second[patient]}" for patient in first]
    (tmp_path / "reads.csv").write_text("\n".join(["MRN,R1,R2", *rows]))
    validation = validate(site.results, tmp_path / "validation", reads=tmp_path / "reads.csv")
    confusion = sum(compute_expected_metrics(site.results, grades)[1] for grades in double_reads) / 2
    counts = [float(row["reads"]) for row in read_csv_rows(tmp_path / "validation/confusion.csv")]
    assert counts == confusion.ravel().tolist()
    assert validation.metrics["sensitivity"].value == pytest.approx(confusion[1:, 1:].sum() / confusion[1:].sum())
    assert "disagree without a consensus: 16" in validation.summary()


def test_unrelated_columns_change_no_table(site, tmp_path):
    sheet = site.write_sheet(tmp_path / "reads.csv")
    validate(site.results, tmp_path / "clean", reads=sheet)
    header, *rows = sheet.read_text().splitlines()
    rows = [f"{index % 2},{row},{('no', 'yes')[index % 3 > 0]},{index % 4}" for index, row in enumerate(rows)]
    sheet.write_text("\n".join([f"Arterial hypertension,{header},Coronary calcium,Final BI-RADS", *rows]))
    summary = validate(site.results, tmp_path / "extended", reads=sheet).summary()
    assert "not used: 'Arterial hypertension', 'Coronary calcium', 'Final BI-RADS'" in summary
    for table in (tmp_path / "clean").glob("*.csv"):
        assert (tmp_path / "extended" / table.name).read_bytes() == table.read_bytes()


def test_competing_id_column_must_be_declared(site, tmp_path):
    rows = [f"{49 - int(patient)},{patient},{grade}" for patient, grade in site.grades.items()]
    (tmp_path / "reads.csv").write_text("\n".join(["Participant ID,Hospital number,BAC", *rows]))
    with pytest.raises(MammosegError, match="--id-column"):
        validate(site.results, tmp_path / "validation", reads=tmp_path / "reads.csv")
    validation = validate(
        site.results, tmp_path / "validation", reads=tmp_path / "reads.csv", id_column="Hospital number"
    )
    assert_metrics_equal(validation.metrics, compute_expected_metrics(site.results, site.grades)[0])


def test_corrected_areas_get_icc_and_limits_of_agreement(site, tmp_path):
    results, studies = site.copy_results(tmp_path)
    positives = [study for study in studies if study.bac.am][:8]
    masks = [make_disc_mask(120, 50, 6 + 2 * index) for index in range(8)]
    for study, mask in zip(positives, masks, strict=True):
        save_mask(ReadStore(results), study.records[0], "bac", "Earlier", make_disc_mask(120, 50, 3))
        save_mask(ReadStore(results), study.records[0], "bac", "Later", mask)
    validation = validate(results, tmp_path / "validation", reads=site.write_sheet(tmp_path / "reads.csv"))
    model_areas = np.array([study.bac.area_mm2 for study in positives])
    reader_areas = np.sum(masks, axis=(1, 2)) * 0.2**2
    bias, deviation = np.mean(model_areas - reader_areas), np.std(model_areas - reader_areas, ddof=1)
    expected = {
        "area_images": 8,
        "area_icc": compute_icc(model_areas, reader_areas),
        "area_bias_mm2": bias,
        "area_lower_limit_mm2": bias - 1.96 * deviation,
        "area_upper_limit_mm2": bias + 1.96 * deviation,
    }
    assert_metrics_equal(validation.metrics, expected)
    assert len(read_csv_rows(tmp_path / "validation/areas.csv")) == 8
    assert (tmp_path / "validation/bland_altman.svg").exists()


def test_every_row_gets_a_status(analyze, tmp_path):
    def write_image(name, patient, *spots, date="20240131", side="L", **attributes):
        ids = {"PatientID": patient, "StudyDate": date, "StudyInstanceUID": f"1.2.{date}.{sum(patient.encode())}"}
        make_dicom(make_breast_phantom(*spots), tmp_path / f"in/{name}.dcm", ImageLaterality=side, **ids | attributes)

    spot = (120, 50, 10)
    write_image("twice/old", "twice", date="20200101", AccessionNumber="0077")
    write_image("twice/new", "twice", spot)
    write_image("sides/left", "<b>", spot)
    write_image("sides/right", "<b>", side="R")
    write_image("north", "9", IssuerOfPatientID="North")
    write_image("south", "9", spot, IssuerOfPatientID="South", StudyInstanceUID="1.9")
    write_image("gap/left", "gap")
    write_image("gap/right", "gap", side="R", PixelSpacing=None)
    write_image("coarse", "coarse", spot, PixelSpacing=[0.3, 0.3])
    analyze(tmp_path / "in", task="bac")
    expected = {
        "twice,,,,,,yes": ("ambiguous", ""),
        "TWICE,,31.01.2024,,,,yes": ("compared", "1"),
        "twice,,2024-01-31,,,,Y": ("repeated", "1"),
        "twice,,2024-01-31,L,,,Y": ("superseded", "1"),
        "twice,,2022-01-31,,,,yes": ("unmatched", ""),
        ",77,2027-01-01,,,,no": ("compared", "0"),
        "gap,77,,,,,no": ("unmatched", ""),
        "<b>,,,R,,,yes": ("compared", "0"),
        "<b>,,,L,,,yes": ("contradicted", "1"),
        "<b>,,,L,,,no": ("contradicted", "1"),
        ",,,,SIDES\\left,,yes": ("compared", "1"),
        ",,,,left.dcm,,yes": ("ambiguous", ""),
        "gap,,,,left.dcm,,no": ("compared", "0"),
        "gap,,,,,,yes": ("not_measured", ""),
        "9,,,,,,no": ("ambiguous", ""),
        "9,,,,,south,?": ("unsure", "1"),
        "9,,,R,,north,no": ("unmatched", ""),
        "coarse,,,,,,no": ("compared", "1"),
        "nobody,,,,,,no": ("unmatched", ""),
        "later,,,,,,": ("blank", ""),
    }
    (tmp_path / "reads.csv").write_text("\n".join(["MRN,Accession,Date,Side,File,Issuer,BAC", *expected]))
    validation = validate(tmp_path / "out", tmp_path / "validation", reads=tmp_path / "reads.csv")
    statuses = [(row["outcome"], row["model_present"]) for row in read_csv_rows(tmp_path / "validation/reads.csv")]
    assert dict(zip(expected, statuses, strict=True)) == expected
    specificities = {"": 2 / 3, "_without_indeterminate": 1, "_indeterminate_as_absent": 1}
    assert_metrics_equal(validation.metrics, specificities, prefix="specificity")
    assert np.isnan(validation.metrics["grade_kappa"].value)

    page = (tmp_path / "validation/validation.html").read_text(encoding="utf-8")
    (missed,) = (read for read in validation.reads if read.disagreement == "missed")
    assert f'href="../out/report.html#{missed.subject.study_key}">&lt;b&gt; · 2024-01-31 · R<' in page
    assert (tmp_path / "out" / missed.details.overlay).is_file()
    assert "<b>" not in page


def test_disagreement_displays_the_view_behind_the_value(analyze, tmp_path):
    views = {
        "counted": ((120, 50, 10), {"ViewPosition": "CC"}),
        "smaller": ((120, 50, 6), {"ViewPosition": "MLO"}),
        "magnified": ((120, 50, 20), {"ViewPosition": "MLO", "EstimatedRadiographicMagnificationFactor": 1.8}),
    }
    for name, (spot, attributes) in views.items():
        make_dicom(make_breast_phantom(spot), tmp_path / f"in/{name}.dcm", **attributes)
    records = {record.path.stem: record for record in analyze(tmp_path / "in", task="bac")}
    assert records["magnified"].header.special_view
    (tmp_path / "reads.csv").write_text("MRN,BAC\nP1,no")
    validate(tmp_path / "out", tmp_path / "validation", reads=tmp_path / "reads.csv")
    page = (tmp_path / "validation/validation.html").read_text(encoding="utf-8")
    assert [name for name, record in records.items() if record.previews.overlay in page] == ["counted"]


def test_masses_are_ranked_by_confidence_and_stratified_by_density(site, tmp_path):
    rows = (f"{patient},{'yes' if grade else 'no'}" for patient, grade in site.grades.items())
    (tmp_path / "reads.csv").write_text("\n".join(["Patient ID,Mass", *rows]))
    validation = validate(site.results, tmp_path / "validation", reads=tmp_path / "reads.csv")
    assert validation.task == "mass"
    assert_metrics_equal(validation.metrics, {"specificity": 0.5, "auc": 1})
    assert "grade_kappa" not in validation.metrics

    positives = [row for row in read_csv_rows(site.results / "studies.csv") if site.grades[row["patient"]]]
    categories = {row["density_category"] for row in positives}
    assert len(categories) > 1
    for category in categories:
        detected = [int(row["mass_count"]) > 0 for row in positives if row["density_category"] == category]
        sensitivity = validation.subgroups["density", category]["sensitivity"]
        assert (sensitivity.numerator, sensitivity.denominator) == (sum(detected), len(detected))
    assert "by predicted density" in validation.summary()


def test_several_results_directories_get_a_site_column(site, analyze, tmp_path):
    # The second site reuses a patient id for a patient without a finding.
    make_dicom(make_breast_phantom(seed=99), tmp_path / "in/a.dcm", PatientID="00003", StudyInstanceUID="1.3")
    analyze(tmp_path / "in", task="bac", report=False)
    north = shutil.copytree(site.results, tmp_path / "north")
    rows = [f"north,{patient},{grade}" for patient, grade in site.grades.items()]
    (tmp_path / "reads.csv").write_text("\n".join(["Site,MRN,BAC", *rows, "SOUTH,00003,1"]))
    validation = validate(
        [north, tmp_path / "out"], tmp_path / "validation", reads=tmp_path / "reads.csv", site=["North", "South"]
    )
    assert_metrics_equal(validation.metrics, {"women": 49, "sensitivity": 24 / 25})
    assert_metrics_equal(validation.subgroups["site", "North"], compute_expected_metrics(north, site.grades)[0])
    assert validation.subgroups["site", "South"]["sensitivity"].value == 0
    assert [row["site"] for row in read_csv_rows(tmp_path / "validation/reads.csv")] == ["North"] * 48 + ["South"]


def test_nothing_is_written_without_usable_reads(site, tmp_path):
    with pytest.raises(MammosegError, match="has no reads"):
        validate(site.results, tmp_path / "validation")
    with pytest.raises(MammosegError, match="1: patient: no such id"):
        validate(site.results, tmp_path / "validation", reads=site.write_sheet(tmp_path / "reads.csv", {"x": 1}))
    assert not (tmp_path / "validation").exists()
