"""Option types and helpers that several commands share."""

import re
from pathlib import Path
from typing import Annotated

import typer

from mammoseg.tasks import TASK_NAMES

OutputDirectoryOption = Annotated[Path, typer.Option(metavar="DIR", help="The output directory.")]
ManifestArgument = Annotated[Path, typer.Argument(help="A CSV, TSV or xlsx table with one row per image.")]
TaskOption = Annotated[
    str | None, typer.Option(metavar="|".join(TASK_NAMES), help="Run only this task.  [default: all]")
]
MassModelOption = Annotated[
    Path | None, typer.Option(metavar="DIR", help="A mass model to use instead of the bundled one.")
]
BacModelOption = Annotated[
    Path | None, typer.Option(metavar="DIR", help="A BAC model to use instead of the bundled one.")
]
DensityModelOption = Annotated[
    Path | None, typer.Option(metavar="DIR", help="A density model to use instead of the bundled one.")
]
SeriesPerImageOption = Annotated[
    bool,
    typer.Option(
        "--series-per-image",
        help="Put each Segmentation in its own series, for viewers such as OHIF that show one per series.",
    ),
]
PixelSpacingOption = Annotated[
    float | None, typer.Option(metavar="MM", help="The pixel spacing of images whose header and manifest give none.")
]
BacThresholdsOption = Annotated[
    tuple[float, float] | None,
    typer.Option(
        metavar="MILD MODERATE",
        help="The BAC grade thresholds: the largest mild and moderate areas in mm².  [default: the model's, or 10 25]",
    ),
]
MassConfidenceOption = Annotated[
    float | None,
    typer.Option(metavar="0..1", help="The minimum confidence of a mass detection.  [default: the model's]"),
]
TrustImagesOption = Annotated[
    bool, typer.Option("--trust-images", help="Analyse images that quality control would refuse.")
]
NoReportOption = Annotated[bool, typer.Option("--no-report", help="Write no report and no preview images.")]
WorkersOption = Annotated[
    int | None, typer.Option(min=0, metavar="N", help="The number of worker processes.  [default: one per CPU]")
]


def create_app(summary: str | None = None) -> typer.Typer:
    """Return a Typer application with the project's settings.

    Args:
        summary: Its help text.
    """
    # Plain help starts faster, and plain tracebacks omit local variables, which may hold a DICOM header.
    return typer.Typer(
        help=summary,
        add_completion=False,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


def split_comma_list(text: str | None) -> list[str]:
    """Return the distinct items of a comma-separated option, in order.

    Args:
        text: The option's value. A comma inside square brackets, as in `theta=[1,2]`, is not a separator.
    """
    items = [item.strip() for item in re.split(r",(?![^\[\]]*\])", text or "")]
    return list(dict.fromkeys(item for item in items if item))
