"""Train the bundled mass or density model from public data. After an interruption, the same command resumes.

    python scripts/train_bundled.py mass|density DATA --out runs [--set training.workers=8] [--bundle]

DATA is as for build_manifests.py. The mass model is distilled from a teacher, which is trained first; both runs are
sized for a GPU. train_bac.py trains the BAC model.
"""

import argparse
import json
import shutil
import sys
import tomllib
from collections.abc import Sequence
from pathlib import Path

from build_manifests import write_manifests

import mammoseg
from mammoseg.inference.model_card import NETWORK_FILES, ModelCard, get_bundled_model_directory, read_card


def train_recipe(manifest: Path, recipe: str, output_directory: Path, settings: Sequence[str]) -> Path:
    """Train `recipe` into a subdirectory of `output_directory`, and return that model directory."""
    result = mammoseg.train(manifest, recipe=recipe, out=output_directory / recipe, settings=settings)
    if not result.finished:
        sys.exit("training.max_minutes was reached. Run the same command to resume.")
    return result.directory


def bundle_model(model_directory: Path) -> None:
    """Copy a model into the package, with the card fields of TASK_card.toml. score_models.py adds the metrics."""
    card = read_card(model_directory)
    overrides = tomllib.loads(Path(__file__).with_name(f"{card.task}_card.toml").read_text(encoding="utf-8"))
    bundled_directory = get_bundled_model_directory(card.task)
    overrides |= {"results": (), "test_scorings": read_card(bundled_directory).test_scorings}
    for filename in NETWORK_FILES:
        if (model_directory / filename).exists():
            shutil.copyfile(model_directory / filename, bundled_directory / filename)
    ModelCard(**dict(card) | overrides).save(bundled_directory)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", choices=["mass", "density"])
    parser.add_argument("data_directory", type=Path, metavar="DATA")
    parser.add_argument("--out", type=Path, required=True, dest="output_directory", metavar="DIR")
    parser.add_argument("--set", action="append", default=[], dest="settings", help="a change to every recipe")
    parser.add_argument("--bundle", action="store_true", help="replace the model in the package")
    arguments = parser.parse_args()
    output_directory, settings = arguments.output_directory.absolute(), arguments.settings

    manifest = write_manifests(arguments.data_directory, output_directory)[arguments.task]
    if arguments.task == "mass":
        teacher = train_recipe(manifest, "mass-teacher", output_directory, settings)
        settings = [f"training.teacher={json.dumps(str(teacher))}", *settings]
        model_directory = train_recipe(manifest, "mass-student", output_directory, settings)
    else:
        model_directory = train_recipe(manifest, "density", output_directory, settings)
    if arguments.bundle:
        bundle_model(model_directory)


if __name__ == "__main__":
    main()
