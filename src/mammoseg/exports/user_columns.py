"""`--keep NAME[:TYPE]`: the user's own columns, from the clinical table or a manifest, in a de-identified export."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal

from mammoseg.cohorts.clinical import ClinicalTable
from mammoseg.core.errors import MammosegError, format_error_list
from mammoseg.exports.pseudonyms import AGE_CAP, PatientPseudonym
from mammoseg.exports.user_column_rules import (
    UNITS_PER_YEAR,
    get_age_unit,
    infer_safe_type,
    is_age_in_years_name,
    is_age_name,
    is_date_name,
    is_identifying_name,
)
from mammoseg.images.mammogram import MAX_AGE_YEARS
from mammoseg.results.store import RecordStore
from mammoseg.tables.columns import is_missing, parse_dates
from mammoseg.tables.dates import contains_date
from mammoseg.tables.numbers import parse_numbers
from mammoseg.tables.reader import get_column_key
from mammoseg.tasks.columns import DataType

# Databases write dates outside this range for "none". Shifting a known date would reveal the patient's shift.
_MIN_REAL_DATE, _MAX_REAL_DATE = date(1901, 1, 2), date(2098, 12, 31)
_MAX_DATE_CATEGORY_NUMBER = 9  # a heading such as date_precision may have small codes
_MIN_SHARED_DATE_COUNT, _MIN_SHARED_DATE_FRACTION = 5, 0.2
_AGE = re.compile(r"(\d+(?:[.,]\d+)?) ?(?:(y)(?:ears?|rs?)?|(m)(?:onths?|o)?|(w)(?:eeks?)?|(d)(?:ays?)?)?")
_AGE_RANGE = re.compile(r"(?:(\d{1,3}) ?(?:\+|(?:-|–|to) ?\d{1,3})|(?:>=?|≥) ?(\d{1,3})|(?:<=?|≤) ?\d{1,3})")
_UNIT_NAMES = {"y": "years", "m": "months", "w": "weeks", "d": "days"}


@dataclass(frozen=True)
class UserColumn:
    """A column that passed the checks of its type. A field that is not in `values_by_text` is exported blank."""

    name: str
    data_type: DataType
    description: str
    values_by_text: Mapping[str, object]
    notes: list[str] = field(default_factory=list)  # for the sender

    def deidentify(self, text: str, pseudonym: PatientPseudonym) -> object:
        """Return the exported value of one field.

        Args:
            text: The field as the user wrote it.
            pseudonym: The patient's pseudonym, which has the date shift.
        """
        value = self.values_by_text.get(text)
        return pseudonym.shift_date(value) if isinstance(value, date) else value


@dataclass(frozen=True)
class UserColumns:
    """The selected columns of the clinical table and of the manifests."""

    clinical: list[UserColumn]
    manifest: list[UserColumn]


def select_user_columns(keep: Sequence[str], store: RecordStore, clinical: ClinicalTable | None) -> UserColumns:
    """Check the columns that `--keep` names. One error lists every column that cannot be exported safely.

    Args:
        keep: Items of the form `NAME` or `NAME:TYPE`.
        store: The records, which hold the manifests' columns.
        clinical: The clinical table, if there is one.
    """
    declared_types = _parse_declarations(keep, [*(clinical.columns if clinical else ()), *store.get_manifest_columns()])
    clinical_values = {}
    if clinical:
        names = [name for name in clinical.columns if name in declared_types]
        clinical_values = {name: Counter(clinical.get_column_values(name)) for name in names}
    manifest_values = _count_manifest_values(store, declared_types)

    selected = UserColumns([], [])
    errors = []
    for columns, counts_by_name in (selected.clinical, clinical_values), (selected.manifest, manifest_values):
        for name, counts in counts_by_name.items():
            try:
                if clinical and counts_by_name is clinical_values:
                    _refuse_copy_of_ids(clinical, name)
                columns.append(build_user_column(name, declared_types[name], counts))
            except ValueError as error:
                errors.append(f"--keep {name}: {error}")
    if errors:
        raise MammosegError(format_error_list("these columns cannot enter a de-identified export", errors))
    return selected


def build_user_column(name: str, declared_type: str, value_counts: Mapping[str, int]) -> UserColumn:
    """Return a column ready for export, or raise ValueError with the reason and the remedy.

    Args:
        name: The normalized column name.
        declared_type: `date`, `age`, `number`, `category`, or blank if the user declared none.
        value_counts: The number of rows that have each text.
    """
    if is_identifying_name(name):
        raise ValueError("by its name it identifies a person; if it does not, rename it")
    counts = Counter({text: count for text, count in value_counts.items() if not is_missing(text)})
    column_type = declared_type or infer_safe_type(name, counts.keys())
    if column_type is None:
        example = max(counts, key=lambda text: (contains_date(text), len(text), text))
        options = ", ".join(f"{name}:{each}" for each in _BUILDERS)
        kind = "it has dates" if contains_date(example) else "it has values"
        raise ValueError(
            f"{kind} such as {example[:40]!r}, which could identify a patient; leave it out, or declare its type "
            f"as one of {options}"
        )
    return _BUILDERS[column_type](name, counts)


def _parse_declarations(keep: Sequence[str], available_names: Sequence[str]) -> dict[str, str]:
    """Return the declared type, or blank, by column name."""
    available_keys = set(map(get_column_key, available_names))
    types_by_key: dict[str, str] = {}
    for item in keep:
        heading, column_type = item, ""
        prefix, colon, suffix = item.rpartition(":")
        if colon and suffix.strip().lower() in _BUILDERS:
            heading, column_type = prefix, suffix.strip().lower()
        elif colon and get_column_key(item) not in available_keys:
            raise MammosegError(f"--keep {item}: the type must be one of {', '.join(_BUILDERS)}")
        key = get_column_key(heading)
        if key not in available_keys:
            offered = ", ".join(dict.fromkeys(available_names)) or "none"
            raise MammosegError(
                f"--keep {heading}: the clinical table and the manifests offer no such column, only: {offered}"
            )
        if types_by_key.setdefault(key, column_type) != column_type:
            raise MammosegError(f"--keep {heading}: it is named twice, with different types")
    return {name: types_by_key[key] for name in available_names if (key := get_column_key(name)) in types_by_key}


def _count_manifest_values(store: RecordStore, names: Iterable[str]) -> dict[str, Counter[str]]:
    manifest_columns = store.get_manifest_columns()
    counts_by_name = {name: Counter[str]() for name in names if name in manifest_columns}
    if counts_by_name:
        for record in store.iter_records():
            for name, counts in counts_by_name.items():
                counts[record.user_overrides.columns.get(name, "")] += 1
    return counts_by_name


def _refuse_copy_of_ids(clinical: ClinicalTable, name: str) -> None:
    """Ids of one or two characters equal a small measurement too easily, so they are not compared."""
    pairs = zip(clinical.get_column_values(name), clinical.get_column_values(clinical.id_column), strict=True)
    copy_count = sum(len(patient_id) > 2 and patient_id in text for text, patient_id in pairs)
    if 2 * copy_count > len(clinical.rows):
        raise ValueError("it contains the patient ids")


def _build_date_column(name: str, counts: Counter[str]) -> UserColumn:
    context = "it has dates, which can be shifted only if every cell is a whole date or blank"
    all_dates = parse_dates(counts, context, allow_serial=True)
    dates = {text: day for text, day in all_dates.items() if _MIN_REAL_DATE <= day <= _MAX_REAL_DATE}
    for text, day in dates.items():
        if day.year <= date.today().year - AGE_CAP:
            raise ValueError(f"{text!r} could be the birth date of a patient over {AGE_CAP - 1}; export an age instead")
    notes = []
    if placeholder_count := sum(counts[text] for text in all_dates.keys() - dates.keys()):
        notes.append(f"Placeholder dates in {name}, such as 1900-01-01, were left blank: {placeholder_count:,}.")
    if dates:
        text = max(dates, key=lambda text: counts[text])
        if counts[text] >= max(_MIN_SHARED_DATE_COUNT, _MIN_SHARED_DATE_FRACTION * counts.total()):
            notes.append(
                f"{counts[text]:,} rows have {dates[text]} in {name}. A recipient who knows that date, such as the end "
                "of follow-up, can undo their date shifts; export a duration instead."
            )
    return UserColumn(name, "date", "a date, shifted like the patient's other dates", dates, notes)


def _build_age_column(name: str, counts: Counter[str]) -> UserColumn:
    unit = get_age_unit(name)
    cap = math.ceil(AGE_CAP * UNITS_PER_YEAR[unit])
    ages = {text: _parse_age(text, unit, cap) for text in counts}
    data_type: DataType = "text" if any(isinstance(age, str) for age in ages.values()) else "float"
    return UserColumn(name, data_type, f"an age in {_UNIT_NAMES[unit]}, where {cap} means {cap} or more", ages)


def _parse_age(text: str, column_unit: str, cap: int) -> Decimal | str:
    """Return the capped age in the column's unit. A range such as 50-59 stays text unless it lies above the cap."""
    if match := _AGE_RANGE.fullmatch(text):
        lower_bound = int(match[1] or match[2] or 0)
        return Decimal(cap) if lower_bound >= cap else text
    match = _AGE.fullmatch(text.lower())
    if not match:
        raise ValueError(f"{text[:40]!r} is not an age, such as 57 or 057Y")
    age = Decimal(match[1].replace(",", "."))
    value_unit = next(filter(None, match.groups()[1:]), column_unit)
    if age > MAX_AGE_YEARS * UNITS_PER_YEAR[value_unit]:
        raise ValueError(
            f"{text!r} is not an age in {_UNIT_NAMES[value_unit]}; put the unit in the heading, as in age_months"
        )
    if value_unit != column_unit:
        age = round(age * UNITS_PER_YEAR[column_unit] / UNITS_PER_YEAR[value_unit], 1)
    return min(age, Decimal(cap))


def _build_number_column(name: str, counts: Counter[str]) -> UserColumn:
    numbers = parse_numbers(counts)
    has_dates = is_date_name(name) or all(map(contains_date, counts))
    if has_dates and any(number > _MAX_DATE_CATEGORY_NUMBER for number in numbers.values()):
        raise ValueError(f"it has dates, which must be shifted; declare it as {name}:date, or rename it")
    notes = []
    if is_age_name(name) and max(numbers.values(), default=0) > AGE_CAP * UNITS_PER_YEAR[get_age_unit(name)]:
        if is_age_in_years_name(name):
            raise ValueError(f"it has ages over {AGE_CAP}, which must be capped; declare it as {name}:age")
        notes.append(
            f"{name} was declared a number, so ages over {AGE_CAP} years are not capped; {name}:age caps them."
        )
    return UserColumn(name, "float", "a number, unchanged", numbers, notes)


def _build_category_column(name: str, counts: Counter[str]) -> UserColumn:
    for text in counts:
        numbers = [int(digits) for digits in re.findall(r"(?<![\d.,])\d{1,9}", text)]
        largest_number = max(numbers, default=0)
        if contains_date(text) or (is_date_name(name) and largest_number > _MAX_DATE_CATEGORY_NUMBER):
            raise ValueError(f"it has dates such as {text[:40]!r}, which would not be shifted in a category")
        if is_age_name(name) and largest_number > AGE_CAP * UNITS_PER_YEAR[get_age_unit(name)]:
            raise ValueError(f"it has ages over {AGE_CAP} years, which must be capped; declare it as {name}:age")
        if re.search(r"\w@\w", text):
            raise ValueError("it has e-mail addresses")
    values = {text: Decimal(text) if re.fullmatch(r"-\d+", text) else text for text in counts}
    return UserColumn(name, "category", "a category, unchanged", values)


_BUILDERS: dict[str, Callable[[str, Counter[str]], UserColumn]] = {
    "date": _build_date_column,
    "age": _build_age_column,
    "number": _build_number_column,
    "category": _build_category_column,
}
