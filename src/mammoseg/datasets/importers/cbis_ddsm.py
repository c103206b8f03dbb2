"""The mass cases of CBIS-DDSM, from the archive's DICOM download or from Kaggle's JPEG copy.

The tables' paths match no download, so files are located by series UID, and a mask is told from its crop by content.
"""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from mammoseg.core.errors import MammosegError
from mammoseg.core.types import Mask
from mammoseg.core.warning_filter import suppress_library_warnings
from mammoseg.datasets.importers.base import (
    BuiltCase,
    ImportPlan,
    list_source_files,
    read_image_shape,
    resize_mask_to_image,
)
from mammoseg.datasets.manifest import Case, Split
from mammoseg.images.io.dicom.elements import get_short_text
from mammoseg.images.io.dicom.parser import salvage_header
from mammoseg.images.io.raster import binarize_mask, is_mask_like
from mammoseg.images.io.read import read_mask_values
from mammoseg.tables.columns import parse_density, parse_laterality
from mammoseg.tables.reader import read_table

_TABLE_NAME = re.compile(r"mass.case.description.(train|test).set.*\.csv", re.IGNORECASE)
_UID = re.compile(r"\d+(\.\d+){3,}")
_IMAGE_COLUMN, _CROP_COLUMN, _MASK_COLUMN = "image_file_path", "cropped_image_file_path", "roi_mask_file_path"
_REQUIRED_COLUMNS = {"patient_id", "left_or_right_breast", "image_view", _IMAGE_COLUMN, _CROP_COLUMN, _MASK_COLUMN}
_MIN_MASK_SIZE_RATIO = 0.25  # of the image's pixel count; a smaller file is a crop
_MAX_FOREGROUND_FRACTION = 0.9

Row = Mapping[str, str]
SeriesIndex = Mapping[str, Sequence[Path]]


def plan_import(source: Path) -> ImportPlan:
    """List the mass cases of the CBIS-DDSM download in the directory `source`."""
    paths = list_source_files(source)
    tables: dict[Split, Path] = {}
    for path in paths:
        if match := _TABLE_NAME.fullmatch(path.name):
            tables.setdefault("train" if match[1].lower() == "train" else "test", path)
    if not tables:
        raise MammosegError(
            f"{source}: put the data set's mass_case_description_train_set.csv and ..._test_set.csv in this directory"
        )
    rows_by_image: dict[tuple[str, Split], list[Row]] = defaultdict(list)
    for split, table in sorted(tables.items(), reverse=True):
        for row in read_table(table, "patient_id"):
            if missing_columns := sorted(name for name in _REQUIRED_COLUMNS if not row.fields.get(name)):
                raise MammosegError(f"{table}: row {row.number} has no {', '.join(missing_columns)}")
            image_name = row.fields[_IMAGE_COLUMN].split("/")[0]
            rows_by_image[image_name, split].append(row.fields)
    series_index = _index_series(paths)
    return [(name, partial(_build_case, rows, split, series_index)) for (name, split), rows in rows_by_image.items()]


def _index_series(paths: Sequence[Path]) -> SeriesIndex:
    """Group files by series UID: from the archive's metadata.csv, else the directory's name, else the header."""
    uid_by_directory = {}
    for table in (path for path in paths if path.name.lower() == "metadata.csv"):
        with suppress(MammosegError):  # The headers have the same information.
            for row in read_table(table, "series_uid"):
                location = row.fields.get("file_location", "").replace("\\", "/")
                uid_by_directory[table.parent / location] = row.fields["series_uid"]
    series_index = defaultdict(list)
    for path in paths:
        if path.suffix.lower() in (".dcm", ".jpg", ".jpeg", ".png", ""):
            directory_uid = path.parent.name if _UID.fullmatch(path.parent.name) else ""
            series_index[uid_by_directory.get(path.parent) or directory_uid or _read_series_uid(path)].append(path)
    return series_index


def _read_series_uid(path: Path) -> str:
    with suppress(MammosegError, OSError), suppress_library_warnings():  # Its case is then excluded as missing.
        return get_short_text(salvage_header(path), "SeriesInstanceUID")
    return ""


def _get_series_files(row: Row, column: str, series_index: SeriesIndex) -> Sequence[Path]:
    path_parts = row[column].split("/")
    return series_index.get(path_parts[2], ()) if len(path_parts) > 2 else ()


def _build_case(rows: Sequence[Row], split: Split, series_index: SeriesIndex) -> BuiltCase:
    """Build one image's case from its `rows`, of which there is one per mass."""
    first_row = rows[0]
    shapes = {path: read_image_shape(path) for path in _get_series_files(first_row, _IMAGE_COLUMN, series_index)}
    if not shapes:
        raise MammosegError("the image is not in the download")
    image = max(shapes, key=lambda path: math.prod(shapes[path]))
    repairs: list[str] = []
    mask = np.logical_or.reduce([_read_mass_mask(row, shapes[image], series_index, repairs) for row in rows])
    try:
        laterality = parse_laterality(first_row["left_or_right_breast"])
    except ValueError as error:
        raise MammosegError(f"left or right breast {error}") from None
    density = None
    try:
        density = parse_density(first_row.get("breast_density", ""))
    except ValueError:
        repairs.append("no valid density, so it is blank")
    pathology = "benign" if first_row.get("pathology") else ""
    if any(row.get("pathology", "").upper() == "MALIGNANT" for row in rows):
        pathology = "malignant"
    case = Case(
        image,
        patient=first_row["patient_id"],
        split=split,
        laterality=laterality,
        view=first_row["image_view"].upper(),
        density=density,
        columns={
            "pathology": pathology,
            "subtlety": min(row.get("subtlety", "") for row in rows),
            "masses": str(len(rows)),
        },
    )
    return BuiltCase(case, mask, repairs)


def _read_mass_mask(row: Row, shape: tuple[int, ...], series_index: SeriesIndex, repairs: list[str]) -> Mask:
    """Read the largest two-valued file in the mass's mask series and crop series."""
    mask_series = _get_series_files(row, _MASK_COLUMN, series_index)
    crop_series = _get_series_files(row, _CROP_COLUMN, series_index)
    candidates = {}
    for path in dict.fromkeys([*mask_series, *crop_series]):
        values = read_mask_values(path)
        if values.size >= _MIN_MASK_SIZE_RATIO * math.prod(shape) and is_mask_like(values):
            mask = binarize_mask(values)
            if 0 < mask.mean() < _MAX_FOREGROUND_FRACTION:
                candidates[path] = mask
    if not candidates:
        raise MammosegError(f"the download has no usable mask for mass {row.get('abnormality_id', '')}".strip())
    mask_path = max(candidates, key=lambda path: candidates[path].size)
    if mask_path not in mask_series:
        repairs.append("mask taken from the crop's series")
    return resize_mask_to_image(candidates[mask_path], shape, mask_path, repairs)
