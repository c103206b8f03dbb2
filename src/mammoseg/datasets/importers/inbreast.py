"""INbreast: DICOM files named by id, patient, laterality and view, with contours in property lists."""

import plistlib
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mammoseg.core.errors import MammosegError
from mammoseg.core.types import Mask
from mammoseg.datasets.importers.base import (
    BuiltCase,
    CaseBuilder,
    ImportPlan,
    list_source_files,
    make_failing_builder,
    read_image_shape,
)
from mammoseg.datasets.manifest import Case
from mammoseg.images.io.source import add_path_to_errors
from mammoseg.tables.columns import parse_density, parse_laterality
from mammoseg.tables.reader import read_table

SPACING_MM = 0.07
_IMAGE_NAME = re.compile(
    r"(?P<id>\d+)_(?P<patient>[0-9a-f]+)_MG_(?P<laterality>[LR])_(?P<view>[A-Z]+)(_ANON)?\.dcm", re.IGNORECASE
)

Row = Mapping[str, str]
Polygon = NDArray[np.float64]  # (points, 2), as x and y


def plan_import(source: Path) -> ImportPlan:
    """List the cases of the INbreast download in the directory `source`."""
    paths = list_source_files(source)
    images = {match["id"]: (path, match) for path in paths if (match := _IMAGE_NAME.fullmatch(path.name))}
    if not images:
        raise MammosegError(f"{source}: no DICOM file here is named as INbreast's are, <id>_<patient>_MG_R_CC_ANON.dcm")
    annotations = {
        path.stem: path for path in paths if path.suffix.lower() == ".xml" and "muscle" not in path.parent.name.lower()
    }
    rows = _read_rows_by_id(paths)
    plan: list[tuple[str, CaseBuilder]] = []
    for image_id, (path, name_match) in images.items():
        row = rows.get(image_id, {})
        is_mass_free = _is_mass_free(row, has_annotations=bool(annotations))
        plan.append((path.name, partial(_build_case, path, name_match, annotations.get(image_id), row, is_mass_free)))
    for image_id in rows:
        if image_id not in images:
            plan.append((image_id, make_failing_builder("the image is not in the download")))
    return plan


def _read_rows_by_id(paths: Sequence[Path]) -> dict[str, dict[str, str]]:
    """Merge the release's CSV table and workbook, which have different columns."""
    rows: dict[str, dict[str, str]] = {}
    for path in paths:
        if path.name.lower() in ("inbreast.csv", "inbreast.xls", "inbreast.xlsx"):
            for row in read_table(path, "file_name"):
                if image_id := row.fields["file_name"].removesuffix(".0"):
                    rows.setdefault(image_id, {}).update(row.fields)
    return rows


def _is_mass_free(row: Row, *, has_annotations: bool) -> bool:
    """Test whether a missing annotation file means that the image has no mass, rather than a partial download."""
    if "mass" in row:
        return not row["mass"]
    return row["bi_rads"] == "1" if row.get("bi_rads") else has_annotations


def _build_case(
    image: Path, name_match: re.Match[str], annotation: Path | None, row: Row, is_mass_free: bool
) -> BuiltCase:
    shape = read_image_shape(image)
    mask: Mask | None = np.zeros(shape, bool)
    repairs = []
    if annotation:
        polygons = _read_mass_polygons(annotation)
        mask = rasterize_polygons(polygons, shape)
        max_coordinates = np.array(shape[::-1]) - 0.5
        if any((polygon < -0.5).any() or (polygon > max_coordinates).any() for polygon in polygons):
            repairs.append("a contour crosses the image border, and was clipped")
    elif not is_mass_free:
        mask = None
        repairs.append("its annotation file is not in the download, so it has no mask")
    density = None
    with suppress(ValueError):
        density = parse_density(row.get("acr", ""))
    if density is None:
        repairs.append("the table gives no density, so it is blank")
    patient, view = name_match["patient"], name_match["view"].upper()
    case = Case(
        image,
        patient=patient,
        study=f"{patient}-{row['acquisition_date']}" if row.get("acquisition_date") else "",
        laterality=parse_laterality(name_match["laterality"]),
        view="MLO" if view == "ML" else view,
        density=density,
        pixel_spacing_mm=SPACING_MM,
        columns={"birads": row.get("bi_rads", ""), "has_mass": "" if mask is None else str(int(mask.any()))},
    )
    return BuiltCase(case, mask, repairs)


def _read_mass_polygons(path: Path) -> list[Polygon]:
    polygons = []
    with add_path_to_errors(path):
        for region in plistlib.loads(path.read_bytes())["Images"][0]["ROIs"]:
            if region.get("Name", "").strip().lower() != "mass":
                continue
            polygon = np.array([point.strip("() ").split(",") for point in region["Point_px"]], np.float64)
            if not (polygon.shape[1:] == (2,) and len(polygon) > 2 and np.abs(polygon).max() < 1e6):
                raise MammosegError("a mass's contour is not a polygon")
            polygons.append(polygon)
    return polygons


def rasterize_polygons(polygons: Sequence[Polygon], shape: tuple[int, ...]) -> Mask:
    """Select the pixels whose centres lie inside a polygon. OpenCV's fill includes the edge, which biases areas.

    Args:
        polygons: The contours, in pixel coordinates.
        shape: The mask's shape.
    """
    mask = np.zeros(shape, bool)
    for polygon in polygons:
        x0, y0 = polygon.T
        x1, y1 = np.roll(polygon, -1, axis=0).T
        for y in range(max(0, int(y0.min())), min(shape[0], int(y0.max()) + 1)):
            crosses_row = (y0 <= y) != (y1 <= y)
            fraction_along_edge = (y - y0[crosses_row]) / (y1 - y0)[crosses_row]
            crossings = np.sort(x0[crosses_row] + fraction_along_edge * (x1 - x0)[crosses_row])
            for start, stop in np.ceil(crossings).clip(0).astype(int).reshape(-1, 2):
                mask[y, start:stop] = True
    return mask
