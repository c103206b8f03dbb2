"""`--exclude COLUMN=VALUE`: exclusion criteria on the clinical table's columns and on those of patients.csv."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from mammoseg.cohorts.clinical import ClinicalTable
from mammoseg.core.errors import MammosegError
from mammoseg.tables.columns import is_missing, parse_sex, parse_yes_no
from mammoseg.tables.numbers import parse_numbers
from mammoseg.tables.reader import get_column_key

_SEX_COLUMN_KEYS = {"sex", "gender", "patientsex", "patientssex"}


@dataclass(frozen=True)
class ExclusionCriterion:
    """Excludes the patients who have `value` in a column. A name that both tables have is tested in both.

    Attributes:
        heading: The column as the user named it.
        value: The value as the user wrote it. Blank matches a missing value.
        clinical_column: The matching column of the clinical table, or blank.
        builtin_column: The matching built-in column of patients.csv, or blank.
    """

    heading: str
    value: str
    clinical_column: str
    builtin_column: str

    @property
    def reason(self) -> str:
        """The text in the participant flow and in the column `exclusion`."""
        return f"{self.heading} = {self.value}" if self.value else f"{self.heading} is missing"

    def matches(self, patient_row: Mapping[str, object], clinical_rows: Sequence[Mapping[str, str]]) -> bool:
        """Return whether a patient meets the criterion.

        Args:
            patient_row: The patient's built-in fields.
            clinical_rows: The clinical rows that have the patient's id. Any one of them is sufficient.
        """
        texts = []
        if self.clinical_column:
            texts += [row[self.clinical_column] for row in clinical_rows] or [""]
        if self.builtin_column:
            value = patient_row.get(self.builtin_column)
            texts.append("" if value is None else str(value))
        is_sex = get_column_key(self.heading) in _SEX_COLUMN_KEYS
        expected = _normalize_value(self.value, is_sex)
        results = [_normalize_value(text, is_sex) == expected for text in texts]
        return all(results) if expected == "" else any(results)


def parse_exclusion_criteria(
    items: Iterable[str], builtin_columns: Sequence[str], clinical: ClinicalTable | None
) -> tuple[ExclusionCriterion, ...]:
    """Parse the values of `--exclude`.

    Args:
        items: Texts of the form `COLUMN=VALUE`.
        builtin_columns: The names of the built-in columns of patients.csv.
        clinical: The clinical table, if there is one.
    """
    builtin_by_key = {get_column_key(name): name for name in builtin_columns}
    clinical_names = clinical.columns if clinical else []
    clinical_by_key = {get_column_key(f"clinical_{name}"): name for name in clinical_names}
    clinical_by_key |= {get_column_key(name): name for name in clinical_names}
    criteria = []
    for item in dict.fromkeys(items):
        heading, separator, value = (part.strip() for part in item.partition("="))
        if not separator or heading.endswith(("<", ">", "!")):
            raise MammosegError(f"--exclude must have the form COLUMN=VALUE, got {item!r}")
        key = get_column_key(heading)
        if key not in clinical_by_key and key not in builtin_by_key:
            candidates = f"; the clinical table has {', '.join(clinical_names)}" if clinical_names else ""
            raise MammosegError(
                f"--exclude {item}: neither patients.csv nor the clinical table has a column {heading!r}{candidates}"
            )
        criteria.append(ExclusionCriterion(heading, value, clinical_by_key.get(key, ""), builtin_by_key.get(key, "")))
    return tuple(criteria)


@lru_cache(maxsize=4096)
def _normalize_value(text: str, is_sex: bool) -> object:
    """Return a value that is equal for different spellings, such as `1`, `1.0` and `Yes`, or `M` and `male`."""
    if is_missing(text) and text.lower() != "unknown":
        return ""
    with suppress(ValueError):
        return parse_sex(text) if is_sex else int(parse_yes_no(text))
    with suppress(ValueError):
        return parse_numbers([text])[text]
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())
