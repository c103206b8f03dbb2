"""`mammoseg compare` and `mammoseg reproduce`."""

from pathlib import Path
from typing import Annotated

import typer

from mammoseg.cli.common import ManifestArgument, OutputDirectoryOption, split_comma_list
from mammoseg.cli.training import RecipeOption, SettingsOption

SeedsOption = Annotated[int, typer.Option(min=1, help="Repeats of every run, each with its own seed.")]

_UNFINISHED_MESSAGE = "The time budget ran out. The same command resumes."


def compare(
    manifest: ManifestArgument,
    recipe: RecipeOption,
    out: OutputDirectoryOption,
    losses: Annotated[
        str | None, typer.Option(metavar="A,B", help="Loss names or import paths. The first is the baseline.")
    ] = None,
    networks: Annotated[
        str | None, typer.Option(metavar="A,B", help="Network names or import paths. The first is the baseline.")
    ] = None,
    folds: Annotated[int | None, typer.Option(min=2, help="Cross-validate, ignoring the manifest's split.")] = None,
    seeds: SeedsOption = 1,
    settings: SettingsOption = None,
    keep_models: Annotated[bool, typer.Option("--keep-models", help="Make each run a model directory.")] = False,
) -> None:
    """Compare networks and losses on the same splits. It can be stopped, resumed and extended."""
    from mammoseg.comparison.compare import compare as run_comparison

    comparison = run_comparison(
        manifest,
        recipe=recipe,
        out=out,
        losses=split_comma_list(losses),
        networks=split_comma_list(networks),
        folds=folds,
        seeds=seeds,
        settings=settings or [],
        keep_models=keep_models,
    )
    print(comparison.markdown)
    print(f"Tables and page: {out}" if comparison.finished else _UNFINISHED_MESSAGE)


def reproduce(
    paper: Annotated[str, typer.Argument(metavar="asp|rau-net", help="The paper.")],
    manifests: Annotated[list[Path], typer.Argument(metavar="MANIFEST...", help="Tables of images and masks.")],
    out: OutputDirectoryOption,
    seeds: SeedsOption = 3,
    settings: SettingsOption = None,
) -> None:
    """Run a paper's experiments, and write its tables and figures beside the published values."""
    from mammoseg.comparison.papers.reproduce import reproduce as run_reproduction

    reproduction = run_reproduction(paper, manifests, out=out, seeds=seeds, settings=settings or [])
    print(reproduction.markdown)
    print(f"Tables and figures: {out / 'tables.md'}" if reproduction.finished else _UNFINISHED_MESSAGE)


COMMANDS = (compare, reproduce)
