"""Descriptions of table columns, from which the tables, the report and the data dictionary are built."""

from dataclasses import dataclass
from typing import Literal

RowFields = dict[str, object]
"""Part of a table row, by column name. None is written as a blank field, which means "not measured"."""

DataType = Literal["integer", "float", "boolean", "category", "text", "date"]


@dataclass(frozen=True)
class Column:
    """A column of images.csv, studies.csv or a table of findings.

    Attributes:
        name: The column's header.
        description: One line for a data dictionary.
        data_type: The type of its values. A boolean is written as 0 or 1.
        unit: The unit of a number, or blank.
        categories: The values of a categorical column, if they are a fixed set.
        shareable: Whether a de-identified export may contain a task's column.
    """

    name: str
    description: str
    data_type: DataType = "text"
    unit: str = ""
    categories: tuple[str, ...] = ()
    shareable: bool = False


@dataclass(frozen=True)
class ReportColumn:
    """A table column that the HTML report displays.

    Attributes:
        column: The name of the table column.
        title: The heading in the report.
        digits: The number of decimal places.
        categories: The values of a categorical column, in ascending order.
        signed: Whether the value is a change, which is displayed with its sign.
    """

    column: str
    title: str
    digits: int = 0
    categories: tuple[str, ...] = ()
    signed: bool = False
