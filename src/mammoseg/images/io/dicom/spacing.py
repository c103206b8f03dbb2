"""The pixel spacing in the plane of the breast, from a DICOM header (PS3.3 10.7.1.1)."""

import math
from dataclasses import dataclass

from pydicom import Dataset

from mammoseg.images.io.dicom.elements import get_functional_group, get_image_shape, get_numbers, has_value
from mammoseg.images.io.dicom.view import is_described_as_magnified
from mammoseg.images.mammogram import Spacing, SpacingSource

_MIN_MAGNIFIED_FACTOR = 1.3  # Contact views have 1.0 to 1.1, and magnification stands start at 1.5.
_MIN_VALID_FACTOR, _MAX_VALID_FACTOR = 0.95, 4.0
_ROUNDING_TOLERANCE = 0.005  # Two spacings within this relative difference are one value at two precisions.
# Vendors measure DistanceSourceToPatient to the support or to the top of the breast, which differ by up to 12%.
_FACTOR_TOLERANCE = 0.15
# GE gives the field of view at the detector and ImagerPixelSpacing at the breast, which differ by 6%.
_FIELD_OF_VIEW_TOLERANCE = 0.08
_ASPECT_RATIO_TOLERANCE = 0.02

_FACTOR_KEYWORD = "EstimatedRadiographicMagnificationFactor"
_FUNCTIONAL_GROUP_BY_KEYWORD = {
    "PixelSpacing": "PixelMeasuresSequence",
    "ImagerPixelSpacing": "FramePixelDataPropertiesSequence",
}


@dataclass(frozen=True)
class HeaderSpacing:
    """The pixel spacing that a header gives.

    Attributes:
        spacing: The spacing, or None if the header has none that can be used.
        warnings: A message for each attribute that was not used.
        is_contradicted: Whether attributes contradict each other, so that a default spacing is unsafe too.
    """

    spacing: Spacing | None
    warnings: tuple[str, ...]
    is_contradicted: bool = False


class _SpacingConflictError(Exception):
    """Header attributes contradict each other. The message names them."""


def read_spacing(dataset: Dataset) -> HeaderSpacing:
    """Return an image's pixel spacing, corrected for magnification and checked against the other attributes.

    Args:
        dataset: The image's data set.
    """
    warnings: list[str] = []
    calibrated = _read_spacing_attribute(dataset, "PixelSpacing", warnings)
    at_detector = _read_spacing_attribute(dataset, "ImagerPixelSpacing", warnings)
    try:
        # A PixelSpacing that equals ImagerPixelSpacing is an uncorrected copy of it.
        if calibrated and not (at_detector and _are_equal(calibrated, at_detector)):
            spacing: Spacing | None = calibrated
        elif at_detector:
            spacing = _correct_for_magnification(dataset, at_detector, warnings)
        else:
            spacing = _read_spacing_attribute(dataset, "NominalScannedPixelSpacing", warnings)
        _check_aspect_ratio(dataset, spacing)
        if spacing:
            _check_field_of_view(dataset, spacing, at_detector)
    except _SpacingConflictError as conflict:
        warnings.append(f"{conflict}, so the pixel spacing is unknown unless a manifest gives pixel_spacing_mm")
        return HeaderSpacing(None, tuple(warnings), is_contradicted=True)
    return HeaderSpacing(spacing, tuple(warnings))


def is_magnified(dataset: Dataset) -> bool:
    """Return whether the magnification factor, the source distances or the two spacings indicate a magnified view.

    Args:
        dataset: The image's data set.
    """
    factors = _read_magnification_factors(dataset)
    calibrated = _read_spacing_attribute(dataset, "PixelSpacing", [])
    at_detector = _read_spacing_attribute(dataset, "ImagerPixelSpacing", [])
    if calibrated and at_detector:
        factors.append(at_detector.mm / calibrated.mm)
    return any(_MIN_MAGNIFIED_FACTOR <= factor <= _MAX_VALID_FACTOR for factor in factors)


def _are_equal(first: Spacing, second: Spacing) -> bool:
    return math.isclose(first.mm, second.mm, rel_tol=_ROUNDING_TOLERANCE)


def _read_spacing_attribute(dataset: Dataset, keyword: SpacingSource, warnings: list[str]) -> Spacing | None:
    """Return one spacing attribute. If it is invalid, append a message to `warnings` and return None."""
    parent = dataset
    if keyword in _FUNCTIONAL_GROUP_BY_KEYWORD:
        functional_group = get_functional_group(dataset, _FUNCTIONAL_GROUP_BY_KEYWORD[keyword])
        if has_value(functional_group, keyword):
            parent = functional_group
    if not has_value(parent, keyword):
        return None
    values = get_numbers(parent, keyword)
    if len(values) not in (1, 2) or min(values) <= 0:
        warnings.append(f"{keyword} is not a pair of positive numbers, and was ignored")
        return None
    return _discard_if_implausible(dataset, Spacing(row=values[0], column=values[-1], source=keyword), warnings)


def _discard_if_implausible(dataset: Dataset, spacing: Spacing, warnings: list[str]) -> Spacing | None:
    if spacing.is_plausible_for(get_image_shape(dataset)):
        return spacing
    warnings.append(f"{spacing.source} of {spacing.mm:.3g} mm is impossible for this image, and was ignored")
    return None


def _read_magnification_factors(dataset: Dataset) -> list[float]:
    """Return the declared factor, then the ratio of the source distances. Some systems write 0 for an unknown value."""
    factors = get_numbers(dataset, _FACTOR_KEYWORD)[:1]
    source_to_detector = get_numbers(dataset, "DistanceSourceToDetector")
    source_to_patient = get_numbers(dataset, "DistanceSourceToPatient")
    if source_to_detector and source_to_patient and source_to_patient[0]:
        factors.append(source_to_detector[0] / source_to_patient[0])
    return [factor for factor in factors if factor]


def _correct_for_magnification(dataset: Dataset, at_detector: Spacing, warnings: list[str]) -> Spacing | None:
    """Divide ImagerPixelSpacing by the magnification factor, which is 1 if the header gives none."""
    factors = _read_magnification_factors(dataset)
    valid_factors = [factor for factor in factors if _MIN_VALID_FACTOR <= factor <= _MAX_VALID_FACTOR]
    is_factor_unreadable = has_value(dataset, _FACTOR_KEYWORD) and not get_numbers(dataset, _FACTOR_KEYWORD)
    if not valid_factors and (factors or is_factor_unreadable):
        warnings.append(f"ImagerPixelSpacing was ignored: {_FACTOR_KEYWORD} or the source distances are invalid")
        return None
    if len(valid_factors) == 2 and not math.isclose(*valid_factors, rel_tol=_FACTOR_TOLERANCE):
        raise _SpacingConflictError(
            f"{_FACTOR_KEYWORD} is {valid_factors[0]:.3g}, but DistanceSourceToDetector / DistanceSourceToPatient "
            f"is {valid_factors[1]:.3g}"
        )
    factor = valid_factors[0] if valid_factors else 1.0
    if factor < _MIN_MAGNIFIED_FACTOR and is_described_as_magnified(dataset):
        raise _SpacingConflictError(f"the view is magnified, but no {_FACTOR_KEYWORD} corrects its ImagerPixelSpacing")
    corrected = Spacing(row=at_detector.row / factor, column=at_detector.column / factor, source=at_detector.source)
    return _discard_if_implausible(dataset, corrected, warnings)


def _check_aspect_ratio(dataset: Dataset, spacing: Spacing | None) -> None:
    """Raise if PixelAspectRatio contradicts the spacing, or the square pixels that a default spacing would imply."""
    sizes = get_numbers(dataset, "PixelAspectRatio")
    if len(sizes) != 2 or min(sizes) <= 0:
        return
    vertical_size, horizontal_size = sizes
    spacing_ratio = spacing.row / spacing.column if spacing else 1.0
    if math.isclose(vertical_size / horizontal_size, spacing_ratio, rel_tol=_ASPECT_RATIO_TOLERANCE):
        return
    conflict = f"contradicts {spacing.source}" if spacing else "declares pixels that are not square"
    raise _SpacingConflictError(f"PixelAspectRatio {vertical_size:g}:{horizontal_size:g} {conflict}")


def _check_field_of_view(dataset: Dataset, spacing: Spacing, at_detector: Spacing | None) -> None:
    """Raise if FieldOfViewDimensions shows that the image was resampled without an update of its spacing."""
    functional_group = get_functional_group(dataset, "FieldOfViewSequence")
    field_mm = get_numbers(dataset, "FieldOfViewDimensions") or get_numbers(
        functional_group, "FieldOfViewDimensionsInFloat"
    )
    if len(field_mm) != 2 or min(field_mm) <= 0:
        return
    rows, columns = get_image_shape(dataset)
    # The field of view is defined at the detector, but some systems give it at the breast.
    scales = [1.0, *_read_magnification_factors(dataset)]
    if at_detector and at_detector.mm > spacing.mm:
        scales.append(at_detector.mm / spacing.mm)
    height_mm, width_mm = rows * spacing.row, columns * spacing.column
    if not any(_matches_field_of_view((height_mm * scale, width_mm * scale), field_mm) for scale in scales):
        raise _SpacingConflictError(
            f"FieldOfViewDimensions is {field_mm[0]:.0f} × {field_mm[1]:.0f} mm, but {spacing.source} makes the "
            f"image {height_mm:.0f} × {width_mm:.0f} mm"
        )


def _matches_field_of_view(extent_mm: tuple[float, float], field_mm: list[float]) -> bool:
    """Return whether an image's extent equals the field of view, or is a crop of it along one axis."""

    def is_close(first: float, second: float) -> bool:
        return math.isclose(first, second, rel_tol=_FIELD_OF_VIEW_TOLERANCE)

    # Systems disagree about the order of the two dimensions, so they are compared by size.
    short_extent, long_extent = sorted(extent_mm)
    short_field, long_field = sorted(field_mm)
    has_same_aspect_ratio = math.isclose(short_extent / long_extent, short_field / long_field, rel_tol=0.03)
    if has_same_aspect_ratio:
        return is_close(long_extent, long_field)
    return any(is_close(extent, field) for extent in extent_mm for field in field_mm)
