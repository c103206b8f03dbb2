"""Workbooks are read like CSV files, and a distant stray cell cannot exhaust memory."""

import tracemalloc
import zipfile
from datetime import date

import pytest
import xlsxwriter
import xlwt

from mammoseg.core.errors import MammosegError
from mammoseg.datasets.manifest import read_manifest
from mammoseg.tables.reader import read_table


def write_xlsx(path, stray_cell="D1", last_density=3):
    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_column("B3", ["image", "a.png", "b.png"])
        sheet.write_column("C3", ["density", 2, last_density])
        sheet.write_blank("XFD1048576", None, workbook.add_format({"bold": True}))
        sheet.write(stray_cell, " ")
    return path


def write_xls(path, stray_cell, sheet_count=1):
    workbook = xlwt.Workbook()
    for sheet_index in range(sheet_count):
        sheet = workbook.add_sheet(f"sheet {sheet_index}")
        for column, (heading, value) in enumerate({"patient": 123, "ldl": 3.5, "smoker": True}.items()):
            sheet.write(1, column, heading)
            sheet.write(2, column, value)
        sheet.write(1, 3, "visit")
        sheet.write(2, 3, date(2020, 3, 31), xlwt.easyxf(num_format_str="DD/MM/YYYY"))
        sheet.write(*stray_cell, "x")
    workbook.save(path)
    return path


def write_ods(path, repeated_cell_attributes):
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    rows = "".join(f"<table:table-row>{cell.format(text)}</table:table-row>" for text in ("image", "a.png"))
    rows += '<table:table-row table:number-rows-repeated="1000000">'
    rows += f'<table:table-cell table:number-columns-repeated="50" {repeated_cell_attributes}/></table:table-row>'
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="s">{rows}</table:table>')
    return path


@pytest.mark.slow
def test_xlsx_size_is_checked_before_it_is_read(tmp_path):
    assert [case.density for case in read_manifest(write_xlsx(tmp_path / "m.xlsx", "A50000"))] == [2, 3]
    with pytest.raises(MammosegError, match="row 5: density"):
        read_manifest(write_xlsx(tmp_path / "m.xlsx", last_density=7))
    with pytest.raises(MammosegError, match=r"m\.xlsx: the cell in row 1,048,576, column 27 .* limit"):
        read_manifest(write_xlsx(tmp_path / "m.xlsx", "AA1048576"))


def test_xls_values_are_read_as_text(tmp_path):
    (row,) = read_table(write_xls(tmp_path / "m.xls", stray_cell=(900, 20)), "patient")[:1]
    assert (row.number, row.fields) == (3, {"patient": "123", "ldl": "3.5", "smoker": "True", "visit": "2020-03-31"})


def test_xls_with_a_distant_cell_is_refused_without_allocating_its_grid(tmp_path):
    path = write_xls(tmp_path / "m.xls", stray_cell=(65535, 255), sheet_count=8)
    tracemalloc.start()
    try:
        with pytest.raises(MammosegError, match=r"m\.xls: the cell in row 65,536, column 256 .* limit"):
            read_table(path, "patient")
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 50 * 2**20


def test_ods_may_repeat_empty_cells_but_not_values(tmp_path):
    assert len(read_manifest(write_ods(tmp_path / "m.ods", ""))) == 1
    with pytest.raises(MammosegError, match="limit"):
        read_manifest(write_ods(tmp_path / "m.ods", 'office:value-type="float" office:value="1"'))
