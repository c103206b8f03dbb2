"""`mammoseg validate` and `mammoseg adapt`."""

from pathlib import Path
from typing import Annotated

import typer

from mammoseg.cli.cohorts import IdColumnOption, ResultsDirectories, SiteNames
from mammoseg.cli.common import OutputDirectoryOption, split_comma_list
from mammoseg.tasks import TASK_NAMES

_TASK_CHOICES = "|".join(TASK_NAMES)

SheetOption = Annotated[
    Path | None, typer.Option(metavar="TABLE", help="A reader's sheet.  [default: the reads made in review]")
]
ColumnsOption = Annotated[
    str | None,
    typer.Option(metavar="A,B", help="The sheet's columns of reads.  [default: those with a standard heading]"),
]
ReaderOption = Annotated[str | None, typer.Option(metavar="NAME", help="Use only this reader's reads.")]
AboutOption = Annotated[
    str, typer.Option(metavar="TEXT", help="A description of the reads, which accompanies every metric.")
]


def validate(
    results: ResultsDirectories,
    out: OutputDirectoryOption,
    reads: SheetOption = None,
    task: Annotated[
        str | None, typer.Option(metavar=_TASK_CHOICES, help="The task that was read.  [default: the one with reads]")
    ] = None,
    columns: ColumnsOption = None,
    id_column: IdColumnOption = None,
    reader: ReaderOption = None,
    site: SiteNames = None,
    about: AboutOption = "",
) -> None:
    """Compare results with radiologists' reads."""
    import mammoseg
    from mammoseg.validation.report import PAGE_FILE

    validation = mammoseg.validate(
        results,
        out,
        reads=reads,
        task=task,
        columns=split_comma_list(columns),
        id_column=id_column,
        reader=reader,
        site=site or (),
        about=about,
    )
    print(validation.summary())
    print(f"Tables and plots: {out}")
    print(f"Page, with each disagreement: {out / PAGE_FILE}")


def adapt(
    results: Annotated[Path, typer.Argument(metavar="RESULTS", help="A directory that `analyze` or `serve` wrote.")],
    task: Annotated[str, typer.Option(metavar=_TASK_CHOICES, help="The task whose model is adapted.")],
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The model directory to write.")],
    reads: SheetOption = None,
    columns: ColumnsOption = None,
    id_column: IdColumnOption = None,
    reader: ReaderOption = None,
    about: AboutOption = "",
    start_from: Annotated[
        str | None,  # A Path would turn the directory ./bac into the bundled model's name.
        typer.Option("--from", metavar="DIR|TASK", help="The model to start from.  [default: the results' model]"),
    ] = None,
    no_fine_tune: Annotated[
        bool, typer.Option("--no-fine-tune", help="Fit only the operating point and the grade thresholds.")
    ] = False,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override the fine-tuning recipe.")
    ] = None,
) -> None:
    """Fit a model to radiologists' reads and corrected masks, where that is better on held-out patients."""
    import mammoseg

    adaptation = mammoseg.adapt(
        results,
        out,
        task=task,
        reads=reads,
        columns=split_comma_list(columns),
        id_column=id_column,
        reader=reader,
        about=about,
        start_from=start_from,
        fine_tune=not no_fine_tune,
        settings=settings or (),
        progress=True,
    )
    print(adaptation.summary())


COMMANDS = (validate, adapt)
