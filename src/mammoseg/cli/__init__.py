"""The command line. Each command parses its options, calls the library and prints; it imports only when it runs."""

import gc
import io
import logging
import sys
from typing import Annotated

import typer

from mammoseg import __version__
from mammoseg.cli import analysis, cohorts, comparison, datasets, evaluation, node, review, training, validation
from mammoseg.cli.common import create_app
from mammoseg.core.errors import MammosegError, get_install_hint

_GC_THRESHOLD = 50_000  # at the default, garbage collection takes a tenth of the import time

app = create_app()
for _module in (analysis, review, validation, cohorts, node, evaluation, training, comparison):
    for _command in _module.COMMANDS:
        app.command()(_command)
datasets.app.command()(review.masks)
app.add_typer(datasets.app, name="import")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"mammoseg {__version__}")
        raise typer.Exit


@app.callback()
def _handle_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Segment breast masses, and measure breast arterial calcification (BAC) and density, in mammograms.

    Research software, not a medical device.
    """


def main() -> None:
    """Run the command in `sys.argv`. Expected errors are printed without a traceback, and give exit status 1."""
    gc.set_threshold(_GC_THRESHOLD)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a redirected stream on Windows cannot encode every path
    device_logger = logging.getLogger("mammoseg.device")  # it reports whether a GPU is in use
    device_logger.addHandler(logging.StreamHandler())
    device_logger.setLevel(logging.INFO)
    try:
        app(prog_name="mammoseg")
    except (MammosegError, OSError) as error:
        sys.exit(f"error: {error}")
    except ModuleNotFoundError as error:
        install_hint = get_install_hint(error)
        if not install_hint:
            raise
        sys.exit(f"error: {install_hint}")
    finally:
        gc.freeze()  # so that interpreter shutdown does not scan every imported object
