"""The measured views of a breast, from which a task computes a study's values."""

from collections.abc import Iterable
from dataclasses import dataclass

from mammoseg.images.mammogram import Header


def format_view_name(header: Header) -> str:
    """Return the laterality and view, such as `L MLO`. It is blank if the header has neither."""
    return f"{header.laterality} {header.view}".strip()


def is_full_standard_view(header: Header) -> bool:
    """Return whether the image shows the whole breast without magnification or spot compression."""
    return not (header.special_view or header.partial_view)


def is_standard_view_counted(header: Header, measured_headers: Iterable[Header]) -> bool:
    """Return whether a view counts towards its breast's value.

    Every standard view counts. A synthesized view counts only if the breast has no full view of another kind.

    Args:
        header: The view in question.
        measured_headers: The views of the same breast that have a result.
    """
    if header.special_view:
        return False
    if header.kind != "synthesized":
        return True
    return not any(is_full_standard_view(other) and other.kind != "synthesized" for other in measured_headers)


@dataclass(frozen=True)
class MeasuredView[R]:
    """One image, by its path, with a task's result for it."""

    image: str
    header: Header
    result: R


@dataclass(frozen=True)
class BreastViews[R]:
    """One breast in one study.

    Attributes:
        side: L, R, or blank if the laterality is unknown.
        views: The views that have a result.
        complete: False if a view that would have counted was not measured.
    """

    side: str
    views: tuple[MeasuredView[R], ...]
    complete: bool

    @property
    def has_full_view(self) -> bool:
        """Whether a standard view of the whole breast was measured."""
        return any(is_full_standard_view(view.header) for view in self.views)

    @property
    def is_fully_examined(self) -> bool:
        """Whether the absence of a detection means absence: no view is missing, and not all are partial."""
        has_partial_view = any(view.header.partial_view and not view.header.special_view for view in self.views)
        return self.complete and (self.has_full_view or not has_partial_view)


@dataclass(frozen=True)
class IntervalChange:
    """The difference between two studies of one breast, on the same view and kind of image."""

    view: str
    before: float
    now: float
    previous_key: str
    previous_study: str
    previous_date: str

    @property
    def amount(self) -> float:
        """The later value minus the earlier one."""
        return round(self.now - self.before, 4)
