"""`mammoseg check` and `mammoseg evaluate`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from mammoseg.cli.common import (
    BacThresholdsOption,
    ManifestArgument,
    MassConfidenceOption,
    OutputDirectoryOption,
    PixelSpacingOption,
    split_comma_list,
)
from mammoseg.core.errors import format_error_list


def check(
    manifest: ManifestArgument,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also plot distributions and a contact sheet.")
    ] = None,
    recipe: Annotated[
        str | None, typer.Option(metavar="NAME|FILE.toml", help="Also check the masks for this recipe's task and size.")
    ] = None,
) -> None:
    """Check a manifest and its files, and summarise each split."""
    from mammoseg.datasets.check import check_cases
    from mammoseg.datasets.manifest import read_manifest

    task = preprocessing = None
    if recipe:
        from mammoseg.training.recipe import load_recipe

        loaded_recipe = load_recipe(recipe)
        task, preprocessing = loaded_recipe.task, loaded_recipe.preprocessing
    result = check_cases(read_manifest(manifest), task=task, preprocessing=preprocessing, progress=True)
    print(result.format_summary())
    if out:
        from mammoseg.datasets.overview import draw_overview

        print("Plots:", *draw_overview(result, out))
    if result.warnings:
        print(format_error_list("Warnings", result.warnings), file=sys.stderr)
    _exit_on_errors(result.errors, f"{manifest} cannot be used")


def evaluate(
    manifest: ManifestArgument,
    out: OutputDirectoryOption,
    model: Annotated[
        list[str] | None,
        typer.Option(metavar="DIR|TASK", help="A model directory or a bundled model. Give two to compare them."),
    ] = None,
    task: Annotated[
        str | None, typer.Option(metavar="NAME", help="Score this task's bundled model, or name the predictions' task.")
    ] = None,
    predictions: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Score masks named as the images, or the results of analyze."),
    ] = None,
    split: Annotated[
        str | None, typer.Option(help="train, val, test or all.  [default: test if there is one, else all]")
    ] = None,
    by: Annotated[
        str | None, typer.Option(metavar="A,B", help="Columns for subgroups.  [default: all with few values]")
    ] = None,
    pixel_spacing: PixelSpacingOption = None,
    bac_bands: BacThresholdsOption = None,
    mass_confidence: MassConfidenceOption = None,
) -> None:
    """Score a model, or another tool's masks, on a manifest."""
    import mammoseg

    evaluation = mammoseg.evaluate(
        manifest,
        out,
        model=model,
        task=task,
        predictions=predictions,
        split=split,
        by=split_comma_list(by) or None,
        pixel_spacing=pixel_spacing,
        bac_bands=bac_bands,
        mass_confidence=mass_confidence,
        progress=True,
    )
    print(evaluation.summary())
    print(f"Tables and plots: {out}")
    _exit_on_errors(evaluation.errors, "These images failed, and are in no metric")


def _exit_on_errors(errors: list[str], heading: str) -> None:
    if errors:
        print(format_error_list(heading, errors), file=sys.stderr)
        raise typer.Exit(1)


COMMANDS = (check, evaluate)
