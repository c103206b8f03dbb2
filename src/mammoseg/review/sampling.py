"""Drawing of a sample to read, stratified by the model's grade and by vendor."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from mammoseg.core.errors import MammosegError
from mammoseg.core.filesystem import compute_digest
from mammoseg.images.manufacturers import normalize_manufacturer
from mammoseg.outputs.report.payload import select_displayed_fields
from mammoseg.outputs.report.study_index import StudyIndex
from mammoseg.results.review_sample import ReviewSample, Stratum
from mammoseg.tasks.registry import AnyTask

StratumKey = tuple[str, str]  # a grade and a vendor


def draw_sample(index: StudyIndex, task: AnyTask, size: int) -> ReviewSample:
    """Draw a sample. The same studies always give the same one, and a larger one of the same strata contains it.

    Args:
        index: The studies to draw from. Those without an analysed image are left out.
        task: The task whose grade defines the strata.
        size: The number of studies to draw.
    """
    grade_index = list(select_displayed_fields({})).index(task.grade_column)
    stratum_keys = {}
    for row in index.rows:
        if row.image_count:
            vendor = normalize_manufacturer(index.content["texts"][row.vendor_index])
            stratum_keys[row.key] = str(row.values[grade_index] or "not measured"), vendor or "unknown"
    if not stratum_keys:
        raise MammosegError("no study was analysed, so there is nothing to sample")
    # A stratum without a sampled study could not be weighted, so a small sample merges vendors, and then grades.
    if len(set(stratum_keys.values())) > size:
        stratum_keys = {key: (grade, "") for key, (grade, _) in stratum_keys.items()}
    if len(set(stratum_keys.values())) > size:
        stratum_keys = dict.fromkeys(stratum_keys, ("", ""))
    return ReviewSample(task=task.name, size=size, strata=_allocate_strata(stratum_keys, size))


def _allocate_strata(stratum_keys: Mapping[str, StratumKey], size: int) -> tuple[Stratum, ...]:
    """Allocate round-robin, so that a rare grade gives as many studies as a common one until it is exhausted."""
    members = defaultdict(list)
    for study_key in sorted(stratum_keys, key=lambda key: compute_digest("sample", key)):
        members[stratum_keys[study_key]].append(study_key)
    draws = sorted((rank, stratum) for stratum, keys in members.items() for rank in range(min(len(keys), size)))
    counts = Counter(stratum for _, stratum in draws[:size])
    return tuple(
        Stratum(grade=grade, vendor=vendor, cohort_size=len(keys), studies=tuple(keys[: counts[grade, vendor]]))
        for (grade, vendor), keys in sorted(members.items())
    )
