"""Looking up the model's prediction for the subject of each read."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from mammoseg.cohorts.sites import ResultSet
from mammoseg.images.manufacturers import OTHER_MANUFACTURER, normalize_manufacturer
from mammoseg.inference.model_card import DIGEST_LENGTH, ModelCard
from mammoseg.results.record import Record
from mammoseg.studies.completeness import get_image_label
from mammoseg.studies.repository import StudyRepository
from mammoseg.studies.study import Study
from mammoseg.tasks.grade_scale import INDETERMINATE
from mammoseg.tasks.registry import TASKS, AnyTask
from mammoseg.tasks.views import BreastViews, MeasuredView
from mammoseg.validation.reads.labels import ABSENT, PRESENT, Label
from mammoseg.validation.reads.read import Read, ReadStatus, Subject, SubjectDetails, SubjectPrediction


def add_predictions(reads: Sequence[Read], task: AnyTask, result_set: ResultSet) -> dict[str, ModelCard]:
    """Set each read's prediction and details. A read that gets no prediction is no longer `COMPARED`.

    Args:
        reads: The reads to update.
        task: The task that was read.
        result_set: The results.

    Returns:
        The cards of the task's models, by model id.
    """
    model_ids = [model_id for name, model_id in result_set.store.get_model_ids() if name == task.name]
    cards = {model_id: card for model_id in model_ids if (card := result_set.get_card(task.name, model_id))}
    training_digests = {model_id: set(card.trained_on.split()) for model_id, card in cards.items()}
    for study, study_reads, patient_studies in group_reads_by_study(result_set.repository, reads):
        patient_digests = collect_content_digests(patient_studies)
        trained_models = {model_id for model_id, digests in training_digests.items() if digests & patient_digests}
        for read in study_reads:
            subject = read.subject or Subject.from_study(study)
            details = _describe_subject(study, subject, task, result_set)
            read.details = replace(details, in_training_set=not trained_models.isdisjoint(details.model_ids))
            read.prediction = summarize_prediction(task, select_breasts(study, subject, task))
            if read.status != ReadStatus.COMPARED or read.prediction:
                continue
            if select_records(study, subject):
                read.status = ReadStatus.NOT_MEASURED
                read.reason = next(iter(study.warnings), f"{task.label} was not measured on it")
            else:
                read.status = ReadStatus.UNMATCHED
                read.reason = "the study has no image that is known to have this laterality or view"
    return cards


def group_reads_by_study(
    repository: StudyRepository, reads: Iterable[Read]
) -> Iterator[tuple[Study, list[Read], list[Study]]]:
    """Yield each study that was read, with its reads and with all the studies of its patient.

    Args:
        repository: The studies. One patient's are in memory at a time.
        reads: The reads. Those without a subject are skipped.
    """
    reads_by_group: dict[str, dict[str, list[Read]]] = defaultdict(lambda: defaultdict(list))
    for read in reads:
        if read.subject:
            reads_by_group[read.subject.group_key][read.subject.study_key].append(read)
    for group_key, reads_by_study in reads_by_group.items():
        studies_by_patient = defaultdict(list)
        for study in repository.get_group_studies(group_key):
            studies_by_patient[study.patient_key].append(study)
        for patient_studies in studies_by_patient.values():
            for study in patient_studies:
                if study.key in reads_by_study:
                    yield study, reads_by_study[study.key], patient_studies


def collect_content_digests(studies: Iterable[Study]) -> set[str]:
    """Return the digests by which a card's `trained_on` lists the images of `studies`."""
    return {record.source.content_hash[:DIGEST_LENGTH] for study in studies for record in study.records} - {""}


def select_records(study: Study, subject: Subject) -> list[Record]:
    """Select the records of `study` that belong to `subject`, including those that failed."""
    return [
        record
        for record in study.all_records
        if subject.record_name in ("", record.name)
        and subject.laterality in ("", record.header.laterality)
        and subject.view in ("", record.header.view)
    ]


def select_breasts(study: Study, subject: Subject, task: AnyTask) -> list[BreastViews]:
    """Select the views of `study` that belong to `subject`, in the form that `task` summarizes."""
    breasts = [breast for breast in study.breasts.get(task.name, ()) if subject.laterality in ("", breast.side)]
    if not (subject.view or subject.record_name):
        return breasts
    records = select_records(study, subject)
    images = {record.image for record in records}
    measured_sides = {record.header.laterality for record in records if task.name in record.results}
    unmeasured_sides = {record.header.laterality for record in records} - measured_sides
    selected = []
    for breast in breasts:
        views = tuple(view for view in breast.views if view.image in images)
        if views or breast.side in unmeasured_sides:
            selected.append(BreastViews(breast.side, views, complete=breast.side not in unmeasured_sides))
    return selected


def select_counted_views(task: AnyTask, breasts: Sequence[BreastViews]) -> list[MeasuredView]:
    """Select the views of `breasts` on which the value of `task` depends."""
    return [view for breast in breasts for view in task.select_counted_views(breast.views)]


def summarize_prediction(task: AnyTask, breasts: Sequence[BreastViews]) -> SubjectPrediction | None:
    """Compute what studies.csv would say of `task` for `breasts`, or None where it would be blank."""
    if not any(breast.views for breast in breasts):
        return None
    row = task.get_study_row(task.summarize(breasts), None)
    value = row.get(task.value_column)
    if not isinstance(value, int | float):
        return None
    if task.grade_scale is None:
        label = PRESENT if task.is_positive(row) else ABSENT
    elif (grade := task.grade_scale.get_index(row.get(task.grade_column))) is not None:
        label = Label.from_grade(task.grade_scale, grade)
    elif row.get(task.grade_column) == INDETERMINATE:
        label = Label(INDETERMINATE, is_positive=True)
    else:
        return None
    score = task.compute_case_score([view.result for breast in breasts for view in breast.views])
    return SubjectPrediction(label, value, value if score is None else score)


def _describe_subject(study: Study, subject: Subject, task: AnyTask, result_set: ResultSet) -> SubjectDetails:
    records, breasts = select_records(study, subject), select_breasts(study, subject, task)
    manufacturer = max((record.header.manufacturer for record in records), default="")
    normalized_manufacturer = normalize_manufacturer(manufacturer)
    covariates = {}
    for covariate in TASKS.values():
        if covariate.is_covariate and covariate is not task and covariate.name in study.breasts:
            prediction = summarize_prediction(covariate, study.breasts[covariate.name])
            covariates[covariate.name] = prediction.label.name if prediction else ""
    displayed = _select_displayed_record(task, records, breasts) or study.all_records[0]
    return SubjectDetails(
        patient_key=study.patient_key,
        patient_id=study.patient,
        study_date=study.date,
        part=get_image_label(records[0]) if subject.record_name else f"{subject.laterality} {subject.view}".strip(),
        manufacturer=manufacturer if normalized_manufacturer == OTHER_MANUFACTURER else normalized_manufacturer,
        site=result_set.get_site(study) if result_set.has_site_column else "",
        covariates=covariates,
        is_complete=all(breast.complete for breast in breasts),
        model_ids=tuple(sorted({view.result.model for breast in breasts for view in breast.views})),
        results_directory=result_set.get_directory(displayed).path,
        displayed_view=get_image_label(displayed),
        overlay=displayed.previews.overlay if displayed.previews and displayed in records else "",
    )


def _select_displayed_record(task: AnyTask, records: Sequence[Record], breasts: Sequence[BreastViews]) -> Record | None:
    """Select the view behind the prediction: the counted view with the highest score, and of equal ones an MLO."""

    def rank_view(view: MeasuredView) -> tuple[float, bool]:
        score = task.compute_case_score([view.result])
        if score is None:
            _, score = task.get_graded_value(view.result)
        return score or 0.0, view.header.view == "MLO"

    views = [view for breast in breasts for view in breast.views]
    if task.grade_scale:  # A count of detections includes the special views, and a graded measurement does not.
        views = select_counted_views(task, breasts) or views
    best_view = max(views, key=rank_view, default=None)
    return next((record for record in records if best_view and record.image == best_view.image), None)
