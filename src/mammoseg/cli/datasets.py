"""`mammoseg import`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mammoseg.cli.common import OutputDirectoryOption, create_app, split_comma_list
from mammoseg.core.errors import format_error_list

if TYPE_CHECKING:
    from mammoseg.datasets.importers.base import ImportPlan

app = create_app("Import a data set, corrected masks, or SCU-Net's weights.")

SourceArgument = Annotated[Path, typer.Argument(help="The directory, as downloaded and unpacked. It is not changed.")]
OutputPathOption = Annotated[
    Path, typer.Option("--out", metavar="PATH", help="The output directory, or the manifest if it ends in .csv.")
]


@app.command("cbis-ddsm")
def import_cbis_ddsm(source: SourceArgument, output_path: OutputPathOption) -> None:
    """Import the mass cases of CBIS-DDSM, as DICOM or as Kaggle's JPEG copy."""
    from mammoseg.datasets.importers.cbis_ddsm import plan_import

    _run_plan(plan_import(source), output_path)


@app.command("inbreast")
def import_inbreast(source: SourceArgument, output_path: OutputPathOption) -> None:
    """Import INbreast, with its mass annotations."""
    from mammoseg.datasets.importers.inbreast import plan_import

    _run_plan(plan_import(source), output_path)


@app.command("bacseg")
def import_bacseg(source: SourceArgument, output_path: OutputPathOption) -> None:
    """Import BacSeg, the BAC data set of the RAU-Net paper."""
    from mammoseg.datasets.importers.bacseg import plan_import

    _run_plan(plan_import(source), output_path)


@app.command("supervisely")
def import_supervisely(
    source: SourceArgument,
    output_path: OutputPathOption,
    classes: Annotated[str | None, typer.Option(metavar="A,B", help="The classes to import.  [default: all]")] = None,
) -> None:
    """Import a Supervisely export."""
    from mammoseg.datasets.importers.supervisely import plan_import

    _run_plan(plan_import(source, split_comma_list(classes)), output_path)


@app.command("folders")
def import_directories(
    source: SourceArgument,
    output_path: OutputPathOption,
    mask_directory: Annotated[
        Path | None, typer.Option("--masks", metavar="DIR", help="The masks, if SOURCE has only the images.")
    ] = None,
) -> None:
    """Import images and masks that have the same file names."""
    from mammoseg.datasets.importers.directories import plan_import

    _run_plan(plan_import(source, mask_directory), output_path)


@app.command("scu-net")
def import_scunet_checkpoint(
    checkpoint: Annotated[Path, typer.Argument(help="One of SCU-Net's published .pt files.")],
    out: OutputDirectoryOption,
) -> None:
    """Convert SCU-Net's published weights to a model directory, for --bac-model."""
    from mammoseg.training.packaging.import_scunet import import_scunet

    import_scunet(checkpoint, out)
    print(f"Model directory: {out}")


def _run_plan(plan: "ImportPlan", output_path: Path) -> None:
    from mammoseg.datasets.importers.base import run_import

    result = run_import(plan, output_path, progress=True)
    print(result.format_summary())
    exclusions = [f"{entry.name}: {entry.note}" for entry in result.entries if entry.outcome == "left out"]
    if exclusions:
        print(format_error_list("Left out", exclusions), file=sys.stderr)
    if len(exclusions) == len(result.entries):
        raise typer.Exit(1)
