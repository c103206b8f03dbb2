"""A patient's annual change, between the two most distant exams in which a breast can be compared with itself."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date

from mammoseg.studies.change_reason import ChangeReason
from mammoseg.studies.interval_change import add_interval_changes
from mammoseg.studies.study import Study
from mammoseg.tasks.columns import RowFields
from mammoseg.tasks.registry import TASKS, AnyTask
from mammoseg.tasks.views import IntervalChange, format_view_name

MIN_INTERVAL_DAYS = 180  # over a shorter interval, as at a recall, dividing by the time only magnifies noise
INTERVAL_TOO_SHORT = f"the comparable exams are less than {MIN_INTERVAL_DAYS} days apart"
_DAYS_PER_YEAR = 365.25


@dataclass(frozen=True)
class AnnualChange:
    """The change of one task's value from an earlier study to `last_study`."""

    last_study: Study
    change: IntervalChange
    years: float

    @property
    def rate(self) -> float:
        """The change per year."""
        return round(self.change.amount / self.years, 4)

    def to_row(self, task: AnyTask) -> RowFields:
        """Return the annual change's fields, and those that `task` gives any interval change."""
        summary = self.last_study.summaries[task.name]
        fields_without_change = task.get_study_row(summary, None)
        row = {
            name: value
            for name, value in task.get_study_row(summary, self.change).items()
            if value != fields_without_change.get(name)
        }
        return row | {
            get_rate_column(task): self.rate,
            f"{task.name}_change_years": round(self.years, 2),
            f"{task.name}_change_from": self.change.previous_date,
            f"{task.name}_change_to": self.last_study.date,
        }


def get_rate_column(task: AnyTask) -> str:
    """Return the name of the column with the annual change of `task`."""
    return f"{task.name}_change_{task.change_unit}_per_year"


def add_reviewed_changes(studies: Sequence[Study]) -> list[Study]:
    """Like `add_interval_changes`, for studies in which readers' masks replace some of the model's.

    If a reader corrected the view with the finding at only one of two visits, another view may still be comparable.
    Its change would wrongly suggest that the finding is stable, so it is dropped.

    Args:
        studies: One patient's studies.
    """
    studies_by_key = {study.key: study for study in studies}
    compared_studies = []
    for study in add_interval_changes(studies):
        changes, reasons = dict(study.changes), dict(study.blank_change_reasons)
        for name, change in study.changes.items():
            if _is_largest_view_omitted(TASKS[name], change, [studies_by_key[change.previous_key], study]):
                del changes[name]
                reasons[name] = ChangeReason.DIFFERENT_MASK_SOURCE
        compared_studies.append(replace(study, changes=changes, blank_change_reasons=reasons))
    return compared_studies


def compute_annual_change(task: AnyTask, studies: Sequence[Study]) -> AnnualChange | None:
    """Compare the earliest comparable study with the latest one that is comparable with it.

    Args:
        task: The task whose value is compared.
        studies: One patient's studies, with their interval changes.
    """
    baseline_keys = {study.changes[task.name].previous_key for study in studies if task.name in study.changes}
    if not baseline_keys:
        return None
    ordered_studies = sorted(studies, key=lambda study: (study.date, study.key))
    first_study = next(study for study in ordered_studies if study.key in baseline_keys)
    for last_study in reversed(ordered_studies):
        interval_days = (date.fromisoformat(last_study.date) - date.fromisoformat(first_study.date)).days
        if interval_days < MIN_INTERVAL_DAYS:
            break
        _, compared_study = add_reviewed_changes([first_study, last_study])
        if change := compared_study.changes.get(task.name):
            return AnnualChange(last_study, change, interval_days / _DAYS_PER_YEAR)
    return None


def get_blank_change_reason(task: AnyTask, studies: Sequence[Study]) -> str:
    """Return why `compute_annual_change` gave no result.

    Args:
        task: The task whose value is compared.
        studies: One patient's studies, with their interval changes.
    """
    if any(task.name in study.changes for study in studies):
        return INTERVAL_TOO_SHORT
    return max(studies, key=lambda study: (study.date, study.key)).get_blank_change_reason(task.name)


def _is_largest_view_omitted(task: AnyTask, change: IntervalChange, studies: Sequence[Study]) -> bool:
    """Return whether a view with a reader's mask has, at either visit, a larger value than the compared view."""
    tracked_views = [
        tracked_view
        for study in studies
        for breast in study.breasts[task.name]
        for tracked_view in task.get_tracked_views(breast)
    ]
    corrected_view_names = {format_view_name(view.header) for view, _ in tracked_views if not view.result.model}
    compared_value = max(change.before, change.now)
    return any(
        value > compared_value and format_view_name(view.header) in corrected_view_names
        for view, value in tracked_views
    )
