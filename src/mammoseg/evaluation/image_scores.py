"""The scores of one image, from which every metric of an evaluation is computed."""

import numpy as np
from pydantic import ConfigDict, Field

from mammoseg.core.schema import Schema
from mammoseg.metrics.froc import DetectionOutcomes
from mammoseg.metrics.overlap import compute_metrics_from_counts
from mammoseg.tasks.registry import TASKS, AnyTask, get_task


class ImageScores(Schema):
    """One image's prediction against its ground truth. Comparison runs store it under the aliases.

    Attributes:
        counts: The pixel counts TP, FP, FN and TN. They are 0 for a task without a mask.
        detections: The lesion-level outcomes at the operating point, for a task that detects lesions.
        candidates: The same with the detections below the confidence threshold, for the FROC curve.
        measured: The task's measurements of the predicted mask.
        true: The same measurements of the ground-truth mask.
        grade: The predicted label on the task's scale, or `indeterminate`.
        true_grade: The ground-truth label.
        is_lesion_free_patient: Whether all the patient's images were scored, and none has a lesion.
        class_score: The continuous prediction of a task without a mask.
        grade_thresholds: The thresholds that map `class_score` to `grade`.
    """

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    image: str
    patient: str
    counts: tuple[int, int, int, int] = (0, 0, 0, 0)
    spacing_mm: float | None = None
    hd95_px: float | None = None
    hd95_mm: float | None = None
    detections: DetectionOutcomes | None = Field(default=None, validation_alias="marks", serialization_alias="marks")
    candidates: DetectionOutcomes | None = None
    measured: dict[str, float] = {}
    true: dict[str, float] = {}
    grade: str | None = None
    true_grade: str | None = None
    is_lesion_free_patient: bool = Field(
        default=False, validation_alias="of_mass_free_woman", serialization_alias="of_mass_free_woman"
    )
    task_name: str = ""
    study: str = ""
    laterality: str = ""
    class_score: float | None = None
    grade_thresholds: tuple[float, ...] = ()

    @property
    def dice(self) -> float:
        """The Dice coefficient, which is NaN if both masks are empty."""
        return float(compute_metrics_from_counts(np.array(self.counts))["dice"])

    @property
    def task(self) -> AnyTask:
        """The scored task. Release 0.4.0 did not store its name, and had one task with grades and one without."""
        if self.task_name:
            return get_task(self.task_name)
        return next(task for task in TASKS.values() if bool(task.grade_scale) == bool(self.measured))
