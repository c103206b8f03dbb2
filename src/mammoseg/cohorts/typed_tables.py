"""Writing a table as both CSV and Parquet, and the data dictionary that describes its columns."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from typing import Any

from mammoseg.core.filesystem import open_csv_writer, write_csv
from mammoseg.results.record import escape_surrogates
from mammoseg.tasks.columns import Column, RowFields

DATA_DICTIONARY_FILE = "data_dictionary.csv"
_DICTIONARY_COLUMNS = ("table", "column", "type", "unit", "categories", "description")
_PARQUET_TYPES = {
    "integer": "int64",
    "float": "float64",
    "boolean": "bool",
    "date": "date32",
    "category": "string",
    "text": "string",
}
_ROWS_PER_GROUP = 5_000


def get_parquet_name(csv_name: str) -> str:
    """Return the name of the Parquet file that accompanies the file `csv_name`."""
    return csv_name.removesuffix(".csv") + ".parquet"


@contextmanager
def open_typed_table(
    csv_path: Path, parquet_path: Path, columns: Sequence[Column]
) -> Iterator[Callable[[RowFields], None]]:
    """Yield a function that appends a row to both files. A blank field is null in the Parquet file.

    Args:
        csv_path: The CSV file.
        parquet_path: The Parquet file. It is written in place, so pass a temporary path.
        columns: The columns, whose data types become the Parquet schema.
    """
    import pyarrow as pa
    from pyarrow.parquet import ParquetWriter

    schema = pa.schema(
        pa.field(column.name, _PARQUET_TYPES[column.data_type], metadata={"description": column.description})
        for column in columns
    )
    pending_rows: list[RowFields] = []
    with (
        open_csv_writer(csv_path, [column.name for column in columns]) as write_csv_row,
        parquet_path.open("wb") as parquet_file,
        ParquetWriter(parquet_file, schema) as parquet_writer,
    ):

        def flush() -> None:
            arrays = [_convert_column(pending_rows, column) for column in columns]
            parquet_writer.write_batch(pa.record_batch(arrays, schema=schema))
            pending_rows.clear()

        def write_row(row: RowFields) -> None:
            write_csv_row(row)
            pending_rows.append(row)
            if len(pending_rows) == _ROWS_PER_GROUP:
                flush()

        yield write_row
        if pending_rows:
            flush()


def write_data_dictionary(path: Path, columns_by_table: Mapping[str, Sequence[Column]]) -> None:
    """Write one row for every column of every table.

    Args:
        path: The CSV file to write.
        columns_by_table: The columns, by the table's file name.
    """
    rows = (
        {
            "table": table_name,
            "column": column.name,
            "type": column.data_type,
            "unit": column.unit,
            "categories": " | ".join(column.categories),
            "description": column.description,
        }
        for table_name, columns in columns_by_table.items()
        for column in columns
    )
    write_csv(path, _DICTIONARY_COLUMNS, rows)


def _convert_column(rows: Sequence[RowFields], column: Column) -> list[object]:
    """Return a column's values as the Python types of its Parquet type.

    Other text in a column of numbers or dates is the user's marker of a missing value, such as `NA`.
    """
    values: list[Any] = [row.get(column.name) for row in rows]
    if column.data_type in ("text", "category"):
        return [None if value in (None, "") else escape_surrogates(str(value)) for value in values]
    if column.data_type == "date":
        texts = (str(value) for value in values)
        return [date.fromisoformat(text) if text[:1].isdecimal() else None for text in texts]
    converters: dict[str, Callable[[Any], object]] = {"float": float, "integer": round, "boolean": bool}
    convert = converters[column.data_type]
    return [None if value is None or isinstance(value, str) else convert(value) for value in values]
