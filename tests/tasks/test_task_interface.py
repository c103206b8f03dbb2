"""What every task must declare, and that a new task needs only its own object."""

import highdicom as hd
import pytest
from phantoms import make_breast_phantom, make_brightness_model, make_dicom, read_csv_rows

from mammoseg.outputs.table_columns import get_finding_columns, get_image_columns, get_study_columns
from mammoseg.tasks import TASK_NAMES
from mammoseg.tasks.base import Task, TaskResult
from mammoseg.tasks.columns import Column, ReportColumn
from mammoseg.tasks.findings import Code, Finding
from mammoseg.tasks.grade_scale import GradeScale
from mammoseg.tasks.registry import TASKS

COLUMNS_OF_RELEASE_0_4 = {
    "images.csv": """
        image status message warnings patient study study_date sop_instance_uid laterality view special_view width
        height pixel_spacing_mm spacing_source breast_area_mm2 mass_model mass_mask mass_count mass_area_px
        mass_area_mm2 bac_model bac_mask bac_area_mm2 bac_grade bac_breast_percent bac_length_mm bac_pm bac_am bac_sim
        bac_tamx bac_tsimx bac_vessels bac_longest_mm bac_density_mm2 bac_bands overlay dicom_seg issuer accession age
        manufacturer device kind implant mass_probabilities bac_probabilities
    """,
    "studies.csv": """
        patient study study_date images views mass_count mass_lesions mass_lesions_both_views bac_area_mm2 bac_grade
        bac_length_mm bac_view bac_image previous_study previous_study_date bac_change_mm2 bac_model bac_caveat
        bac_left_mm2 bac_right_mm2 bac_change_view bac_vessels bac_longest_mm bac_density_mm2 bac_least_change_mm2
        bac_change_within_noise complete warnings issuer
    """,
    "masses.csv": """
        image patient study laterality view mass x y left top width height area_px diameter_px area_mm2 diameter_mm
        confidence lesion paired_image paired_mass
    """,
}


@pytest.fixture
def two_studies(tmp_path):
    for year, radius in ((2020, 11), (2022, 20)):
        for view in ("CC", "MLO"):
            attributes = {"StudyInstanceUID": f"1.{year}", "StudyDate": f"{year}0101", "ViewPosition": view}
            make_dicom(make_breast_phantom((120, 50, radius)), tmp_path / f"in/{year}{view}.dcm", **attributes)
    return tmp_path / "in"


def is_valid_field(text, column):
    if column.data_type == "integer":
        return text.lstrip("-").isdecimal()
    if column.data_type == "float":
        return text.lstrip("-").replace(".", "", 1).isdecimal()
    if column.data_type == "boolean":
        return text in ("0", "1")
    return text in column.categories or not column.categories


def test_tables_keep_the_released_columns_and_match_their_descriptions(analyze, two_studies):
    directory = analyze(two_studies, report=False).out
    described = {
        "images.csv": get_image_columns(),
        "studies.csv": get_study_columns(),
        "masses.csv": get_finding_columns(TASKS["mass"]),
    }
    for table_name, columns in described.items():
        rows = read_csv_rows(directory / table_name)
        released = COLUMNS_OF_RELEASE_0_4[table_name].split()
        assert [name for name in rows[0] if name in released] == released
        assert len({column.name for column in columns}) == len(columns)
        for column in columns:
            assert column.description
            assert all(is_valid_field(row[column.name], column) for row in rows if row[column.name]), column.name


def test_command_line_lists_the_registered_tasks():
    assert tuple(TASKS) == TASK_NAMES


@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
def test_task_declarations_are_consistent(task):
    for column_names, report_columns in (
        (task.image_column_names, task.image_report_columns),
        (task.study_column_names, task.study_report_columns),
    ):
        assert {task.value_column, task.grade_column} - {""} <= set(column_names)
        assert {report_column.column for report_column in report_columns} <= set(column_names)
    assert bool(task.grade_column) == bool(task.grade_scale)
    assert task.is_positive({}) is None
    if scale := task.grade_scale:
        assert len(scale.criteria) == len(scale.labels)
        assert len(scale.validate_thresholds(scale.thresholds)) == len(scale.bounded_labels)
        assert not task.is_positive({task.grade_column: scale.labels[0]})
        assert task.is_positive({task.grade_column: scale.labels[-1]})


class BrightAreaResult(TaskResult):
    percent: float


class BrightAreaTask(Task):
    """A task that is not part of the package. Its scale shares the label `mild` with that of BAC."""

    name = "bright"
    label = title = "Bright area"
    result_type = BrightAreaResult
    code = Code("bright", "99TEST", "Bright area")
    grade_scale = GradeScale("bright area", ("mild", "strong"), (5.0,), ("Up to 5%.", "More."))
    value_column = "bright_percent"
    grade_column = "bright_grade"
    image_columns = study_columns = (
        Column("bright_percent", "Bright fraction of the breast", "float", "%"),
        Column("bright_grade", "Its grade", "category", categories=grade_scale.labels),
    )
    image_report_columns = study_report_columns = (
        ReportColumn("bright_percent", "Bright percentage"),
        ReportColumn("bright_grade", "Bright grade", categories=grade_scale.labels),
    )

    def measure(self, inputs, options):
        return BrightAreaResult(percent=100 * inputs.mask.sum() / inputs.breast.area_px)

    def summarize(self, breasts):
        results = [view.result for breast in breasts for view in breast.views]
        return max(results, key=lambda result: result.percent)

    def get_image_row(self, result):
        return {"bright_percent": result.percent, "bright_grade": self.grade_scale.classify(result.percent)}

    def get_study_row(self, summary, change):
        return self.get_image_row(summary)

    def get_study_finding(self, summary):
        grade = self.get_grade_code(self.grade_scale.classify(summary.percent))
        return Finding(self.title, category=(self.code, grade))


@pytest.mark.slow
def test_new_task_reaches_the_tables_the_report_and_dicom(analyze, density_model, tmp_path, monkeypatch):
    make_dicom(make_breast_phantom((120, 50, 40)), tmp_path / "in/a.dcm", ViewPosition="CC")
    make_dicom(make_breast_phantom((120, 50, 5)), tmp_path / "in/b.dcm", ImageLaterality="R")
    with monkeypatch.context() as patch:
        patch.setitem(TASKS, "bright", BrightAreaTask())
        models = {"bright": make_brightness_model(tmp_path / "model", "bright"), "density": density_model}
        directory = analyze(tmp_path / "in", models=models, dicom=True).out

    assert [row["bright_grade"] for row in read_csv_rows(directory / "images.csv")] == ["strong", "mild"]
    assert read_csv_rows(directory / "studies.csv")[0]["bright_grade"] == "strong"
    page = (directory / "report.html").read_text(encoding="utf-8")
    assert all(text in page for text in ("Bright grade", "A stand-in bright model.", "Density category"))
    report = hd.sr.srread(next(directory.glob("dicom/*/report-*"))).to_json()
    assert all(text in report for text in ("bright-strong", "Breast composition", "Distance from nipple", "Middle"))

    # A version that does not have the task preserves its results.
    assert analyze(tmp_path / "in", bac_bands=(1, 2)).images[0].results["bright"].percent > 5
