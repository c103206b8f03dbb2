"""Change between a patient's studies.

A breast is compared with itself, on the same view, kind of image, source of the mask and model.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from mammoseg.images.placeholders import is_placeholder_id
from mammoseg.results.record import Status
from mammoseg.studies.change_reason import ChangeReason
from mammoseg.studies.dates import is_plausible_date
from mammoseg.studies.study import Study
from mammoseg.tasks.registry import TASKS, AnyTask
from mammoseg.tasks.views import IntervalChange


class _ComparisonKey(NamedTuple):
    """Two measurements can be compared only if their keys are equal."""

    laterality: str
    view: str
    image_kind: str
    is_reader_mask: bool
    model: str


class _Baseline(NamedTuple):
    study: Study
    value: float


# By the index of the first field in which the most similar earlier key differs.
_MISMATCH_REASONS = (
    ChangeReason.DIFFERENT_VIEW,
    ChangeReason.DIFFERENT_VIEW,
    ChangeReason.DIFFERENT_IMAGE_KIND,
    ChangeReason.DIFFERENT_MASK_SOURCE,
    ChangeReason.DIFFERENT_MODEL,
)


def add_interval_changes(studies: Sequence[Study]) -> list[Study]:
    """Return the studies, each with its change since the latest comparable study, or the reason why it has none.

    Args:
        studies: The studies of one patient, in any order, which is preserved.
    """
    changes: dict[str, dict[str, IntervalChange]] = defaultdict(dict)
    reasons: dict[str, dict[str, ChangeReason]] = defaultdict(dict)
    for task in TASKS.values():
        if not task.change_unit:
            continue
        for study_key, outcome in _compare_studies(task, studies).items():
            if isinstance(outcome, ChangeReason):
                reasons[study_key][task.name] = outcome
            else:
                changes[study_key][task.name] = outcome
    return [replace(study, changes=changes[study.key], blank_change_reasons=reasons[study.key]) for study in studies]


def _compare_studies(task: AnyTask, studies: Sequence[Study]) -> dict[str, IntervalChange | ChangeReason]:
    """Return the outcome for each study on which `task` was requested, by study key."""
    studies_by_date = defaultdict(list)
    for study in sorted(studies, key=lambda study: study.key):
        studies_by_date[study.date].append(study)
    first_date = min(filter(is_plausible_date, studies_by_date), default="")

    outcomes: dict[str, IntervalChange | ChangeReason] = {}
    baselines: dict[_ComparisonKey, _Baseline] = {}
    for study_date in sorted(studies_by_date):
        new_baselines: dict[_ComparisonKey, _Baseline] = {}
        for study in studies_by_date[study_date]:
            if task.name not in study.breasts:
                continue
            if reason := _find_exclusion_reason(task, study):
                outcomes[study.key] = reason
                continue
            values = _get_tracked_values(task, study)
            if not values:
                outcomes[study.key] = ChangeReason.UNKNOWN_VIEW
            elif study_date == first_date:
                outcomes[study.key] = ChangeReason.NO_EARLIER_STUDY
            else:
                outcomes[study.key] = _find_change(values, baselines) or _explain_mismatch(values, baselines)
            for key, value in values.items():
                if key not in new_baselines or value > new_baselines[key].value:
                    new_baselines[key] = _Baseline(study, value)
        baselines |= new_baselines
    return outcomes


def _find_exclusion_reason(task: AnyTask, study: Study) -> ChangeReason | None:
    if is_placeholder_id(study.patient):
        return ChangeReason.NO_PATIENT_ID
    if not is_plausible_date(study.date):
        return ChangeReason.NO_DATE
    if any(record.status == Status.OK and task.name in record.results for record in study.missing_views[task.name]):
        return ChangeReason.PARTIAL_VIEW
    return None if study.complete else ChangeReason.INCOMPLETE


def _get_tracked_values(task: AnyTask, study: Study) -> dict[_ComparisonKey, float]:
    """Return the study's measurements by key. Of repeated exposures, the largest value is used."""
    values: dict[_ComparisonKey, float] = {}
    for breast in study.breasts[task.name]:
        for view, value in task.get_tracked_views(breast):
            header, model = view.header, view.result.model
            if breast.side and header.view and not header.partial_view:
                key = _ComparisonKey(breast.side, header.view, header.kind or "digital", not model, model)
                values[key] = max(value, values.get(key, value))
    return values


def _find_change(
    values: dict[_ComparisonKey, float], baselines: dict[_ComparisonKey, _Baseline]
) -> IntervalChange | None:
    """Return the change on the view with the largest value at either visit, so that neither direction is favoured."""
    changes = []
    for key, value in values.items():
        if key in baselines:
            earlier, earlier_value = baselines[key]
            view_name = f"{key.laterality} {key.view}"
            changes.append(IntervalChange(view_name, earlier_value, value, earlier.key, earlier.study, earlier.date))
    return max(changes, key=lambda change: (max(change.before, change.now), change.previous_date), default=None)


def _explain_mismatch(values: dict[_ComparisonKey, float], baselines: dict[_ComparisonKey, _Baseline]) -> ChangeReason:
    if not baselines:
        return ChangeReason.EARLIER_NOT_MEASURED
    first_differences = [
        next(index for index, field in enumerate(key) if field != earlier_key[index])
        for key in values
        for earlier_key in baselines
    ]
    return _MISMATCH_REASONS[max(first_differences)]
