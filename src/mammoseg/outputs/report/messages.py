"""The pages' messages about a study: its warnings and, separately, the reasons why it is incomplete."""

from collections import defaultdict
from collections.abc import Iterable

from mammoseg.results.record import Status
from mammoseg.studies.completeness import describe_missing_view, get_image_label, get_missing_reason
from mammoseg.studies.study import Study
from mammoseg.tasks.registry import TASKS


def get_study_warnings(study: Study) -> list[str]:
    """Return the warnings about a study and its images.

    Args:
        study: The study.
    """
    return [*study.study_warnings, *group_by_message((each.label, each.text) for each in study.image_warnings)]


def get_incomplete_reasons(study: Study) -> list[str]:
    """Return why a study is incomplete, with the views that failed or were skipped first.

    Args:
        study: The study. A complete one has no reasons.
    """
    if study.complete:
        return []
    unanalyzed, unmeasured = [], []
    for task_name, records in study.missing_views.items():
        task = TASKS[task_name]
        unanalyzed += [describe_missing_view(record, task) for record in records if record.status != Status.OK]
        messages = group_by_message(
            (get_image_label(record), get_missing_reason(record, task))
            for record in records
            if record.status == Status.OK
        )
        unmeasured += [f"{task.label} not measured on {message}" for message in messages]
    # A study that lacks no view is incomplete because nothing in it counts, which its first warning says.
    return list(dict.fromkeys([*unanalyzed, *unmeasured])) or list(study.warnings[:1])


def get_unmeasured_reasons(study: Study, task_name: str) -> list[str]:
    """Return why a task has no value for a study, or a value that leaves a view out.

    Args:
        study: The study.
        task_name: The task's name.
    """
    if task_name not in study.breasts:
        return ["this task was not run"]
    task, missing_views = TASKS[task_name], study.missing_views[task_name]
    if not (missing_views or any(task.is_view_counted(record.header, []) for record in study.records)):
        return ["the study has no standard view" if study.records else "no image was analysed"]
    messages = []
    for record in missing_views:
        if record.status == Status.OK:
            message = get_missing_reason(record, task)
        else:
            message = "it failed" if record.status == Status.ERROR else "it was skipped"
        messages.append((get_image_label(record), message))
    return group_by_message(messages)


def group_by_message(messages: Iterable[tuple[str, str]]) -> list[str]:
    """Return each distinct message once, preceded by the labels of the images that it is about.

    Args:
        messages: Pairs of an image label and a message.
    """
    labels_by_message = defaultdict(list)
    for label, message in messages:
        labels_by_message[message].append(label)
    return [f"{', '.join(labels)}: {message}" for message, labels in labels_by_message.items()]
