"""`mammoseg train`, `simulate` and `features`."""

from pathlib import Path
from typing import Annotated

import typer

from mammoseg.cli.common import ManifestArgument, OutputDirectoryOption, PixelSpacingOption

RecipeOption = Annotated[
    str,
    typer.Option(
        "--recipe",
        metavar="NAME|FILE.toml",
        help="A packaged recipe (such as mass, bac, density, asp-inbreast, asp-cbis or rau-net), or your own file.",
    ),
]
SettingsOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="SECTION.KEY=VALUE", help="Override a setting of the recipe. Repeatable."),
]


def train(
    manifest: ManifestArgument,
    recipe: RecipeOption,
    out: OutputDirectoryOption,
    settings: SettingsOption = None,
    start_from: Annotated[
        str | None,
        typer.Option("--from", metavar="DIR|NAME", help="Fine-tune this model directory, or a bundled model."),
    ] = None,
) -> None:
    """Train a model. The same command resumes a run that was stopped."""
    from mammoseg.training.train import train as run_training

    result = run_training(manifest, recipe=recipe, out=out, settings=settings or [], start_from=start_from)
    for metric in (*result.starting_metrics, *result.card.results):
        interval = " ({:.3f} to {:.3f})".format(*metric.interval) if metric.interval else ""
        print(f"{metric.metric} {metric.value:.3f}{interval}  ({metric.data})")
    print(f"Model directory: {result.directory}")
    if not result.finished:
        print("The time budget ran out. The same command resumes the run.")


def simulate(
    manifest: Annotated[Path, typer.Argument(help="Mammograms with a pixel spacing and no arterial calcification.")],
    out: OutputDirectoryOption,
    per_image: Annotated[int, typer.Option(min=1, help="Simulated images from each real one.")] = 1,
    seed: Annotated[int, typer.Option(min=0, help="Seed of the simulation.")] = 0,
) -> None:
    """Add simulated calcified arteries to real tissue, and write the images, their masks and a manifest."""
    from mammoseg.simulation.dataset import simulate_dataset

    print(f"Manifest: {simulate_dataset(manifest, out, per_image=per_image, seed=seed, progress=True)}")


def features(
    image: Annotated[Path, typer.Argument(help="A mammogram.")],
    model: Annotated[str, typer.Option(metavar="DIR|NAME", help="A model directory, or a bundled model.")],
    output_path: Annotated[Path, typer.Option("--out", metavar="FILE.png", help="The image file to create.")],
    pixel_spacing: PixelSpacingOption = None,
) -> None:
    """Plot a trained network's feature maps for one image."""
    from mammoseg.training.packaging.feature_maps import draw_feature_maps

    draw_feature_maps(image, model, output_path, pixel_spacing)
    print(f"Plot: {output_path}")


COMMANDS = (train, simulate, features)
