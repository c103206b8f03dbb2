"""The `demo` and `analyze` commands."""

import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mammoseg.cli.common import (
    BacModelOption,
    BacThresholdsOption,
    DensityModelOption,
    MassConfidenceOption,
    MassModelOption,
    NoReportOption,
    OutputDirectoryOption,
    PixelSpacingOption,
    SeriesPerImageOption,
    TaskOption,
    TrustImagesOption,
    WorkersOption,
)
from mammoseg.core.errors import format_error_list

if TYPE_CHECKING:
    from mammoseg.analysis.analyze import AnalysisRun

_MAX_PRINTED_MESSAGES = 5  # the most frequent; images.csv has them all


def demo(out: OutputDirectoryOption = Path("mammoseg-demo")) -> None:
    """Analyse eight real mammograms and one with simulated calcification."""
    from mammoseg.analysis.analyze import run_analysis
    from mammoseg.analysis.settings import make_settings
    from mammoseg.demo import format_next_steps, write_demo_inputs

    with run_analysis([write_demo_inputs(out)], make_settings(out), progress=True) as run:
        has_succeeded = _print_summary(run, show_messages=False)
    print(format_next_steps(out))
    raise typer.Exit(0 if has_succeeded else 1)


def analyze(
    inputs: Annotated[
        list[Path], typer.Argument(metavar="INPUT...", help="Files, directories, zip archives or manifests.")
    ],
    out: OutputDirectoryOption,
    task: TaskOption = None,
    mass_model: MassModelOption = None,
    bac_model: BacModelOption = None,
    density_model: DensityModelOption = None,
    pixel_spacing: PixelSpacingOption = None,
    bac_bands: BacThresholdsOption = None,
    mass_confidence: MassConfidenceOption = None,
    trust_images: TrustImagesOption = False,
    dicom: Annotated[bool, typer.Option("--dicom", help="Also write DICOM objects for DICOM inputs.")] = False,
    series_per_image: SeriesPerImageOption = False,
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Also write each probability map as a 16-bit PNG.")
    ] = False,
    no_report: NoReportOption = False,
    prune: Annotated[
        bool, typer.Option("--prune", help="Delete the results of everything that is not among these inputs.")
    ] = False,
    workers: WorkersOption = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on the Dask cluster of this scheduler.")
    ] = None,
) -> None:
    """Write masks, tables and a report for mammograms. A repeated run does only what is missing."""
    from mammoseg.analysis.executors.launcher import WorkerLauncher

    with WorkerLauncher() as launcher:
        if workers != 0 and not scheduler:
            launcher.preload()  # before the slow imports below
        from mammoseg.analysis.analyze import run_analysis
        from mammoseg.analysis.settings import make_settings
        from mammoseg.tasks.options import AnalysisOptions

        settings = make_settings(
            out,
            task=task,
            models={"mass": mass_model, "bac": bac_model, "density": density_model},
            pixel_spacing=pixel_spacing,
            options=AnalysisOptions.from_arguments(bac_bands, mass_confidence),
            trust_images=trust_images,
            dicom=dicom,
            series_per_image=series_per_image,
            probabilities=probabilities,
            report=not no_report,
        )
        with run_analysis(
            inputs, settings, prune=prune, workers=workers, scheduler=scheduler, progress=True, launcher=launcher
        ) as run:
            has_succeeded = _print_summary(run)
    raise typer.Exit(0 if has_succeeded else 1)


def _print_summary(run: "AnalysisRun", *, show_messages: bool = True) -> bool:
    """Print the run's outcome. Return True if an image was analysed, none failed, and every output is current."""
    from mammoseg.outputs.report.page import REPORT_FILE_NAME
    from mammoseg.outputs.tables import get_table_names
    from mammoseg.results.record import Presence, Status

    outcome_counts: Counter[str] = Counter()
    message_counts: Counter[tuple[str, str]] = Counter()
    failures = []
    for record in run.iter_records():
        if record.failure:
            failures.append(record.failure)
        elif record.source.presence == Presence.PRESENT:
            outcome = "analysed" if record.status == Status.OK else "skipped"
            outcome_counts[outcome] += 1
            if show_messages and record.message:
                message_counts[outcome, record.message] += 1

    print(f"{outcome_counts['analysed']} analysed, {outcome_counts['skipped']} skipped, {len(failures)} failed.")
    for (outcome, message), count in message_counts.most_common(_MAX_PRINTED_MESSAGES):
        print(f"{count} {outcome}: {message}")
    for note in run.notes:
        print(note)
    store = run.repository.store
    print(f"Tables: {store.results_directory / ', '.join(get_table_names())} (files in all: {len(store)})")
    report_path = store.results_directory / REPORT_FILE_NAME
    if report_path.exists():
        print(f"Report: {report_path}")
    if failures:
        print(format_error_list("Failed", failures), file=sys.stderr)
    elif not outcome_counts["analysed"]:
        print("error: no mammogram was analysed", file=sys.stderr)
    return outcome_counts["analysed"] > 0 and not failures and not run.locked_files


COMMANDS = (demo, analyze)
