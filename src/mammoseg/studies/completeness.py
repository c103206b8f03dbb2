"""The views of a study that would count for a task and were not measured. Unknown is never reported as `none`."""

from collections.abc import Sequence
from pathlib import Path

from mammoseg.results.record import Record, Status
from mammoseg.tasks.registry import AnyTask
from mammoseg.tasks.views import BreastViews, MeasuredView, format_view_name


def find_missing_views(records: Sequence[Record], tasks: Sequence[AnyTask]) -> dict[str, list[Record]]:
    """Return, by task name, the records whose view is missing. One that failed is missing for every task.

    A partial view counts as missing if its breast has no full view, since the rest of the breast was not measured.

    Args:
        records: All the records of one study.
        tasks: The tasks that were requested.
    """
    analysed = [record for record in records if record.status == Status.OK]
    unanalysed = [
        record
        for record in records
        if record.status != Status.OK
        and _is_uncovered_view(record, analysed)
        and any(_would_count(task, record, analysed) for task in tasks)
    ]
    missing_views = {}
    for task in tasks:
        counted = [record for record in analysed if _would_count(task, record, analysed)]
        fully_imaged_sides = {record.header.laterality for record in counted if not record.header.partial_view}
        missing_views[task.name] = unanalysed + [
            record
            for record in counted
            if task.name not in record.results or record.header.laterality not in fully_imaged_sides
        ]
    return missing_views


def group_views_by_breast(task: AnyTask, records: Sequence[Record], missing: Sequence[Record]) -> list[BreastViews]:
    """Return the study's breasts. A missing view of unknown laterality makes both incomplete.

    Args:
        task: The task whose results are grouped.
        records: All the records of one study.
        missing: The task's part of `find_missing_views`.
    """
    measured = [record for record in records if task.name in record.results]
    measured_sides = {record.header.laterality for record in measured}
    missing_sides = {record.header.laterality for record in missing}
    breasts = []
    for side in sorted(measured_sides | missing_sides):
        views = tuple(
            MeasuredView(record.image, record.header, record.results[task.name])
            for record in measured
            if record.header.laterality == side
        )
        breasts.append(BreastViews(side=side, views=views, complete=missing_sides.isdisjoint({side, ""})))
    return breasts


def get_missing_reason(record: Record, task: AnyTask) -> str:
    """Return why a view is missing, without naming it.

    Args:
        record: A record from `find_missing_views`.
        task: The task that it is missing for.
    """
    if record.status != Status.OK:
        return record.message.removeprefix(f"{record.image}: ")
    if task.name in record.results:
        return "a partial view, and the breast has no full view"
    return record.unmeasured.get(task.name, "that task was not run")


def describe_missing_view(record: Record, task: AnyTask) -> str:
    """Return a sentence that names a missing view and the reason.

    Args:
        record: A record from `find_missing_views`.
        task: The task that it is missing for.
    """
    label, reason = get_image_label(record), get_missing_reason(record, task)
    if record.status == Status.ERROR:
        return f"{label} failed: {reason}"
    if record.status == Status.SKIPPED:
        return f"{label} was skipped: {reason}"
    if task.name in record.results:
        return f"{label} is {reason}"
    return f"{task.label} not measured on {label}: {reason}"


def get_image_label(record: Record) -> str:
    """Return the view's name, such as "L MLO", or else the file's name.

    Args:
        record: Any record.
    """
    return format_view_name(record.header) or Path(record.image).name


def _would_count(task: AnyTask, record: Record, analysed: Sequence[Record]) -> bool:
    side = record.header.laterality
    same_breast_headers = [
        other.header for other in analysed if side and other.header.laterality == side and task.name in other.results
    ]
    return task.is_view_counted(record.header, same_breast_headers)


def _is_uncovered_view(record: Record, analysed: Sequence[Record]) -> bool:
    """Return whether a failed or skipped file is a view of a breast that no analysed image covers."""
    header = record.header
    if not record.is_breast_view:
        return False
    if record.status == Status.ERROR:
        analysed_uids = {other.header.sop_instance_uid for other in analysed} - {""}
        return header.sop_instance_uid not in analysed_uids
    if not format_view_name(header):
        return not analysed
    # A raw image or a tomosynthesis volume usually comes with a processed 2D image of the same view.
    return not any(
        header.laterality in ("", other.header.laterality)
        and header.view in ("", other.header.view)
        and not other.header.special_view
        for other in analysed
    )
