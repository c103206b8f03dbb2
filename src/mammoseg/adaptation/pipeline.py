"""The steps of an adaptation, in order: the network weights, the operating point, the grade thresholds."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from mammoseg.adaptation.fine_tuning import collect_training_images, fine_tune_model
from mammoseg.adaptation.step_result import OPERATING_POINT_STEP, StepResult
from mammoseg.adaptation.threshold_fitting import Trial, fit_grade_thresholds, fit_operating_point
from mammoseg.adaptation.threshold_sweep import list_candidates, sweep_postprocessing
from mammoseg.cohorts.sites import ResultSet
from mammoseg.core.errors import MammosegError, format_error_list
from mammoseg.inference.model import Model
from mammoseg.inference.model_card import PostprocessingConfig
from mammoseg.metrics.diagnostic_accuracy import compute_balanced_accuracy
from mammoseg.tasks.options import AnalysisOptions, apply_model_thresholds
from mammoseg.validation.reads.collection import ReadCollection
from mammoseg.validation.reads.predictions import group_reads_by_study
from mammoseg.validation.reads.read import (
    Read,
    SubjectPrediction,
    build_rating_pairs,
    compute_case_weights,
    count_patients,
    format_status_counts,
)


class AdaptationPipeline:
    """Runs the steps. `model`, `postprocessing` and `grade_thresholds` are the state after the steps so far.

    Args:
        result_set: The results that were read.
        collection: The reads.
        initial_model: The model to start from.
        progress: Show progress.
    """

    def __init__(
        self, result_set: ResultSet, collection: ReadCollection, initial_model: Model, *, progress: bool
    ) -> None:
        self.result_set = result_set
        self.task = collection.task
        self.initial_model = initial_model
        self._collection = collection
        self._progress = progress
        # Whether an incomplete study has a value at all depends on the operating point, so it cannot assess one.
        self._reads = [read for read in collection.reference_reads if read.details.is_complete]
        if not self._reads:
            raise MammosegError(f"no read in {collection.source_name} is of a complete study")
        self._options = self._get_initial_options()

        self.model = initial_model
        self.postprocessing = initial_model.card.decision
        self.grade_thresholds = self.task.resolve_grade_thresholds(self._options)
        self.patient_keys = {read.details.patient_key for read in self._reads}  # whose data any step may fit
        self.steps: list[StepResult] = []
        self.notes = self._list_notes()
        self._trials, self._image_errors = self._run_trials(initial_model, self._reads)

    def fit_network(self, work_directory: Path, reader: str | None, settings: Sequence[str]) -> None:
        """Fine-tune the network, and adopt it if its masks are better and its agreement with the reads is no worse.

        Args:
            work_directory: The directory for the training run.
            reader: Use only this reader's corrections.
            settings: Overrides of the recipe.
        """
        images = collect_training_images(self.result_set, self._reads, self.task, reader)
        result = fine_tune_model(
            images, self.initial_model, self._options, work_directory, settings, progress=self._progress
        )
        step = result.step
        is_held_out = np.array([read.details.patient_key not in result.training_patients for read in self._reads])
        if result.model and not is_held_out.any():
            step = replace(step, adopted=False, message="no held-out patient has a read")
        elif result.model:
            held_out_reads = [read for read, selected in zip(self._reads, is_held_out, strict=True) if selected]
            trials, _ = self._run_trials(result.model, held_out_reads)
            if compute_balanced_accuracy(trials[0].pairs) < compute_balanced_accuracy(
                self._trials[0].pairs[is_held_out]
            ):
                step = replace(step, adopted=False, message="the better masks agreed less with the reads")
            else:
                self.model, self._reads = result.model, held_out_reads
                self._trials, self._image_errors = trials, []
                self.patient_keys |= result.training_patients
        self.steps.append(step)

    def fit_thresholds(self) -> None:
        """Fit the operating point and then the grade thresholds, as far as the task has them."""
        selected = out_of_fold = self._trials[0]
        if self.task.search_grid:
            if errors := self._image_errors:
                message = f"it needs the images, and {len(errors)} cannot be read: {errors[0]}"
                step = StepResult(OPERATING_POINT_STEP, False, message)
            else:
                step, selected, out_of_fold = fit_operating_point(self._trials)
            self.steps.append(step)
            self.postprocessing = selected.postprocessing
        if scale := self.task.grade_scale:
            step, self.grade_thresholds = fit_grade_thresholds(selected, out_of_fold, scale, self.grade_thresholds)
            self.steps.append(step)

    def _get_initial_options(self) -> AnalysisOptions:
        """The initial grade thresholds are those of the results, unless another model is the starting one."""
        read = self._reads[0]
        if self.initial_model.id in read.details.model_ids:
            study, _, _ = next(group_reads_by_study(self.result_set.repository, [read]))
            result = next(
                record.results[self.task.name] for record in study.records if self.task.name in record.results
            )
            if thresholds := self.task.get_grade_thresholds(result):
                return AnalysisOptions(grade_thresholds={self.task.name: thresholds})
        return apply_model_thresholds(AnalysisOptions(), [self.initial_model.card])

    def _list_notes(self) -> list[str]:
        collection = self._collection
        notes = [*format_status_counts(collection.reads), *collection.notes]
        if incomplete_count := len(collection.reference_reads) - len(self._reads):
            notes.append(f"Of the compared reads, {incomplete_count} are of incomplete studies, and are not used.")
        notes += [f"Warning: {warning}" for warning in collection.warnings]
        if training_count := count_patients(read for read in self._reads if read.details.in_training_set):
            notes.append(f"Warning: the starting model was trained on {training_count} of these patients.")
        return notes

    def _run_trials(self, model: Model, reads: Sequence[Read]) -> tuple[list[Trial], list[str]]:
        """Return a trial of each candidate, the model's own first. If images cannot be read, there is only that one."""
        # Reads of images with a detection cannot show what a lower threshold would detect on the others.
        candidates = list_candidates(self.task, model.card.decision, only_stricter=self._collection.source == "masks")
        predictions, errors = sweep_postprocessing(
            self.result_set.repository, reads, model, candidates, self._options, progress=self._progress
        )
        if not errors:
            return _build_trials(reads, candidates, [predictions[read.subject] for read in reads if read.subject]), []
        # Only images with a detection are decoded, so omitting those that fail would bias the rest.
        if any(read.details.model_ids != (model.id,) for read in reads):
            raise MammosegError(format_error_list("the images must be where they were analysed", errors))
        return _build_trials(reads, candidates[:1], [[read.prediction] for read in reads if read.prediction]), errors


def _build_trials(
    reads: Sequence[Read],
    candidates: Sequence[PostprocessingConfig],
    predictions: Sequence[Sequence[SubjectPrediction]],
) -> list[Trial]:
    """Make one trial per candidate. `predictions` has, for each read, its prediction under each candidate."""
    weights = np.array(compute_case_weights(reads))
    if 2 * sum(bool(read.sampling_weight) for read in reads) > len(reads):
        weights *= [read.sampling_weight or 1 for read in reads]
    trials = []
    for candidate, candidate_predictions in zip(candidates, zip(*predictions, strict=True), strict=True):
        values = np.array([prediction.value for prediction in candidate_predictions], float)
        trials.append(Trial(candidate, build_rating_pairs(reads, weights, candidate_predictions), values))
    return trials
