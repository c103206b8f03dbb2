"""The cards in a study's list of findings: one for each lesion, whether a model detected it or a reader drew it."""

from collections.abc import Iterator
from typing import Any

from mammoseg.results.lesions import LesionSet, format_detection_id
from mammoseg.results.record import Record
from mammoseg.studies.reviewed import ReviewedImage, ReviewedStudy
from mammoseg.studies.reviewed_findings import ListedLesion, index_finding_rows, list_lesions
from mammoseg.studies.study import Study
from mammoseg.tasks.encoded_mask import Rectangle
from mammoseg.tasks.findings import AREA_CODE, Finding
from mammoseg.tasks.registry import TASKS, AnyTask

Card = dict[str, Any]
_PROBABILITY_UNIT = "%"


def build_finding_cards(study: Study, review: ReviewedStudy | None) -> list[list[Card]]:
    """Return the cards of each image, in the order of `study.all_records`.

    Args:
        study: The automatic study.
        review: The reviewed study, if a reader has worked on it.
    """
    cards: list[list[Card]] = []
    for record in study.all_records:
        reviewed = review.images.get(record.name) if review else None
        image_cards: list[Card] = []
        for task in TASKS.values():
            if task.has_mask:
                build_cards = _build_component_cards if task.finding_table else _build_segment_cards
                image_cards += [{"task": task.name} | card for card in build_cards(task, record, reviewed)]
        cards.append(image_cards)
    _add_partners(review.study if review else study, cards)
    return cards


def _build_component_cards(task: AnyTask, record: Record, reviewed: ReviewedImage | None) -> Iterator[Card]:
    """Yield the cards of a task that has one finding per connected component."""
    detections = _index_findings(task, record)
    if reviewed is None or task.name not in reviewed.corrections:
        for finding in detections.values():
            card: Card = {"id": format_detection_id(finding.box), "label": finding.label} if finding.box else {}
            yield card | {"box": finding.box} | _describe_finding(finding)
        return

    outlined = _index_findings(task, reviewed.record)
    for lesion in list_lesions(LesionSet.from_correction(task, record, reviewed.corrections[task.name])):
        card = _describe_lesion(lesion) | {"label": f"{task.name.capitalize()} {lesion.number}"}
        detection = detections[lesion.detection.box] if lesion.detection else None
        if detection and not lesion.is_reshaped:
            card |= _describe_finding(detection)
        elif outlined_finding := outlined.get(lesion.region.box):
            # A reader's outline has no confidence of its own.
            description = _describe_finding(outlined_finding)
            sizes = [each for each in description["measurements"] if each[2] != _PROBABILITY_UNIT]
            card |= description | {"measurements": sizes}
        yield card


def _build_segment_cards(task: AnyTask, record: Record, reviewed: ReviewedImage | None) -> Iterator[Card]:
    """Yield the cards of a task whose one finding is the whole mask. Each segment has its own area."""
    correction = reviewed.corrections.get(task.name) if reviewed else None
    findings = [finding for finding in _index_findings(task, record).values() if finding.present]
    if not (findings or correction):
        return
    lesions = list_lesions(LesionSet.from_correction(task, record, correction))
    if findings and not (lesions or correction) and record.previews:
        # A result that was migrated without its mask cannot be divided into segments.
        yield {"label": task.label, "box": record.previews.box, "is_segment": True} | _describe_finding(findings[0])

    spacing = record.header.spacing
    for lesion in lesions:
        region = lesion.region or (lesion.detection.predicted if lesion.detection else lesion.region)
        if spacing:
            area = AREA_CODE.meaning, round(region.pixel_count * spacing.mm**2, 4), "mm2"
        else:
            area = AREA_CODE.meaning, region.pixel_count, "pixels"
        label = task.label if len(lesions) == 1 else f"{task.label}, segment {lesion.number} of {len(lesions)}"
        yield _describe_lesion(lesion) | {"label": label, "is_segment": True, "measurements": [area]}


def _index_findings(task: AnyTask, record: Record) -> dict[Rectangle | None, Finding]:
    result = record.results.get(task.name)
    return {finding.box: finding for finding in task.get_findings(result)} if result else {}


def _describe_finding(finding: Finding) -> Card:
    card: Card = {"measurements": [(each.name.meaning, each.value, each.unit) for each in finding.measurements]}
    if finding.category:
        card["category"] = [code.meaning for code in finding.category]
    return card


def _describe_lesion(lesion: ListedLesion) -> Card:
    card: Card = {"id": lesion.id, "box": lesion.region.box, "measurements": []}
    if lesion.accepted is not None:
        card["accepted"] = lesion.accepted
    if lesion.detection is None:
        return card | {"edit": "drawn"}
    if lesion.is_reshaped:
        return card | {"edit": "reshaped"}
    card["box"] = lesion.detection.box
    if lesion.merged_into:
        return card | {"edit": "merged", "merged_into": lesion.merged_into}
    return card if lesion.region else card | {"edit": "excluded"}


def _add_partners(study: Study, cards: list[list[Card]]) -> None:
    """Name the finding on another view that a task's table pairs each finding with."""
    for task_name, summary in study.summaries.items():
        task = TASKS[task_name]
        if not task.finding_table:
            continue
        cards_by_number: dict[tuple[object, object], tuple[int, Card]] = {}
        pairs = []
        for image_index, (record, image_cards) in enumerate(zip(study.all_records, cards, strict=True)):
            in_mask = {
                card["box"]: card
                for card in image_cards
                if card["task"] == task_name and card.get("edit") not in ("merged", "excluded")
            }
            rows = index_finding_rows(task, record, summary) if in_mask else {}
            for number, (box, row) in enumerate(rows.items(), 1):
                if box in in_mask:
                    cards_by_number[record.image, number] = image_index, in_mask[box]
                    pairs.append((in_mask[box], (row.get("paired_image"), row.get(f"paired_{task_name}"))))
        for card, partner_key in pairs:
            if partner_key in cards_by_number:
                image_index, partner = cards_by_number[partner_key]
                card["partner"] = {"image": image_index, "label": partner["label"]}
