"""Train a BAC model by self-training. No earlier model is an input, and no test patient is read.

    python scripts/train_bac.py DATA --out runs/bac [--open]

1. A teacher learns from simulated arteries in CDD-CESM's tissue (recipe `bac-teacher`).
2. It labels the real arteries, within the radiologists' bands where there are any.
3. A student learns from those pseudo-labels and from simulation (recipe `bac-gpu`, or `bac-open` with --open).

The recipes are sized for a GPU. After an interruption, the same command resumes.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

from bac_data import (
    RESEARCH_SOURCES,
    read_cdd_cesm_cases,
    read_reduced_cdd_cesm_cases,
    read_research_cases,
    select_cases,
    select_negative_patients,
)
from bac_pseudo_labels import write_pseudo_labels
from train_bundled import train_recipe

from mammoseg.datasets.manifest import Case, write_manifest
from mammoseg.datasets.splits import assign_validation_split
from mammoseg.training.recipe import load_recipe

_SPLIT_SEED = 2


def select_open_cases(data_directory: Path, *, with_reduced: bool) -> tuple[list[Case], list[Case]]:
    """Return CDD-CESM's training and validation images without BAC, and those with BAC."""
    cases = read_cdd_cesm_cases(data_directory, "train", "val")
    negatives = select_cases(cases, bac_label="none")
    if with_reduced:
        negatives += read_reduced_cdd_cesm_cases(data_directory, load_recipe("bac").preprocessing.spacing_mm)
    return negatives, select_cases(cases, bac_label="present")


def select_all_cases(data_directory: Path) -> tuple[list[Case], list[Case]]:
    """Return the same for all three data sets. Some dev patients of each kind are held out for validation."""
    negatives, positives = select_open_cases(data_directory, with_reduced=False)
    cases = [case for source in RESEARCH_SOURCES for case in read_research_cases(data_directory, source, "dev")]
    research_negatives = select_cases(select_negative_patients(cases), bac_label="none")
    negatives += assign_validation_split(research_negatives, 0.25, _SPLIT_SEED)
    positives += assign_validation_split(select_cases(cases, bac_label="present"), 0.15, _SPLIT_SEED)
    return negatives, positives


def train_stage(cases: Sequence[Case], recipe: str, output_directory: Path, settings: Sequence[str]) -> Path:
    """Write the cases to a manifest, train `recipe` on it, and return the model directory."""
    manifest = output_directory / f"{recipe}.csv"
    write_manifest(manifest, cases)
    return train_recipe(manifest, recipe, output_directory, settings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data_directory", type=Path, metavar="DATA", help="the directory that holds the data sets")
    parser.add_argument("--out", type=Path, required=True, dest="output_directory", metavar="DIR")
    parser.add_argument("--open", action="store_true", dest="is_open", help="use CDD-CESM and simulation alone")
    parser.add_argument("--set", action="append", default=[], dest="settings", help="a change to every recipe")
    arguments = parser.parse_args()
    output_directory = arguments.output_directory.absolute()

    negatives, positives = select_open_cases(arguments.data_directory, with_reduced=True)
    teacher = train_stage(negatives, "bac-teacher", output_directory, arguments.settings)
    recipe = "bac-open"
    if not arguments.is_open:
        recipe = "bac-gpu"
        negatives, positives = select_all_cases(arguments.data_directory)
    labelled = write_pseudo_labels(positives, teacher, output_directory / "pseudo-labels")
    student = train_stage(negatives + labelled, recipe, output_directory, arguments.settings)
    print(f"Model: {student}")


if __name__ == "__main__":
    main()
