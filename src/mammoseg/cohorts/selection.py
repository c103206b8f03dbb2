"""The options that define a cohort, which `cohort` and the de-identified export share."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mammoseg.cohorts.clinical import ClinicalTable
from mammoseg.cohorts.columns import get_patient_columns
from mammoseg.cohorts.exclusion_criteria import ExclusionCriterion, parse_exclusion_criteria
from mammoseg.cohorts.index_exam import IndexRule
from mammoseg.core.errors import MammosegError
from mammoseg.core.types import PathLike


@dataclass(frozen=True)
class CohortSelection:
    """Which patients are included, and which exam represents each. Use `load_selection` to build one."""

    clinical: ClinicalTable | None = None
    index_rule: IndexRule = IndexRule.NEAREST
    within_days: int | None = None
    exclusion_criteria: tuple[ExclusionCriterion, ...] = ()

    def describe_clinical_columns(self) -> list[str]:
        """Return sentences that tell the user which columns of the clinical table were used."""
        table = self.clinical
        if table is None:
            return []
        sentences = [f"Patient ids were read from the column {table.headings[table.id_column]!r}."]
        if table.date_column:
            relation = "the last on or before" if self.index_rule == IndexRule.BEFORE else "the nearest to"
            heading = table.headings[table.date_column]
            sentences.append(f"The index exam is {relation} the date in {heading!r}, or the first where that is blank.")
        else:
            date_headings = [repr(table.headings[name]) for name in table.columns if "date" in name]
            hint = f" To select it by a date, such as {date_headings[0]}, give --index-date." if date_headings else ""
            sentences.append(f"The index exam is the first.{hint}")
        return sentences


def load_selection(
    *,
    clinical: PathLike | None,
    id_column: str | None,
    index_date: str | None,
    index_rule: str | None,
    within_days: int | None,
    exclude: str | Sequence[str],
) -> CohortSelection:
    """Validate the options and read the clinical table, before any results are opened or files are written.

    Args:
        clinical: The clinical table's file.
        id_column: The heading of its patient ids.
        index_date: The heading of its index dates.
        index_rule: `nearest` or `before`. None means `nearest`.
        within_days: The largest allowed interval between the index exam and the index date.
        exclude: Exclusion criteria of the form `COLUMN=VALUE`.
    """
    if index_rule is not None and index_rule not in list(IndexRule):
        raise MammosegError(f"--index-rule must be {' or '.join(IndexRule)}, got {index_rule!r}")
    if within_days is not None and within_days < 0:
        raise MammosegError(f"--within-days must be 0 or more, got {within_days}")
    rule = IndexRule(index_rule or IndexRule.NEAREST)
    date_options = ["--within-days"] if within_days is not None else []
    if rule == IndexRule.BEFORE:
        date_options.append("--index-rule before")

    table = None
    if clinical is not None:
        table = ClinicalTable(Path(clinical), id_column=id_column, date_column=index_date)
        if date_options and not table.date_column:
            raise MammosegError(f"{clinical}: {date_options[0]} needs a column of dates; name it with --index-date")
    elif id_column or index_date or date_options:
        raise MammosegError("--id-column, --index-date, --index-rule and --within-days need a table in --clinical")

    builtin_columns = get_patient_columns(has_clinical_table=table is not None, has_site_column=True)
    items = [exclude] if isinstance(exclude, str) else exclude
    criteria = parse_exclusion_criteria(items, [column.name for column in builtin_columns], table)
    return CohortSelection(table, rule, within_days, criteria)
