"""The aggregates behind cohort.html and methods.md, accumulated one patient at a time."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import date

from mammoseg.cohorts.clinical import MatchStatus
from mammoseg.cohorts.exams import MODEL, Exam, FindingStatus
from mammoseg.cohorts.outliers import OutlierDetector
from mammoseg.cohorts.participant_flow import ParticipantFlow
from mammoseg.cohorts.patients import Patient
from mammoseg.cohorts.prevalence import PrevalenceTable, get_stratum_levels
from mammoseg.cohorts.selection import CohortSelection
from mammoseg.inference.model_card import ModelCard
from mammoseg.tasks.registry import TASKS, AnyTask


class TaskSummary:
    """One task's aggregates. Every count is of index exams, and so of included patients.

    Args:
        task: The task.
    """

    def __init__(self, task: AnyTask) -> None:
        self.task = task
        self.prevalence = PrevalenceTable(task)
        self.outliers = OutlierDetector(task)
        self.model_counts: Counter[str] = Counter()
        self.method_counts: Counter[str] = Counter()  # by the task's sentence on its settings
        self.source_counts: Counter[str] = Counter()
        self.reader_mask_count = 0
        self.reader_grade_count = 0
        self.annual_change_count = 0
        self.references: dict[str, None] = {}  # an ordered set
        self.caveats_by_model: dict[str, str] = {}
        self.cards_by_model: dict[str, ModelCard] = {}  # where a results directory stored one

    @property
    def is_measured(self) -> bool:
        status_counts = self.prevalence.overall.status_counts
        return status_counts.total() > status_counts[FindingStatus.NOT_MEASURED]

    @property
    def unreviewed_count(self) -> int:
        return self.source_counts[MODEL]

    def add_patient(self, patient: Patient, exam: Exam, levels: dict[str, str]) -> None:
        """Count an included patient.

        Args:
            patient: The patient.
            exam: The patient's index exam.
            levels: The patient's level of each stratification factor.
        """
        task = self.task
        self.prevalence.add_exam(exam, levels)
        if not task.is_covariate:
            self.outliers.add_patient(patient, exam)
        self.source_counts[exam.get_source(task)] += 1
        self.reader_mask_count += exam.has_reader_mask(task)
        self.reader_grade_count += bool(exam.get_reader_grade(task))
        self.annual_change_count += task.name in patient.annual_changes
        results = [view.result for breast in exam.automatic.breasts.get(task.name, ()) for view in breast.views]
        self.model_counts.update({result.model for result in results})
        results_by_method = {task.describe_method(result): result for result in results}
        for method, result in results_by_method.items():
            if method not in self.method_counts:
                self.references |= dict.fromkeys(task.get_references(result))
            if method:
                self.method_counts[method] += 1
        self.caveats_by_model |= {result.model: result.caveat for result in results}


@dataclass
class CohortSummary:
    """The aggregates of a cohort. Except in `flow`, every count is of included patients."""

    selection: CohortSelection
    has_site_column: bool
    flow: ParticipantFlow = field(default_factory=ParticipantFlow)
    tasks: dict[str, TaskSummary] = field(
        default_factory=lambda: {name: TaskSummary(task) for name, task in TASKS.items()}
    )
    index_rule_counts: Counter[str] = field(default_factory=Counter)
    age_counts: Counter[int] = field(default_factory=Counter)
    sex_counts: Counter[str] = field(default_factory=Counter)
    site_counts: Counter[str] = field(default_factory=Counter)
    exam_date_counts: Counter[date] = field(default_factory=Counter)
    joined_count: int = 0
    after_clinical_date_count: int = 0
    unilateral_count: int = 0
    unmatched_row_count: int = 0  # of the clinical table
    notes: list[str] = field(default_factory=list)  # on how the inputs were interpreted

    @property
    def measured_tasks(self) -> list[TaskSummary]:
        return [summary for summary in self.tasks.values() if summary.is_measured]

    @property
    def measured_findings(self) -> list[TaskSummary]:
        """The measured tasks that have a prevalence, the graded ones first."""
        findings = [summary for summary in self.measured_tasks if not summary.task.is_covariate]
        return sorted(findings, key=lambda summary: not summary.task.grade_column)

    def add_patient(self, patient: Patient) -> None:
        """Count `patient` if included. The participant flow is updated separately."""
        exam = patient.index_exam
        if exam is None:
            return
        self.index_rule_counts[patient.index_rule] += 1
        self.sex_counts[patient.sex] += 1
        self.site_counts[exam.site] += 1
        self.joined_count += patient.clinical is not None and patient.clinical.status == MatchStatus.JOINED
        self.after_clinical_date_count += (patient.days_after_clinical_date or 0) > 0
        self.unilateral_count += bool(exam.fields["unilateral"])
        if isinstance(age := exam.fields["age"], int):
            self.age_counts[age] += 1
        if exam.exam_date:
            self.exam_date_counts[exam.exam_date] += 1
        levels = get_stratum_levels(patient, exam, has_site_column=self.has_site_column)
        for task_summary in self.tasks.values():
            task_summary.add_patient(patient, exam, levels)

    def get_warnings(self) -> list[str]:
        """Return sentences on what weakens this cohort's results. They are part of the methods."""
        warnings = self.flow.get_warnings()
        for summary in self.tasks.values():
            if len(summary.model_counts) > 1 or len(summary.method_counts) > 1:
                warnings.append(f"{summary.task.title}: the exams were not all measured with one model and settings.")
        return warnings

    def get_advice(self) -> list[str]:
        """Return sentences on options that the user may have overlooked."""
        advice = []
        if self.sex_counts["M"]:
            advice.append(f"Male patients are included ({self.sex_counts['M']:,}); --exclude sex=M excludes them.")
        if self.after_clinical_date_count:
            advice.append(
                f"Index exams after the clinical date: {self.after_clinical_date_count:,}. If that is the date of an "
                "event, give --index-rule before."
            )
        for criterion in self.selection.exclusion_criteria:
            advice.append(f"Excluded because {criterion.reason}: {self.flow.patients[criterion.reason]:,}.")
        return advice
