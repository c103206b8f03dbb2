"""Validation of a manifest and its files before training."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from hashlib import sha256
from pathlib import Path

import numpy as np

from mammoseg.core.errors import MammosegError, format_error_list
from mammoseg.core.parallel import map_capturing_errors
from mammoseg.core.progress import print_message
from mammoseg.core.types import Mask
from mammoseg.datasets.manifest import Case
from mammoseg.datasets.mask_checks import (
    compute_fraction_in_breast,
    count_lost_lesions,
    find_label_contradiction,
    is_inverted,
)
from mammoseg.datasets.splits import get_patient_key
from mammoseg.images.io.raster import binarize_mask, is_mask_like
from mammoseg.images.io.read import read_mask_values
from mammoseg.images.io.source import add_path_to_errors
from mammoseg.images.loading import LoadedImage
from mammoseg.images.placeholders import is_placeholder_id
from mammoseg.images.preprocessing import PreprocessingConfig, preprocess_mammogram

_MIN_FRACTION_IN_BREAST = 0.5  # of a mask; below it there is a warning, and at 0 an error
_MISALIGNMENT_HINT = "is it mirrored, rotated or another image's?"


@dataclass(frozen=True)
class CheckedCase:
    """A readable case. Its patient is the DICOM header's if the manifest names none."""

    case: Case
    pixel_digest: str
    foreground_fraction: float | None  # of the image; None without a mask
    area_mm2: float | None
    warning: str | None


@dataclass(frozen=True)
class CheckResult:
    """The readable cases of a manifest, and the errors and warnings of all its cases."""

    checked_cases: list[CheckedCase]
    errors: list[str]
    warnings: list[str]
    task: str | None

    def format_summary(self) -> str:
        """Format a table with one line per split."""
        lines = [f"{'split':<8}{'images':>7}{'patients':>10}{'masks':>7}{'not empty':>11}  area: median (range)"]
        for split in ("train", "val", "test", None):
            if members := [checked for checked in self.checked_cases if checked.case.split == split]:
                lines.append(_format_split(split or "unsplit", members))
        return "\n".join(lines)


def check_cases(
    cases: Sequence[Case],
    *,
    task: str | None = None,
    preprocessing: PreprocessingConfig | None = None,
    progress: bool = False,
) -> CheckResult:
    """Read every image and mask, and collect all errors and warnings.

    Args:
        cases: The manifest's rows.
        task: The task that the masks belong to, which selects their segments and their label column.
        preprocessing: A recipe's preprocessing, to detect lesions that are lost at the network's resolution.
        progress: Show a progress bar.
    """
    check_case = partial(_check_case, task=task, preprocessing=preprocessing)
    outcomes = map_capturing_errors(check_case, cases, "Checking", progress=progress)
    checked_cases, unreadable_cases, errors = [], [], []
    for case, outcome in zip(cases, outcomes, strict=True):
        if isinstance(outcome, CheckedCase):
            checked_cases.append(outcome)
        else:
            unreadable_cases.append(case)
            errors.append(str(outcome))
    errors += find_split_leaks([*(checked.case for checked in checked_cases), *unreadable_cases])
    warnings = [checked.warning for checked in checked_cases if checked.warning]

    for duplicates in _find_duplicate_images(checked_cases):
        names = " and ".join(str(case.image) for case in duplicates[:3])
        if len({case.split for case in duplicates}) > 1:
            errors.append(f"duplicate images in different splits: {names}")
        elif len({case.image for case in duplicates}) == 1 and len({case.mask for case in duplicates}) > 1:
            errors.append(f"{duplicates[0].image} has several rows with different masks; merge them into one mask")
        else:
            warnings.append(f"duplicate images: {names}")
    if anonymous_count := sum(not checked.case.patient for checked in checked_cases):
        warnings.append(f"{anonymous_count} images have no patient, so a patient's images may fall in different splits")
    return CheckResult(_merge_patients_with_duplicates(checked_cases), errors, warnings, task)


def find_split_leaks(cases: Iterable[Case]) -> Iterator[str]:
    """Yield an error message for each patient in `cases` who is in more than one split."""
    splits_by_patient = defaultdict(set)
    for case in cases:
        if case.split:
            splits_by_patient[get_patient_key(case)].add(case.split)
    for patient, splits in splits_by_patient.items():
        if len(splits) > 1:
            yield f"patient {patient} is in more than one split: {' and '.join(sorted(splits))}"


def require_usable_cases(
    cases: Sequence[Case],
    manifest: Path,
    *,
    task: str,
    preprocessing: PreprocessingConfig,
    skip_empty: bool,
    progress: bool,
) -> list[Case]:
    """Return the checked cases, or raise one error that lists every fault.

    Args:
        cases: The manifest's rows.
        manifest: The manifest's path, for the error message.
        task: The task that the masks belong to.
        preprocessing: The recipe's preprocessing.
        skip_empty: Omit the cases without a foreground pixel.
        progress: Show a progress bar, the warnings and the summary.
    """
    result = check_cases(cases, task=task, preprocessing=preprocessing, progress=progress)
    if result.errors:
        raise MammosegError(format_error_list(f"{manifest} cannot be used", result.errors))
    if result.warnings:
        print_message(format_error_list("Warnings", result.warnings), show=progress)
    print_message(result.format_summary(), show=progress)
    return [checked.case for checked in result.checked_cases if checked.foreground_fraction or not skip_empty]


def _check_case(case: Case, task: str | None, preprocessing: PreprocessingConfig | None) -> CheckedCase:
    image = case.load_image()
    header, pixels = image.mammogram.header, image.mammogram.pixels
    foreground_fraction = area_mm2 = warning = None
    if case.ignore_mask:
        _read_binary_mask(case.ignore_mask, pixels.shape, None)
    if case.mask:
        mask = _read_binary_mask(case.mask, pixels.shape, task)
        with add_path_to_errors(case.mask):
            warning = _check_mask(mask, case, image, task, preprocessing)
        foreground_count = int(np.count_nonzero(mask))
        foreground_fraction = foreground_count / mask.size
        area_mm2 = foreground_count * header.spacing.mm**2 if header.spacing else None
    patient = case.patient or ("" if is_placeholder_id(header.patient) else header.patient)
    pixel_digest = sha256(np.ascontiguousarray(pixels).data).hexdigest()
    case = replace(case, patient=patient, study=case.study or header.study)
    return CheckedCase(case, pixel_digest, foreground_fraction, area_mm2, warning)


def _read_binary_mask(path: Path, shape: tuple[int, ...], task: str | None) -> Mask:
    values = read_mask_values(path, shape, task)
    if not is_mask_like(values):
        raise MammosegError(f"{path}: not a binary mask, since it has many grey levels; is it an image?")
    return binarize_mask(values)


def _check_mask(
    mask: Mask, case: Case, image: LoadedImage, task: str | None, preprocessing: PreprocessingConfig | None
) -> str | None:
    """Raise an error if `mask` cannot be right, and return a warning if it is doubtful."""
    if is_inverted(mask):
        raise MammosegError(f"an inverted mask, which covers {mask.mean():.0%} of the image; the background must be 0")
    if contradiction := find_label_contradiction(case, bool(mask.any()), task):
        raise MammosegError(contradiction)
    if not mask.any():
        return None
    fraction_in_breast = compute_fraction_in_breast(mask, image.breast)
    if fraction_in_breast == 0:
        raise MammosegError(f"the mask lies outside the breast, so it would score a Dice of 0; {_MISALIGNMENT_HINT}")
    if fraction_in_breast < _MIN_FRACTION_IN_BREAST:
        return f"{case.mask}: {1 - fraction_in_breast:.0%} of the mask lies outside the breast; {_MISALIGNMENT_HINT}"
    if preprocessing:
        transform = preprocess_mammogram(image.mammogram, image.breast, preprocessing).placement
        lost_count, lesion_count = count_lost_lesions(mask, transform)
        if lost_count:
            height, width = transform.shape
            return (
                f"{case.mask}: {lost_count} of its {lesion_count} lesions vanish at the recipe's size of "
                f"{width} × {height}, being too small or outside the breast"
            )
    return None


def _find_duplicate_images(checked_cases: Sequence[CheckedCase]) -> list[list[Case]]:
    cases_by_digest = defaultdict(list)
    for checked in checked_cases:
        cases_by_digest[checked.pixel_digest].append(checked.case)
    return [cases for cases in cases_by_digest.values() if len(cases) > 1]


def _merge_patients_with_duplicates(checked_cases: Sequence[CheckedCase]) -> list[CheckedCase]:
    """Merge patients who share an image, by union-find, so that no generated split separates the duplicates."""
    parents: dict[str, str] = {}

    def find_root(patient: str) -> str:
        while patient in parents:
            patient = parents[patient]
        return patient

    first_patient_by_digest: dict[str, str] = {}
    for checked in checked_cases:
        root = find_root(get_patient_key(checked.case))
        first_root = find_root(first_patient_by_digest.setdefault(checked.pixel_digest, root))
        if first_root != root:
            parents[root] = first_root

    merged_cases = []
    for checked in checked_cases:
        patient = get_patient_key(checked.case)
        case = replace(checked.case, patient=find_root(patient)) if patient in parents else checked.case
        merged_cases.append(replace(checked, case=case))
    return merged_cases


def _format_split(name: str, members: Sequence[CheckedCase]) -> str:
    patient_count = len({get_patient_key(checked.case) for checked in members})
    mask_count = sum(checked.foreground_fraction is not None for checked in members)
    percentages = [100 * checked.foreground_fraction for checked in members if checked.foreground_fraction]
    areas_mm2 = [checked.area_mm2 for checked in members if checked.area_mm2]
    prevalence = f"{len(percentages) / mask_count:.0%}" if mask_count else ""
    sizes = ((percentages, "% of the image"), (areas_mm2, " mm²"))
    areas = "; ".join(_format_median_and_range(values, unit) for values, unit in sizes if values)
    return f"{name:<8}{len(members):>7}{patient_count:>10}{mask_count:>7}{prevalence:>11}  {areas}"


def _format_median_and_range(values: Sequence[float], unit: str) -> str:
    minimum, median, maximum = (
        np.format_float_positional(value, 3, fractional=False, trim="-")
        for value in np.percentile(values, [0, 50, 100])
    )
    return f"{median}{unit} ({minimum} to {maximum})"
