"""Weighting reads back to the cohort, if a stratified sample from `review` selected them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from mammoseg.results.review_sample import ReviewSample
from mammoseg.validation.reads.read import Read, ReadStatus

_MAX_UNREAD_FRACTION = 0.05  # of the cohort
_MAX_SHEET_FRACTION_OUTSIDE_SAMPLE = 0.1


@dataclass
class Weighting:
    """The sampling weight of each study that was read, by its key, and what to tell the user."""

    weights: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def apply_sample_weights(reads: Sequence[Read], samples: Sequence[ReviewSample], *, is_from_sheet: bool) -> Weighting:
    """Set the reads' sampling weights, if a sample selected the reads of every results directory.

    Args:
        reads: The reads to update.
        samples: The samples that `review` drew. Each is of one results directory.
        is_from_sheet: Whether the reads are a sheet's, which may have selected its cases in any way.
    """
    keys_by_directory = defaultdict(set)
    for read in reads:
        if read.subject and read.status in (ReadStatus.COMPARED, ReadStatus.NOT_MEASURED):
            keys_by_directory[read.details.results_directory].add(read.subject.study_key)
    weightings = [_compute_weights(keys, samples, is_from_sheet=is_from_sheet) for keys in keys_by_directory.values()]
    warnings = [warning for weighting in weightings for warning in weighting.warnings]
    if not all(weighting.weights for weighting in weightings):
        if any(weighting.weights for weighting in weightings):
            warnings.append(
                "Only some of the results directories were read by a stratified sample, so no metric is weighted to "
                "the cohort. Validate each directory on its own."
            )
        notes = [note for weighting in weightings if not weighting.weights for note in weighting.notes]
        return Weighting(notes=notes, warnings=warnings)
    weights = {key: weight for weighting in weightings for key, weight in weighting.weights.items()}
    for read in reads:
        read.sampling_weight = weights.get(read.subject.study_key) if read.subject else None
    return Weighting(weights, [note for weighting in weightings for note in weighting.notes], warnings)


def _compute_weights(read_keys: set[str], samples: Sequence[ReviewSample], *, is_from_sheet: bool) -> Weighting:
    if not samples:
        return Weighting()
    # Of samples that contain equally many reads, the smallest is the one that was read.
    sample = max(samples, key=lambda sample: (len(sample.compute_weights(read_keys)), -len(sample.studies)))
    weights = sample.compute_weights(read_keys)
    if 2 * len(weights) < min(len(read_keys), len(sample.studies)):
        return Weighting()  # The cases were selected in another way.

    cohort_size = sum(stratum.cohort_size for stratum in sample.strata)
    outside_count = len(read_keys) - len(weights)
    covers_cohort = len(read_keys) >= (1 - _MAX_UNREAD_FRACTION) * cohort_size
    is_other_selection = is_from_sheet and outside_count > _MAX_SHEET_FRACTION_OUTSIDE_SAMPLE * len(read_keys)
    if outside_count and (covers_cohort or is_other_selection):
        note = f"The sample from review does not weight these reads, since {outside_count} studies are not in it."
        return Weighting(notes=[note])
    represented_count = round(sum(weights.values()))
    if cohort_size - represented_count > _MAX_UNREAD_FRACTION * cohort_size:
        warning = (
            f"The sample is stratified, and the strata that have no read yet hold {cohort_size - represented_count} of "
            f"the cohort's {cohort_size} studies. Until they are read, no metric describes the cohort."
        )
        return Weighting(warnings=[warning])
    note = (
        f"{len(weights)} studies of the stratified sample of {len(sample.studies)} represent "
        f"{represented_count} of {cohort_size}."
    )
    if outside_count:
        note += f" {outside_count} studies outside the sample are left out of the weighted metrics."
    return Weighting(weights, [note])
