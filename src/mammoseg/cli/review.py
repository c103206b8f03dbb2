"""The commands for a reader: `review` and `import masks`."""

import getpass
import os
import sys
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mammoseg.core.errors import MammosegError, format_error_list

if TYPE_CHECKING:
    from mammoseg.review.session import ReviewSession

ResultsArgument = Annotated[
    Path, typer.Argument(metavar="RESULTS", help="A results directory that `analyze` or `serve` wrote.")
]
ReaderOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="The reader's name.  [default: your login name]")
]


def review(
    results: ResultsArgument,
    reader: ReaderOption = None,
    sample: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Read a sample of N studies, stratified by grade and vendor.")
    ] = None,
    blind: Annotated[
        bool, typer.Option("--blind", help="Hide a patient's findings until all of the listed studies are graded.")
    ] = False,
    consensus: Annotated[
        bool, typer.Option("--consensus", help="List the studies on which readers differ, and show each read.")
    ] = False,
    task: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The task that the digit keys grade.  [default: arterial calcification]"),
    ] = None,
    scale: Annotated[
        str | None,
        typer.Option(
            metavar="NAME|FILE",
            help="The grading scale and its criteria: default, csbi or a TOML file. Later sessions keep it.",
        ),
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="PORT", help="0 selects any free port.")] = 0,
) -> None:
    """Grade studies and correct their masks in the browser."""
    from mammoseg.review.server import ReviewServer
    from mammoseg.review.session import ReviewOptions, ReviewSession
    from mammoseg.review.shutdown import call_on_interrupt, finish_after_terminal_closes

    options = ReviewOptions(task=task, scale=scale, sample_size=sample, blind=blind, consensus=consensus)
    with ReviewSession(results, _resolve_reader(reader), options) as session:
        if consensus and not session.worklist.listed_rows:
            print(f"No two readers differ on a study ({session.task.title}), so there is nothing to settle.")
            return
        server = ReviewServer(session, port)
        with finish_after_terminal_closes(server.stop):
            with call_on_interrupt(server.stop):
                session.prefetch_first_study()
                _print_session_summary(session)
                print(f"Reading as {session.reader}. Anyone on this machine who has this link can see the images:")
                print(f"{server.url}\nPress Ctrl+C when you have finished, which updates the tables.", flush=True)
                _open_browser(server.one_time_url)
                server.run()
            session.close()
            _publish_new_reads(results)


def masks(
    results: ResultsArgument,
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[MASK]...",
            help="PNG, NRRD, NIfTI or DICOM SEG files, directories of them, or tables with the columns image and mask. "
            "By default, the files in RESULTS/masks that were edited.",
        ),
    ] = None,
    reader: ReaderOption = None,
    task: Annotated[
        str | None, typer.Option(metavar="mass|bac", help="The task of masks that do not name one.")
    ] = None,
) -> None:
    """Import masks that a reader corrected in another program into a results directory."""
    from mammoseg.results.store import open_store_readonly
    from mammoseg.review import mask_import
    from mammoseg.tasks.registry import get_task

    name = _resolve_reader(reader)
    if task and not get_task(task).has_mask:
        raise MammosegError(f"task must be one that has a mask, got {task!r}")
    with open_store_readonly(results) as store:
        outcome = mask_import.import_masks(store, files or [], name, task)
    saved, unchanged = outcome.saved_count, outcome.unchanged_count
    print(f"Masks of {name}: {saved} saved, {unchanged} unchanged, {len(outcome.errors)} failed.")
    _publish_new_reads(results)
    if outcome.errors:
        raise MammosegError(format_error_list("not imported", outcome.errors))
    if not (saved or unchanged):
        raise MammosegError("no mask was found" if files else f"no file in {results / 'masks'} has been edited")


def _resolve_reader(reader: str | None) -> str:
    from mammoseg.results.annotations import normalize_reader_name

    return normalize_reader_name(getpass.getuser() if reader is None else reader)


def _print_session_summary(session: "ReviewSession") -> None:
    if sample := session.sample:
        cohort_size = sum(stratum.cohort_size for stratum in sample.strata)
        print(
            f"Sample of {sample.time.date()}: {len(sample.studies)} of {cohort_size} studies, "
            f"in {len(sample.strata)} strata by {sample.task} grade and vendor."
        )
        if missing_count := sum(key not in session.snapshot.index.group_keys for key in sample.studies):
            print(f"Studies of the sample that are no longer in the results: {missing_count}.")
    if session.options.consensus:
        print(f"Studies on which readers differ: {len(session.worklist.listed_rows)}.")
    scale = session.scales[session.task.name]
    print(f"Grading {session.task.name} on the scale {scale.name!r}.")
    gradings = (each for each in session.snapshot.reads.iter_gradings() if each.task == scale.task)
    if other_count := sum(grading.scale not in (None, scale) for grading in gradings):
        print(f"Stored grades that were given on another scale: {other_count}.")


def _open_browser(url: str) -> None:
    """Open a browser only on a desktop. Without one, Python would start a text browser in this terminal."""
    import webbrowser

    has_desktop = sys.platform != "linux" or "DISPLAY" in os.environ or "WAYLAND_DISPLAY" in os.environ
    if has_desktop and sys.stdout.isatty():
        threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()


def _publish_new_reads(results_directory: Path) -> None:
    from mammoseg.analysis.publish import publish_reads
    from mammoseg.core.output_directory import DirectoryLockedError
    from mammoseg.outputs.report.study_index import get_publish_time
    from mammoseg.results.annotations import ReadStore

    if not ReadStore(results_directory).has_changed_since(get_publish_time(results_directory)):
        return
    try:
        publish_reads(results_directory)
        print(f"The tables and the report in {results_directory} now have the reviewed values.")
    except DirectoryLockedError:
        print("Your work is saved. Another run is using the directory, so it will appear when that writes the tables.")


COMMANDS = (review,)
