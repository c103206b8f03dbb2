"""Which built-in columns enter a de-identified export, and what becomes of their values.

A column passes only if it is on an allowlist. Text in it passes only if it is a known category, since headers and
manifests can put free text into almost any field.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import date
from functools import lru_cache

from mammoseg.exports.pseudonyms import AGE_CAP, PatientPseudonym, Pseudonymizer
from mammoseg.studies.dates import is_plausible_date
from mammoseg.tasks.columns import Column, RowFields
from mammoseg.tasks.registry import TASKS

WITHHELD = "other"

# Besides the columns that are marked as shareable.
_ALLOWED_COLUMNS = {
    *("status", "study_date", "age", "sex", "implant", "images", "complete", "kind", "compressed_thickness_mm"),
    *("laterality", "view", "special_view", "partial_view"),
    *("width", "height", "pixel_spacing_mm", "spacing_source", "breast_area_mm2"),
}
# The kind is an input of the HMAC, and the prefix of the pseudonym.
_PSEUDONYM_KINDS = {
    "device": "device",
    "institution": "institution",
    "site": "site",
    "reader": "reader",
    "reviewed_by": "reader",
}
_VIEW_WORDS = {"L", "R", "CC", "MLO", "ML", "LM", "LMO", "XCC", "XCCL", "XCCM", "FB", "SIO", "ISO"}
_MODEL_DIGEST = re.compile(r"@([0-9a-f]{10})$")
_SHORT_NUMBER = re.compile(r"\d{1,3}(\.\d{1,4})?")


def select_columns(columns: Iterable[Column]) -> list[Column]:
    """Return those of `columns` that may be exported, each described as it is exported."""
    selected = []
    for column in columns:
        if column.name in _PSEUDONYM_KINDS:
            selected.append(replace(column, description=f"{column.description} (pseudonym)", categories=()))
        elif _is_model_column(column.name):
            selected.append(replace(column, description=f"{column.description} (its digest only)"))
        elif column.name == "age":
            selected.append(replace(column, description=f"{column.description}; {AGE_CAP} means {AGE_CAP} or over"))
        elif column.shareable or column.name in _ALLOWED_COLUMNS:
            suffix = " (shifted)" if column.data_type == "date" else ""
            selected.append(replace(column, description=column.description + suffix))
    return selected


class AllowlistFilter:
    """De-identifies the values of built-in columns.

    Args:
        pseudonymizer: The source of the pseudonyms of devices, institutions, sites and readers.

    Attributes:
        withheld_counts: By column name, the number of values that were replaced by `WITHHELD`.
    """

    def __init__(self, pseudonymizer: Pseudonymizer) -> None:
        self._make_pseudonym = lru_cache(maxsize=1024)(pseudonymizer.make_pseudonym)
        self.withheld_counts: Counter[str] = Counter()

    def filter_row(self, row: Mapping[str, object], columns: Sequence[Column], patient: PatientPseudonym) -> RowFields:
        """Return the de-identified fields of one row.

        Args:
            row: The original fields.
            columns: The columns to export, from `select_columns`.
            patient: The pseudonym of the row's patient, which has the date shift.
        """
        fields: RowFields = {}
        for column in columns:
            value = row.get(column.name)
            if isinstance(value, (int, float)):
                fields[column.name] = min(value, AGE_CAP) if column.name == "age" else value
            elif value:
                fields[column.name] = self._filter_text(column, str(value), patient)
        return fields

    def _filter_text(self, column: Column, text: str, patient: PatientPseudonym) -> str | None:
        if text in column.categories:
            return text
        if column.data_type == "date":
            return patient.shift_date(date.fromisoformat(text)) if is_plausible_date(text) else None
        if kind := _PSEUDONYM_KINDS.get(column.name):
            return "; ".join(self._make_pseudonym(kind, name) for name in text.split("; "))
        if _is_model_column(column.name):  # a model's name is free text, and its digest identifies it
            match = _MODEL_DIGEST.search(text)
            return match[1] if match else WITHHELD
        is_text_column = column.data_type in ("text", "category")
        if is_text_column and _has_only_allowed_words(text, is_view=column.name.endswith("view")):
            return text
        self.withheld_counts[column.name] += 1
        return WITHHELD


def _is_model_column(name: str) -> bool:
    return name.endswith("_model") and name.removesuffix("_model") in TASKS


@lru_cache(maxsize=1024)
def _has_only_allowed_words(text: str, *, is_view: bool) -> bool:
    """Short numbers are thresholds. A view's name comes from a header, so there even a short number is withheld."""
    return all(word in _VIEW_WORDS if is_view else _SHORT_NUMBER.fullmatch(word) for word in text.split())
