"""A reader's lesions on one image for one task, and the operations that change them.

The model's detections and the reader's own regions are separate layers, and the reader's mask is their union without
the rejected detections. So a decision on a detection never changes what the reader drew.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from mammoseg.core.errors import MammosegError
from mammoseg.results.mask_region import MaskRegion, merge_boxes
from mammoseg.results.read_schema import Lesion, MaskCorrection
from mammoseg.results.record import Record
from mammoseg.tasks.encoded_mask import Rectangle
from mammoseg.tasks.registry import AnyTask

MAX_SEGMENT_MM = 35.0
_GROUPING_SPACING_MM = 0.1  # sets the segments' extent where the spacing is unknown; never used for a measurement


def format_detection_id(box: Rectangle) -> str:
    """Return the lesion id of a detection.

    Args:
        box: The detection's bounding box, which is unique within an image and task.
    """
    return "model-{}-{}-{}-{}".format(*box)


@dataclass(frozen=True)
class Detection:
    """A model's detection and what the reader did to it."""

    box: Rectangle
    predicted: MaskRegion
    retained: MaskRegion  # the pixels of `predicted` that were not erased
    accepted: bool | None = None

    @property
    def id(self) -> str:
        return format_detection_id(self.box)

    @property
    def is_in_mask(self) -> bool:
        return bool(self.retained) and self.accepted is not False


class LesionSet:
    """The lesions of one image and task. A new instance has the model's detections, undecided.

    A task with a finding table has one lesion per connected component. Any other mask is divided into segments: groups
    of components that extend up to `MAX_SEGMENT_MM`.

    Args:
        task: A task with a mask.
        record: The image's record.
    """

    def __init__(self, task: AnyTask, record: Record) -> None:
        self.task = task
        self.is_segmented = not task.finding_table
        self.drawn: dict[str, MaskRegion] = {}  # the reader's own regions by id, oldest first
        self.shape = record.shape or (0, 0)
        self._spacing_mm = record.header.spacing.column if record.header.spacing else _GROUPING_SPACING_MM
        self._next_number = 1

        result = record.results.get(task.name)
        self.model = result.model if result else ""
        predicted = MaskRegion.from_encoded(result.outline) if result and result.outline else MaskRegion.from_union([])
        regions = {region.box: region for region in self._split_lesions(predicted)}
        if result and not self.is_segmented:
            boxes = [finding.box for finding in task.get_findings(result) if finding.box]
            regions = {box: regions.get(box, MaskRegion.from_union([])) for box in boxes}
        self.detections = [Detection(box, region, region) for box, region in regions.items()]

    @classmethod
    def from_correction(cls, task: AnyTask, record: Record, correction: MaskCorrection | None) -> "LesionSet":
        """Load a reader's lesions. The reader's mask stands even if the model's detections have changed since.

        Args:
            task: A task with a mask.
            record: The image's record, which has the current detections.
            correction: The reader's latest revision, if there is one.
        """
        lesions = cls(task, record)
        if correction is None or correction.outline is None:
            return lesions
        stored = {lesion.detection: lesion for lesion in correction.lesions or () if lesion.detection}
        for lesion in correction.lesions or ():
            if lesion.detection is None:
                lesions.drawn[lesion.id] = MaskRegion.from_encoded(lesion.mask)
        lesions._next_number = 1 + max((int(each.rpartition("-")[2]) for each in lesions.drawn), default=0)

        is_same_model = correction.model == lesions.model
        if correction.lesions is not None and is_same_model and set(stored) == {d.box for d in lesions.detections}:
            lesions.detections = [
                replace(
                    each, retained=MaskRegion.from_encoded(stored[each.box].mask), accepted=stored[each.box].accepted
                )
                for each in lesions.detections
            ]
            return lesions
        decisions: dict[Rectangle, bool | None] = {
            decision.box: decision.accepted for decision in correction.decisions if decision.model == lesions.model
        }
        if is_same_model:
            decisions |= {box: lesion.accepted for box, lesion in stored.items()}
        lesions._assign_mask(MaskRegion.from_encoded(correction.outline), decisions)
        return lesions

    def serialize(self) -> tuple[Lesion, ...]:
        """Return the lesions in their stored form."""
        detections = (
            Lesion(id=each.id, mask=each.retained.encode(self.shape), detection=each.box, accepted=each.accepted)
            for each in self.detections
        )
        drawn = (Lesion(id=key, mask=region.encode(self.shape), accepted=True) for key, region in self.drawn.items())
        return (*detections, *drawn)

    def compose_mask(self) -> MaskRegion:
        """Return the reader's mask."""
        retained = (detection.retained for detection in self.detections if detection.is_in_mask)
        return MaskRegion.from_union([*retained, *self.drawn.values()])

    # Operations

    def set_decision(self, lesion_id: str, accepted: bool) -> None:
        """Accept or reject a lesion.

        Args:
            lesion_id: The id of a detection, or of one of the reader's own regions.
            accepted: True restores a detection that was wholly erased. False deletes a region of the reader's own.
        """
        if lesion_id in self.drawn:
            if not accepted:
                del self.drawn[lesion_id]
        elif lesion_id in (ids := [detection.id for detection in self.detections]):
            detection = self.detections[ids.index(lesion_id)]
            retained = (detection.retained or detection.predicted) if accepted else detection.retained
            self.detections[ids.index(lesion_id)] = replace(detection, retained=retained, accepted=accepted)
        else:
            raise MammosegError(f"the image has no {self.task.name} lesion with the id {lesion_id!r}")
        self._set_drawn(self._get_drawn_layer())

    def accept_remaining(self) -> None:
        """Accept the undecided detections that are in the reader's mask. The mask does not change."""
        self.detections = [
            replace(detection, accepted=True) if detection.is_in_mask else detection for detection in self.detections
        ]

    def paint(self, stroke: MaskRegion) -> None:
        """Add `stroke` to the reader's own regions, with any area that it closes and that the task fills."""
        drawn = self._get_drawn_layer()
        enclosed = [self._fill(layer | stroke) - self._fill(layer) for layer in (drawn, self.compose_mask())]
        self._set_drawn(MaskRegion.from_union([drawn, stroke, *enclosed]))

    def erase(self, stroke: MaskRegion) -> None:
        """Remove `stroke` from all lesions. A detection of which nothing remains is rejected."""
        for index, detection in enumerate(self.detections):
            if detection.retained:
                retained = detection.retained - stroke
                accepted = detection.accepted if retained else False
                self.detections[index] = replace(detection, retained=retained, accepted=accepted)
        self._set_drawn(self._get_drawn_layer() - stroke)

    def replace_mask(self, mask: MaskRegion) -> None:
        """Make `mask` the reader's mask, which accepts the detections that it overlaps and rejects the others."""
        self.drawn = {}
        self._assign_mask(mask, {detection.box: bool(detection.predicted & mask) for detection in self.detections})

    # Helpers

    def _assign_mask(self, mask: MaskRegion, decisions: Mapping[Rectangle, bool | None]) -> None:
        """Divide a mask between the two layers. A component that is not wholly inside detections is the reader's."""
        for index, detection in enumerate(self.detections):
            retained, accepted = detection.predicted & mask, decisions.get(detection.box)
            if accepted and not retained:
                accepted = False
            self.detections[index] = replace(detection, retained=retained, accepted=accepted)
        detected = MaskRegion.from_union(each.retained for each in self.detections if each.is_in_mask)
        own_components = [component for component in mask.split_components() if component - detected]
        self._set_drawn(MaskRegion.from_union([*own_components, self._get_drawn_layer() & mask]))

    def _get_drawn_layer(self) -> MaskRegion:
        return MaskRegion.from_union(self.drawn.values())

    def _set_drawn(self, layer: MaskRegion) -> None:
        """Divide the reader's layer into lesions. Each inherits the id of an earlier one that it overlaps."""
        if not self.is_segmented:
            layer = MaskRegion.from_union([layer, *self._detach_fragments(layer)])
        unassigned = sorted(self._split_lesions(layer), key=lambda region: -region.pixel_count)
        drawn = {}
        for lesion_id, previous in self.drawn.items():
            if successor := next((region for region in unassigned if region & previous), None):
                drawn[lesion_id] = successor
                unassigned.remove(successor)
        for region in unassigned:
            drawn[f"reader-{self._next_number}"] = region
            self._next_number += 1
        self.drawn = drawn

    def _detach_fragments(self, layer: MaskRegion) -> list[MaskRegion]:
        """Reduce each detection that was cut apart to its largest part, and return the other parts."""
        retained = [detection.retained for detection in self.detections if detection.is_in_mask]
        components = MaskRegion.from_union([layer, *retained]).split_components()
        fragments = []
        for index, detection in enumerate(self.detections):
            if detection.is_in_mask:
                parts = filter(None, (detection.retained & component for component in components))
                largest, *others = sorted(parts, key=lambda part: -part.pixel_count)
                self.detections[index] = replace(detection, retained=largest)
                fragments += others
        return fragments

    def _fill(self, region: MaskRegion) -> MaskRegion:
        if not region:
            return region
        return MaskRegion.from_mask(self.task.postprocess_mask(region.pixels.copy()), region.left, region.top)

    def _split_lesions(self, region: MaskRegion) -> list[MaskRegion]:
        if not self.is_segmented:
            return region.split_components()
        max_extent = MAX_SEGMENT_MM / self._spacing_mm
        if max(region.box[2:]) < max_extent:
            return [region] if region else []
        return _group_components(region.split_components(), max_extent)


def _group_components(components: Iterable[MaskRegion], max_extent: float) -> list[MaskRegion]:
    """Group components greedily, longest first, into boxes whose longer side is below `max_extent` pixels.

    Stored decisions name the groups by their boxes, so a change to this rule makes those segments undecided.
    """
    boxes: list[Rectangle] = []
    groups: list[list[MaskRegion]] = []
    for component in sorted(components, key=lambda component: -max(component.box[2:])):
        merged = [merge_boxes([box, component.box]) for box in boxes]
        enclosing = [index for index, box in enumerate(merged) if box == boxes[index]]
        nearby = [index for index, box in enumerate(merged) if max(box[2:]) < max_extent]
        if candidates := enclosing or nearby:
            boxes[candidates[0]] = merged[candidates[0]]
            groups[candidates[0]].append(component)
        else:
            boxes.append(component.box)
            groups.append([component])
    return [MaskRegion.from_union(group) for group in groups]
