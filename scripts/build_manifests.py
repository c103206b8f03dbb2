"""Join the public data sets into the manifests that the bundled mass and density models are trained on.

    python scripts/build_manifests.py DATA --out runs

DATA holds cbis-ddsm/mass.csv, cmmd/all.csv and cdd-cesm/all.csv, each with a `split` column, and inbreast/all.csv and
inbreast/mass.csv, with a `part` column. No test patient is written. INbreast is never trained on: its dev patients are
validation rows of the mass model only, where they help to select the operating point.
"""

import argparse
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from mammoseg.datasets.manifest import Case, read_manifest, write_manifest

TABLE_BY_SOURCE = {"cbis-ddsm": "cbis-ddsm/mass.csv", "cmmd": "cmmd/all.csv", "cdd-cesm": "cdd-cesm/all.csv"}


def read_inbreast(data_directory: Path, part: str) -> list[Case]:
    """Return every INbreast image of `part` (dev or test), with its mask if it has a mass."""
    mask_by_image = {case.image: case.mask for case in read_manifest(data_directory / "inbreast/mass.csv")}
    cases = [case for case in read_manifest(data_directory / "inbreast/all.csv") if case.matches({"part": part})]
    return [replace(case, mask=mask_by_image.get(case.image)) for case in cases]


def read_split(data_directory: Path, source: str, splits: Iterable[str]) -> list[Case]:
    """Return the rows of one of the open data sets that are in `splits`."""
    return [case for case in read_manifest(data_directory / TABLE_BY_SOURCE[source]) if case.split in splits]


def standardize_columns(case: Case, source: str) -> Case:
    """Replace a data set's own columns by `source`, `finding` (mass, mixed or none) and `has_mass`."""
    if case.ignore_mask or case.matches({"finding": "mixed"}):
        finding = "mixed"
    elif case.mask:
        finding = "mass"
    else:
        finding = "none"
    # A row with only an ignore mask has no mass outside it.
    return replace(case, columns={"source": source, "finding": finding, "has_mass": "1" if case.mask else "0"})


def write_manifests(data_directory: Path, output_directory: Path) -> dict[str, Path]:
    """Write mass.csv and density.csv, and return their paths by task."""
    open_cases = []
    for source in TABLE_BY_SOURCE:
        open_cases += [
            standardize_columns(case, source) for case in read_split(data_directory, source, ("train", "val"))
        ]
    inbreast_cases = [
        replace(standardize_columns(case, "inbreast"), split="val") for case in read_inbreast(data_directory, "dev")
    ]
    paths = {task: output_directory / f"{task}.csv" for task in ("mass", "density")}
    write_manifest(paths["mass"], [*open_cases, *inbreast_cases])
    write_manifest(paths["density"], [case for case in open_cases if case.density])
    return paths


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    write_manifests(arguments.data, arguments.out)
