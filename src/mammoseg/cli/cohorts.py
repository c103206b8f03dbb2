"""The commands `cohort` and `export`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from mammoseg.cli.common import OutputDirectoryOption, split_comma_list
from mammoseg.core.errors import format_error_list

ResultsDirectories = Annotated[
    list[Path], typer.Argument(metavar="RESULTS...", help="One or more directories that `analyze` or `serve` wrote.")
]
SiteNames = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME",
        help="The site of each results directory, given once for each in order. Directories of one site share their "
        "patient ids.  [default: the directory's name; the headers decide who is who]",
    ),
]
ClinicalTableOption = Annotated[
    Path | None, typer.Option(metavar="TABLE", help="A CSV file or workbook with one row per patient, to join by id.")
]
IdColumnOption = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="The table's column of patient ids.  [default: patient, MRN or the like]"),
]
IndexDateOption = Annotated[
    str | None,
    typer.Option(
        metavar="COLUMN", help="The table's dates that select each index exam.  [default: index_date or the like]"
    ),
]
IndexRuleOption = Annotated[
    str | None,
    typer.Option(
        metavar="nearest|before",
        help="Select the exam nearest to the index date, or the last one on or before it.  [default: nearest]",
    ),
]
WithinDaysOption = Annotated[
    int | None, typer.Option(min=0, metavar="N", help="Exclude a patient without an exam within N days of that date.")
]
ExcludeOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="COLUMN=VALUE",
        help="Exclude the patients who have this value in the clinical table or in patients.csv. May be repeated.",
    ),
]


def cohort(
    results: ResultsDirectories,
    out: OutputDirectoryOption,
    site: SiteNames = None,
    clinical: ClinicalTableOption = None,
    id_column: IdColumnOption = None,
    index_date: IndexDateOption = None,
    index_rule: IndexRuleOption = None,
    within_days: WithinDaysOption = None,
    exclude: ExcludeOption = None,
    validation: Annotated[
        list[Path] | None,
        typer.Option(metavar="DIR", help="An output of `validate`, to report in methods.md. May be repeated."),
    ] = None,
) -> None:
    """Write one row per patient, the participant flow, prevalence and a methods section."""
    from mammoseg.cohorts import describe
    from mammoseg.cohorts.clinical import MatchStatus
    from mammoseg.cohorts.cohort_tables import PATIENTS_FILE, UNMATCHED_FILE
    from mammoseg.cohorts.participant_flow import INCLUDED

    result = describe.cohort(
        results,
        out,
        site=site or (),
        clinical=clinical,
        id_column=id_column,
        index_date=index_date,
        index_rule=index_rule,
        within_days=within_days,
        exclude=exclude or (),
        validation=validation or (),
        progress=True,
    )
    flow = result.flow
    patient_count = flow.patients.total()
    print(
        f"Files: {flow.files.total():,}. Studies: {flow.studies.total():,}. Patients: {patient_count:,}. "
        f"Included: {flow.patients[INCLUDED]:,}."
    )
    if clinical:
        joined_count = flow.clinical[MatchStatus.JOINED]
        print(
            f"Joined to the clinical table: {joined_count:,} of {patient_count:,} patients. "
            f"Rows not joined: {result.unmatched_rows:,}."
        )
        if result.unmatched_rows or joined_count < patient_count:
            print(f"Not matched: {out / UNMATCHED_FILE}")
    for note in result.notes:
        print(note)
    print(f"Table: {out / PATIENTS_FILE}")
    print(f"Page: {out / describe.PAGE_FILE}")
    print(f"Methods: {out / describe.METHODS_FILE}")


def export(
    results: ResultsDirectories,
    format: Annotated[str, typer.Option(metavar="deidentified|nrrd|cvat|manifest", help="What to write.")],
    out: OutputDirectoryOption,
    site: SiteNames = None,
    task: Annotated[str | None, typer.Option(metavar="NAME", help="Export the masks of one task only.")] = None,
    reviewed_only: Annotated[
        bool, typer.Option("--reviewed-only", help="Omit the masks that no reader has checked.")
    ] = False,
    key: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The pseudonymisation key.  [default: RESULTS/records/pseudonym.key]"),
    ] = None,
    pictures: Annotated[bool, typer.Option("--pictures", help="Add overlays to a de-identified export.")] = False,
    allow_burned_in: Annotated[
        bool, typer.Option("--allow-burned-in", help="Also add those whose header says BurnedInAnnotation YES.")
    ] = False,
    keep: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME[:date|age|number|category],...",
            help="Columns of the clinical table or a manifest to include in a de-identified export. A column needs a "
            "type unless it is plainly safe, an age or a date.",
        ),
    ] = None,
    lookup: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write each pseudonym's patient id here, outside the export.")
    ] = None,
    clinical: ClinicalTableOption = None,
    id_column: IdColumnOption = None,
    index_date: IndexDateOption = None,
    index_rule: IndexRuleOption = None,
    within_days: WithinDaysOption = None,
    exclude: ExcludeOption = None,
) -> None:
    """Write pseudonymised tables, or masks for 3D Slicer, CVAT or training."""
    from mammoseg.exports.export import export

    result = export(
        results,
        out,
        format=format,
        site=site or (),
        task=task,
        reviewed_only=reviewed_only,
        key=key,
        pictures=pictures,
        allow_burned_in=allow_burned_in,
        keep=split_comma_list(",".join(keep or ())),
        lookup=lookup,
        clinical=clinical,
        id_column=id_column,
        index_date=index_date,
        index_rule=index_rule,
        within_days=within_days,
        exclude=exclude or (),
        progress=True,
    )
    print(f"Images exported to {out}: {result.images:,}.")
    for note in result.notes:
        print(note)
    if result.failures:
        print(format_error_list(f"Failed ({len(result.failures):,})", result.failures), file=sys.stderr)
        raise typer.Exit(1)


COMMANDS = (cohort, export)
