"""Check the distance from the nipple and the depth of masses, by comparing each breast's CC view with its MLO view.

    python scripts/score_location.py MANIFEST...

It measures the manifests' reference masks, so it runs no network. It uses the breasts that have exactly one mass on
each view, and leaves out test patients and rows whose `finding` is not `mass`.
"""

import argparse
from collections import defaultdict
from pathlib import Path
from typing import get_args

import numpy as np

from mammoseg.datasets.manifest import Case, read_manifest
from mammoseg.images.io.read import read_mask
from mammoseg.tasks.mass.location import Depth
from mammoseg.tasks.mass.measurements import Mass
from mammoseg.tasks.mass.task import MassResult
from mammoseg.tasks.measurement import measure_mask
from mammoseg.tasks.options import AnalysisOptions
from mammoseg.tasks.registry import get_task


def is_selected(case: Case) -> bool:
    is_test = "test" in (case.split, case.columns.get("part"))
    return case.mask is not None and not is_test and case.columns.get("finding", "mass") == "mass"


def measure_reference_masses(case: Case) -> tuple[Mass, ...]:
    mammogram, breast = case.load_image()
    mask = read_mask(case.mask, mammogram.pixels.shape, "mass")
    result = measure_mask(get_task("mass"), mammogram, breast, mask, AnalysisOptions()).result
    assert isinstance(result, MassResult)
    return result.masses


def print_agreement(pairs: list[tuple[Mass, Mass]]) -> None:
    depths = get_args(Depth)
    depth_differences = [abs(depths.index(cc.depth) - depths.index(mlo.depth)) for cc, mlo in pairs]
    print(f"Depth, {len(pairs)} breasts: {depth_differences.count(0)} equal, {depth_differences.count(2)} opposite")
    distances = np.array([(cc.nipple_distance_mm, mlo.nipple_distance_mm) for cc, mlo in pairs], float)
    cc_distances, mlo_distances = distances[~np.isnan(distances).any(axis=1)].T
    if len(cc_distances) > 1:
        median, high = np.percentile(np.abs(cc_distances - mlo_distances), [50, 90])
        correlation = np.corrcoef(cc_distances, mlo_distances)[0, 1]
        print(
            f"Distance, {len(cc_distances)} breasts: median absolute difference {median:.1f} mm, "
            f"90th percentile {high:.1f} mm, r = {correlation:.2f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("manifests", type=Path, nargs="+")
    cases = [case for path in parser.parse_args().manifests for case in read_manifest(path) if is_selected(case)]
    masses_by_breast: dict[tuple[str, str], dict[str, Mass]] = defaultdict(dict)
    blank_count = 0
    for case in cases:
        masses = measure_reference_masses(case)
        if any(mass.depth is None for mass in masses):
            blank_count += 1
        elif len(masses) == 1:
            masses_by_breast[case.patient, case.laterality][case.view] = masses[0]
    print(f"The location is blank on {blank_count} of {len(cases)} images")
    print_agreement([(views["CC"], views["MLO"]) for views in masses_by_breast.values() if {"CC", "MLO"} <= set(views)])


if __name__ == "__main__":
    main()
