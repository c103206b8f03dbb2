"""methods.md: a methods section for a paper. Every number in it is counted from the results."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from mammoseg import __version__
from mammoseg.cohorts.annual_change import MIN_INTERVAL_DAYS
from mammoseg.cohorts.index_exam import IndexSelection
from mammoseg.cohorts.participant_flow import ANALYSED, INCLUDED
from mammoseg.cohorts.prevalence import SEX_LABELS
from mammoseg.cohorts.references import INTERVAL_REFERENCE, find_cited_references
from mammoseg.cohorts.summary import CohortSummary, TaskSummary
from mammoseg.cohorts.validation_metrics import ValidationMetrics

_WEIGHTED_PREFIX = "cohort_"
_PROPORTION_TITLES = {"sensitivity": "sensitivity", "specificity": "specificity"}
_COEFFICIENT_TITLES = {
    "auc": "the area under the ROC curve",
    "kappa": "Cohen's kappa",
    "grade_kappa": "the weighted kappa of the grades",
}


def render_methods(summary: CohortSummary, validations: Sequence[ValidationMetrics] = ()) -> str:
    """Return the Markdown text.

    Args:
        summary: The cohort's aggregates.
        validations: The user's validations of the models.
    """
    paragraphs = [_join_sentences("**Participants.**", _describe_participants(summary))]
    for task_summary in summary.measured_tasks:
        task = task_summary.task
        sentences = [*_describe_measurement(task_summary), *_describe_result(task_summary)]
        if task_summary.annual_change_count:
            sentences.append(_describe_annual_change(task_summary))
        for validation in validations:
            if validation.task_name == task.name:
                sentences += _describe_validation(validation)
        paragraphs.append(_join_sentences(f"**{task.title}.**", sentences))
    if summary.measured_findings:
        paragraphs.append(
            "**Statistical analysis.** Each patient contributed one examination. Prevalence is given with the exact "
            "binomial 95% confidence interval (CI) of Clopper and Pearson (1934), and was not corrected for "
            "misclassification by the models or the readers."
        )
    sections = ["# Methods", *paragraphs, "## Caveats", _format_list(_collect_caveats(summary, validations))]
    if references := _collect_references(summary):
        sections += ["## References", _format_list(references)]
    # Some of the text comes from tables and model cards, and Markdown would pass an HTML tag through.
    return "\n\n".join(sections).replace("<", r"\<") + "\n"


def _describe_participants(summary: CohortSummary) -> Iterator[str]:
    flow = summary.flow
    included_count = flow.patients[INCLUDED]
    yield f"Mammograms were processed with mammoseg {__version__}."
    yield (
        f"Of {_format_count(flow.files.total(), 'file')}, {_format_subject(flow.files[ANALYSED])} analysed"
        f"{_format_exclusions(flow.files, ANALYSED)}."
    )
    yield (
        f"The data comprised {_format_count(flow.studies.total(), 'examination')} of "
        f"{_format_count(flow.patients.total(), 'patient')}, of whom {_format_subject(included_count)} included"
        f"{_format_exclusions(flow.patients, INCLUDED)}."
    )
    if not included_count:
        return
    if summary.selection.clinical:
        yield (
            f"Clinical data were linked by patient identifier for {summary.joined_count:,} of the "
            f"{_format_count(included_count, 'included patient')}."
        )
    yield _describe_index_rule(summary)
    if summary.has_site_column:
        yield f"Index examinations came from {_format_enumeration(summary.site_counts)}."
    if dated_count := summary.exam_date_counts.total():
        first_year, last_year = min(summary.exam_date_counts).year, max(summary.exam_date_counts).year
        period = f"in {first_year}" if first_year == last_year else f"from {first_year} to {last_year}"
        if undated_count := included_count - dated_count:
            period += f" (n = {dated_count:,}; the date was unknown for {undated_count:,})"
        yield f"Index examinations were acquired {period}."
    if summary.unilateral_count:
        yield f"Only one breast was imaged in {_format_count(summary.unilateral_count, 'index examination')}."
    if set(summary.sex_counts) != {""}:
        sex_counts = {SEX_LABELS.get(sex, "unknown"): count for sex, count in summary.sex_counts.most_common()}
        yield f"The recorded sex was {_format_enumeration(sex_counts)}."
    if summary.age_counts:
        lower, median, upper = np.percentile(list(summary.age_counts.elements()), [25, 50, 75])
        yield (
            f"The median age was {median:g} years (interquartile range {lower:g} to {upper:g}; known for "
            f"{_format_count(summary.age_counts.total(), 'patient')})."
        )


def _describe_index_rule(summary: CohortSummary) -> str:
    counts = summary.index_rule_counts
    first_exam = "first examination with an analysed standard view"
    dated_count = counts[IndexSelection.NEAREST] + counts[IndexSelection.BEFORE]
    if not dated_count:
        return f"The index examination was each patient's {first_exam}."
    relation = "the last one on or before" if counts[IndexSelection.BEFORE] else "the one nearest to"
    sentence = f"The index examination was {relation} the clinical index date"
    if summary.selection.within_days is not None:
        sentence += f", within {_format_count(summary.selection.within_days, 'day')} of it"
    sentence += f" (n = {dated_count:,})"
    if counts[IndexSelection.FIRST]:
        sentence += f" or, where a date was missing, the {first_exam} (n = {counts[IndexSelection.FIRST]:,})"
    return f"{sentence}."


def _describe_measurement(summary: TaskSummary) -> Iterator[str]:
    for model_id, exam_count in summary.model_counts.most_common():
        name, _, digest = model_id.rpartition("@")
        label = f"{name} (digest {digest})" if name else model_id
        yield f"The model {label} was applied to {_format_count(exam_count, 'index examination')}."
        if card := summary.cards_by_model.get(model_id):
            training_data = card.training_data.replace("`", "").rstrip(". ")
            yield f"Its model card describes the training data as follows: “{training_data}.”"
            if summary.task.has_mask:
                yield f"Candidate regions were delineated at a pixel probability of {card.decision.threshold:g}."
    for method, exam_count in summary.method_counts.most_common():
        is_only_method = len(summary.method_counts) == 1
        yield method if is_only_method else f"For {_format_count(exam_count, 'examination')}: {method}"
    if summary.reader_mask_count:
        exams = _format_count(summary.reader_mask_count, "index examination")
        yield f"In {exams}, a reader checked or corrected the segmentation, and the reader's version was measured."
    if summary.reader_grade_count:
        exams = _format_count(summary.reader_grade_count, "index examination")
        yield f"In {exams}, a reader's grade replaced the automatic one."
    if summary.unreviewed_count:
        exams = _format_count(summary.unreviewed_count, "index examination")
        yield f"The automatic result was used without review in {exams}."


def _describe_annual_change(summary: TaskSummary) -> str:
    return (
        f"Annual change was available for {_format_count(summary.annual_change_count, 'patient')}. It compared one "
        "breast on the same view and image type, segmented by the same model or by readers at both times, between "
        f"the earliest and latest comparable examinations at least {MIN_INTERVAL_DAYS} days apart."
    )


def _describe_result(summary: TaskSummary) -> Iterator[str]:
    overall = summary.prevalence.overall
    if summary.task.is_covariate:
        counts = {grade: overall.grade_counts[grade] for grade in summary.prevalence.grades}
        if unknown_count := overall.status_counts.total() - overall.grade_counts.total():
            counts["unknown"] = unknown_count
        yield f"The category was {_format_enumeration(counts)}."
        return
    if overall.known_count:
        estimate = overall.estimate_prevalence()
        yield (
            f"The finding was recorded in {overall.present_count:,} of {_format_count(overall.known_count, 'patient')} "
            f"({estimate.value:.1%}; 95% CI {estimate.low:.1%} to {estimate.high:.1%})."
        )
    if overall.unknown_count:
        reasons = Counter({str(status): n for status, n in overall.status_counts.items() if not status.is_known})
        yield (
            f"Its presence was unknown in {_format_count(overall.unknown_count, 'patient')}, who did not enter the "
            f"denominator ({_format_reasons(reasons)})."
        )


def _describe_validation(validation: ValidationMetrics) -> Iterator[str]:
    reference = validation.reference_standard or "local reads"
    cases = _format_count(validation.get_count("cases"), "case")
    patients = _format_count(validation.get_count("women"), "patient")
    yield f"The model was validated against {reference} in {cases} of {patients}."
    if trained_on_count := validation.get_count("women_trained_on"):
        yield f"It had been trained or adapted on {trained_on_count:,} of these patients."
    is_weighted = any(name.startswith(_WEIGHTED_PREFIX) for name in validation.estimates)
    clauses = []
    for name, title in (_PROPORTION_TITLES | _COEFFICIENT_TITLES).items():
        key = _WEIGHTED_PREFIX + name if is_weighted else name
        if (estimate := validation.estimates.get(key)) is None:
            continue
        number_format = ".1%" if name in _PROPORTION_TITLES else ".2f"
        details = []
        if key in validation.fractions:
            details.append("{:,} of {:,}".format(*validation.fractions[key]))
        if not math.isnan(estimate.low + estimate.high):
            details.append(f"95% CI {estimate.low:{number_format}} to {estimate.high:{number_format}}")
        clauses.append(
            f"{title} was {estimate.value:{number_format}}" + (f" ({'; '.join(details)})" if details else "")
        )
    if clauses:
        introduction = "After weighting the stratified sample to the cohort" if is_weighted else "In this comparison"
        yield f"{introduction}, {_join_with_and(clauses)}."


def _collect_caveats(summary: CohortSummary, validations: Sequence[ValidationMetrics]) -> list[str]:
    caveats = []
    for task_summary in summary.measured_tasks:
        title = task_summary.task.title
        caveats += [f"{title}: {caveat}" for caveat in task_summary.caveats_by_model.values() if caveat]
    validated_tasks = {validation.task_name for validation in validations}
    if titles := [each.task.title.lower() for each in summary.measured_tasks if each.task.name not in validated_tasks]:
        caveats.append(f"No validation against local readers is reported here for {_join_with_and(titles)}.")
    caveats += [*summary.get_warnings(), "mammoseg is research software, not a medical device."]
    return list(dict.fromkeys(caveats))


def _collect_references(summary: CohortSummary) -> list[str]:
    references = {INTERVAL_REFERENCE} if summary.measured_findings else set()
    for task_summary in summary.measured_tasks:
        references.update(task_summary.references)
        for card in task_summary.cards_by_model.values():
            references.update(find_cited_references(card.training_data))
    return sorted(references)


def _join_sentences(heading: str, sentences: Iterator[str] | Sequence[str]) -> str:
    return " ".join([heading, *sentences])


def _join_with_and(items: Sequence[str]) -> str:
    return items[0] if len(items) == 1 else f"{', '.join(items[:-1])} and {items[-1]}"


def _format_list(items: Sequence[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def _format_subject(count: int) -> str:
    return "1 was" if count == 1 else f"{count:,} were"


def _format_enumeration(counts: Mapping[str, int]) -> str:
    return _join_with_and([f"{label} (n = {count:,})" for label, count in counts.items()])


def _format_exclusions(counts: Counter[str], retained_heading: str) -> str:
    reasons = Counter({reason: count for reason, count in counts.items() if reason != retained_heading})
    return f" (excluded: {_format_reasons(reasons)})" if reasons else ""


def _format_reasons(counts: Counter[str]) -> str:
    return "; ".join(f"{reason}, n = {count:,}" for reason, count in counts.most_common())
