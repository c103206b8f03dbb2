"""The manifest: a table with one row per image."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from mammoseg.core.errors import MammosegError, format_error_list
from mammoseg.core.filesystem import make_absolute, write_csv
from mammoseg.images.loading import LoadedImage, load_image
from mammoseg.images.mammogram import ImageKind
from mammoseg.images.view_names import is_special_view
from mammoseg.tables.columns import COLUMNS, parse_cell, stream_rows
from mammoseg.tables.reader import TEXT_SUFFIXES, WORKBOOK_SUFFIXES, normalize_column_name

Split = Literal["train", "val", "test"]
MANIFEST_SUFFIXES = TEXT_SUFFIXES | WORKBOOK_SUFFIXES

PATH_FIELDS = ("image", "mask", "ignore_mask")
_DESCRIPTIVE_FIELDS = ("issuer", "accession", "age", "manufacturer", "device", "kind", "implant")
_HEADER_FIELDS = ("patient", "study", "study_date", "laterality", "view", *_DESCRIPTIVE_FIELDS)
_PARSED_FIELDS = (
    *("patient", "study", "study_date", "split", "laterality", "view", "density", "pixel_spacing_mm"),
    *_DESCRIPTIVE_FIELDS,
)


@dataclass(frozen=True)
class Case:
    """One row of a manifest. Paths are absolute.

    Attributes:
        ignore_mask: The pixels that are neither trained on nor scored, unless they are also in `mask`.
        density: The BI-RADS density category, from 1 (A) to 4 (D).
        columns: Every cell as text. A column such as `MRN` also appears under its canonical name.
        synonyms: The canonical name of each such column.
    """

    image: Path
    mask: Path | None = None
    patient: str = ""
    study: str = ""
    study_date: str = ""  # YYYY-MM-DD
    split: Split | None = None
    laterality: Literal["L", "R", ""] = ""
    view: str = ""
    density: int | None = None
    pixel_spacing_mm: float | None = None
    columns: Mapping[str, str] = field(default_factory=dict, compare=False)
    synonyms: Mapping[str, str] = field(default_factory=dict, compare=False)
    issuer: str = ""
    accession: str = ""
    age: int | None = None
    manufacturer: str = ""
    device: str = ""
    kind: ImageKind = ""
    implant: bool | None = None
    ignore_mask: Path | None = None

    def load_image(self, default_spacing_mm: float | None = None, *, trusted: bool = True) -> LoadedImage:
        """Load the image with this row's spacing, laterality, view and other header overrides.

        Args:
            default_spacing_mm: The pixel spacing to use if neither the row nor the header has one.
            trusted: Accept the image even if quality control does not recognise one breast in it.
        """
        return load_image(
            self.image,
            header_overrides=self.get_header_overrides(),
            spacing_mm=self.pixel_spacing_mm,
            default_spacing_mm=default_spacing_mm,
            trusted=trusted,
        )

    def get_value(self, column: str) -> str:
        """Return the cell of `column`, in its canonical spelling if the column is a built-in one."""
        column = self.synonyms.get(column, column)
        if column in _PARSED_FIELDS:
            value = _format_cell(getattr(self, column))
            if value or not COLUMNS[column].ignore_invalid:
                return value
        return _normalize_cell(column, self.columns.get(column, ""))

    def matches(self, expected_values: Mapping[str, object]) -> bool:
        """Test whether each column in `expected_values` has that value, in any accepted spelling."""
        for heading, expected in expected_values.items():
            column = normalize_column_name(heading)
            expected_cell = _normalize_cell(self.synonyms.get(column, column), str(expected))
            if self.get_value(column).lower() != expected_cell.lower():
                return False
        return True

    def get_header_overrides(self) -> dict[str, object]:
        """Return the `Header` fields that this row specifies. They override the file's."""
        overrides = {name: getattr(self, name) for name in _HEADER_FIELDS if self._has_value(name)}
        if is_special_view(self.view):
            overrides["special_view"] = True
        return overrides

    def get_blank_fields(self) -> set[str]:
        """Return the `Header` fields, and `pixel_spacing_mm`, that have a column but no value in this row."""
        names = (*_HEADER_FIELDS, "pixel_spacing_mm")
        return {name for name in names if name in self.columns and not self._has_value(name)}

    def get_extra_columns(self) -> dict[str, str]:
        """Return the cells other than the paths, the spacing and the header overrides.

        An age, kind or implant that could not be parsed, such as `50-59`, is returned as `age_as_given` and so on.
        """
        builtin_columns = {*PATH_FIELDS, *_HEADER_FIELDS, "pixel_spacing_mm", *self.synonyms}
        extra_columns = {name: self.get_value(name) for name in self.columns if name not in builtin_columns}
        for name in _DESCRIPTIVE_FIELDS:
            if not self._has_value(name) and (cell := self.get_value(name)):
                extra_columns[f"{name}_as_given"] = cell
        return extra_columns

    def _has_value(self, name: str) -> bool:
        return getattr(self, name) not in (None, "")


def _format_cell(value: object) -> str:
    if value is None:
        return ""
    return str(int(value) if isinstance(value, bool) else value)


def _normalize_cell(column: str, cell: str) -> str:
    """Return the canonical spelling of `cell`, or `cell` itself if it has none."""
    if column in COLUMNS:
        with suppress(ValueError):
            return _format_cell(parse_cell(COLUMNS[column], cell))
    return cell


def read_manifest(path: Path) -> list[Case]:
    """Read every row of the manifest at `path`. One error lists all the cells that cannot be parsed."""
    return list(stream_manifest(path))


def stream_manifest(path: Path) -> Iterator[Case]:
    """Yield the rows of the manifest at `path` one at a time. Any error is raised after the last row."""
    directory = make_absolute(path).parent
    errors = []
    row_count = 0
    for row in stream_rows(path, "image"):
        row_count += 1
        if "image" not in row.values:
            errors.append(f"row {row.number}: no image")
            continue
        values = {name: value for name, value in row.values.items() if name in _PARSED_FIELDS}
        values |= {name: make_absolute(directory / row.values[name]) for name in PATH_FIELDS if name in row.values}
        synonyms = {name: canonical for name, canonical in row.canonical_names.items() if name != canonical}
        canonical_cells = {
            canonical: row.fields.get(canonical) or row.fields[name] for name, canonical in synonyms.items()
        }
        yield Case(**values, columns=row.fields | canonical_cells, synonyms=synonyms)
    if errors:
        raise MammosegError(format_error_list(str(path), errors))
    if not row_count:
        raise MammosegError(f"{path}: the manifest has no rows")


def write_manifest(path: Path, cases: Iterable[Case]) -> None:
    """Write a CSV manifest without its blank columns.

    Args:
        path: The file to write. The paths in it are relative to its directory.
        cases: The rows.
    """
    directory = path.parent.resolve()
    rows = []
    for case in cases:
        row = {name: _format_relative_path(getattr(case, name), directory) for name in PATH_FIELDS}
        for name in (*_PARSED_FIELDS, *case.columns):
            if name not in row and name not in case.synonyms:
                row[name] = case.get_value(name)
        rows.append(row)
    used_columns = {name for row in rows for name, cell in row.items() if cell}
    all_columns = dict.fromkeys(["image", *(name for row in rows for name in row)])
    write_csv(path, [name for name in all_columns if name in used_columns or name == "image"], rows)


def _format_relative_path(path: Path | None, directory: Path) -> str:
    if path is None:
        return ""
    path = path.parent.resolve() / path.name
    text = Path(os.path.relpath(path, directory) if path.drive == directory.drive else path).as_posix()
    # The prefix keeps a name such as `=a.png` from being escaped as a spreadsheet formula.
    return text if text[0].isalnum() or text[0] in "./" else f"./{text}"
