"""Reading of xlsx, ods and xls workbooks, within limits on their size."""

import io
import re
import zipfile
from collections.abc import Iterable, Iterator
from datetime import date
from pathlib import Path
from typing import Any, Literal
from xml.parsers import expat

from mammoseg.core.errors import MammosegError, describe_error
from mammoseg.core.warning_filter import suppress_library_warnings

MAX_CELLS = 5_000_000
MAX_UNPACKED_BYTES = 256 * 2**20
_XLS_SIGNATURE = b"\xd0\xcf\x11\xe0"
_SHEET_MEMBER = re.compile(r"content\.xml|xl/(.*/)?[^/]*sheet[^/]*\.xml|xl/worksheets/[^/]*", re.IGNORECASE)

NumberedRows = Iterator[tuple[int, list[str]]]  # each row's number as an editor shows it, and its fields


def read_sheets(path: Path) -> list[NumberedRows]:
    """Return the non-empty rows of each non-empty sheet, as text.

    Args:
        path: An xlsx, ods or xls file.
    """
    try:
        with path.open("rb") as file:
            is_xls = file.read(len(_XLS_SIGNATURE)) == _XLS_SIGNATURE
        with suppress_library_warnings():
            return _read_xls_sheets(path) if is_xls else _read_xml_sheets(path)
    except (KeyboardInterrupt, SystemExit, MammosegError):
        raise
    except BaseException as error:  # A panic in the Rust reader is not an Exception.
        raise MammosegError(f"not a readable workbook ({describe_error(error)})") from None


def _read_xml_sheets(path: Path) -> list[NumberedRows]:
    """calamine allocates each sheet's whole bounding rectangle, so that is measured first."""
    from python_calamine import load_workbook

    _check_xml_size(path)
    with load_workbook(path) as workbook:
        sheets = [workbook.get_sheet_by_name(name) for name in workbook.sheet_names]
        return [_iter_numbered_rows(sheet.iter_rows()) for sheet in sheets if sheet.end]


def _read_xls_sheets(path: Path) -> list[NumberedRows]:
    """Unlike calamine, xlrd loads one sheet at a time, and does not pad its rows to a rectangle."""
    import xlrd

    sheets = []
    cell_count = 0
    with xlrd.open_workbook(str(path), logfile=io.StringIO(), on_demand=True, ragged_rows=True) as workbook:
        for sheet in workbook:
            cell_count += sheet.nrows * sheet.ncols
            _check_cell_count(cell_count, sheet.nrows, sheet.ncols)
            rows = []
            for cells in sheet.get_rows():
                values = [_get_xls_value(cell, workbook.datemode) for cell in cells]
                rows.append(values + [""] * (sheet.ncols - len(values)))
            sheets.append(_iter_numbered_rows(rows))
    return sheets


def _get_xls_value(cell: Any, date_mode: Literal[0, 1]) -> object:
    import xlrd

    if cell.ctype == xlrd.XL_CELL_DATE and cell.value >= 1:  # below 1 it is a time of day
        moment = xlrd.xldate_as_datetime(cell.value, date_mode)
        return moment.date() if cell.value.is_integer() else moment
    if cell.ctype == xlrd.XL_CELL_BOOLEAN:
        return bool(cell.value)
    if cell.ctype == xlrd.XL_CELL_ERROR:
        return ""
    return cell.value


def _iter_numbered_rows(rows: Iterable[list[Any]]) -> NumberedRows:
    for number, values in enumerate(rows, 1):
        if values.count("") < len(values):
            yield number, [_format_value(value) for value in values]


def _format_value(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, date):
        return value.isoformat()
    return str(value).strip()


def _check_cell_count(cell_count: int, row: int, column: int) -> None:
    if cell_count > MAX_CELLS:
        raise MammosegError(
            f"the cell in row {row:,}, column {column:,} takes the workbook over the limit of "
            f"{MAX_CELLS:,} cells; delete what lies outside the table (a space counts), or save it as CSV"
        )


def _check_xml_size(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise MammosegError(f"it unpacks to over the limit of {MAX_UNPACKED_BYTES >> 20} MB; save it as CSV")
        tracker = _SheetSizeTracker()
        for name in filter(_SHEET_MEMBER.fullmatch, archive.namelist()):
            parser = expat.ParserCreate()
            parser.StartElementHandler = tracker.handle_element
            with archive.open(name) as member:
                parser.ParseFile(member)


class _SheetSizeTracker:
    """Follows the XML of xlsx or ods sheets, and raises once their bounding rectangles exceed `MAX_CELLS`."""

    def __init__(self) -> None:
        self._cells_in_previous_sheets = 0
        self._row = self._column = self._height = self._width = 0

    def handle_element(self, element: str, attributes: dict[str, str]) -> None:
        match element.rpartition(":")[2]:
            case "sheetData" | "table":
                self._cells_in_previous_sheets += self._height * self._width
                self._row = self._column = self._height = self._width = 0
            case "row":
                self._row = int(attributes.get("r", self._row + 1))
                self._column = 0
            case "table-row":
                self._row += int(attributes.get("table:number-rows-repeated", 1))
                self._column = 0
            case "c":
                self._move_to_cell(attributes.get("r", ""))
            case "table-cell" | "covered-table-cell":
                self._column += int(attributes.get("table:number-columns-repeated", 1))
                if "office:value-type" in attributes:
                    self._include_current_cell()
            case "v" | "is":
                self._include_current_cell()

    def _move_to_cell(self, reference: str) -> None:
        """Move to a cell such as `AB12`, or to the next one if `reference` is not valid."""
        match = re.fullmatch(r"([A-Z]+)(\d+)", reference.upper())
        if not match:
            self._column += 1
            return
        self._row = int(match[2])
        self._column = 0
        for letter in match[1]:
            self._column = 26 * self._column + ord(letter) - ord("A") + 1

    def _include_current_cell(self) -> None:
        self._height = max(self._height, self._row)
        self._width = max(self._width, self._column)
        _check_cell_count(self._cells_in_previous_sheets + self._height * self._width, self._row, self._column)
