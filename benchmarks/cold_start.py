"""Time `analyze --dicom` on one four-view study from a cold start, beside another version of mammoseg.

    git worktree add ../baseline e488bc9
    python benchmarks/cold_start.py FULL_SIZE_DICOM ../baseline/src

The two versions alternate, so that a drift in the machine's speed affects both. Each runs its default tasks, and has
one untimed run that compiles its bytecode and fills the file cache. The baseline's dependencies must be installed.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from commands import DICOM_HELP, ResourceUsage, time_command, write_distinct_copies


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dicom", type=Path, help=DICOM_HELP)
    parser.add_argument("baseline", type=Path, help="the src directory of the version to compare with")
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()

    source_directories = {"Baseline": arguments.baseline.absolute(), "This version": Path(__file__).parents[1] / "src"}
    usages: dict[str, list[ResourceUsage]] = {name: [] for name in source_directories}
    with tempfile.TemporaryDirectory() as scratch_name:
        scratch = Path(scratch_name)
        study = write_distinct_copies(arguments.dicom, scratch / "study", 4)
        for repeat in range(arguments.repeats + 1):
            for name, source_directory in source_directories.items():
                # A private bytecode cache treats both alike, even if a source tree is read-only.
                environment = {"PYTHONPATH": str(source_directory), "PYTHONPYCACHEPREFIX": str(scratch / "bytecode")}
                output_directory = scratch / f"{name} {repeat}"
                usage = time_command("analyze", study, "--dicom", "--out", output_directory, environment=environment)
                if repeat > 0:
                    usages[name].append(usage)

    print("| Version | Median seconds | Range | Median CPU seconds |\n|---|---|---|---|")
    median_seconds = {}
    for name, runs in usages.items():
        seconds = [run.seconds for run in runs]
        median_seconds[name] = statistics.median(seconds)
        cpu_seconds = statistics.median(run.cpu_seconds for run in runs)
        print(f"| {name} | {median_seconds[name]:.2f} | {min(seconds):.2f} to {max(seconds):.2f} | {cpu_seconds:.2f} |")
    print(f"\nSpeed-up: {median_seconds['Baseline'] / median_seconds['This version']:.2f}")


if __name__ == "__main__":
    main()
