"""Measure the main process's time and memory on a large cohort.

    python benchmarks/cohort.py FULL_SIZE_DICOM [--quick] [--results LARGE_RESULTS]

A study is added to a directory of synthetic records, a manifest with as many rows is read, and a tenth as many
non-image files are analysed. `--results` names a directory from `large_results.py`, which is created if it is missing,
and is not deleted.
"""

import argparse
import csv
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest.mock import patch

from commands import (
    DICOM_HELP,
    USAGE_TABLE_HEADER,
    ResourceUsage,
    get_children_cpu_seconds,
    time_command,
    write_distinct_copies,
)


def time_in_new_process(function: Callable[..., object], *arguments: object) -> ResourceUsage:
    """Call `function` in a new process, so that the time includes the imports and the memory is its own."""
    start_time, initial_cpu_seconds = time.perf_counter(), get_children_cpu_seconds()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        megabytes = pool.submit(measure_peak_megabytes, function, *arguments).result()
    cpu_seconds = get_children_cpu_seconds() - initial_cpu_seconds
    return ResourceUsage(time.perf_counter() - start_time, cpu_seconds, megabytes, 0)


def measure_peak_megabytes(function: Callable[..., object], *arguments: object) -> float:
    function(*arguments)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10


def analyze_without_tables(study_directory: Path, results_directory: Path) -> None:
    import mammoseg

    with patch("mammoseg.analysis.analyze.publish_outputs"):
        mammoseg.analyze(study_directory, results_directory)


def read_inputs(manifest: Path) -> None:
    from mammoseg.analysis.inputs import collect_inputs

    collect_inputs([manifest])


def write_long_manifest(path: Path, row_count: int) -> Path:
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["image", "patient", "study", "study_date", "laterality", "view", "site"])
        for index in range(row_count):
            patient, study = f"P{index // 12:07d}", f"2.25.1{index // 4:012d}"
            laterality, view = "LLRR"[index % 4], ("CC", "MLO")[index % 2]
            study_date = f"{2010 + index // 4 % 3}-03-{index // 12 % 28 + 1:02d}"
            image = f"/cohort/{patient}/{study}/{laterality}{view}.dcm"
            writer.writerow([image, patient, study, study_date, laterality, view, "north"])
    return path


def write_non_image_files(directory: Path, count: int) -> Path:
    for index in range(count):
        subdirectory = directory / str(index // 500)
        subdirectory.mkdir(parents=True, exist_ok=True)
        (subdirectory / f"{index}.xml").write_text(f"<note>{index}</note>")
    return directory


def measure_directory_megabytes(directory: Path) -> float:
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file()) / 1e6


def main() -> None:
    from large_results import make_large_results_directory

    from mammoseg.results.store import open_store_readonly

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dicom", type=Path, help=DICOM_HELP)
    parser.add_argument("--quick", action="store_true", help="50,000 images instead of 500,000")
    parser.add_argument("--results", type=Path)
    arguments = parser.parse_args()
    image_count = 50_000 if arguments.quick else 500_000
    with tempfile.TemporaryDirectory() as scratch_name:
        scratch = Path(scratch_name)
        results = (arguments.results or scratch / "large").absolute()
        if not results.exists():
            samples = write_distinct_copies(arguments.dicom, scratch / "samples", 4)
            time_command("analyze", samples, "--out", scratch / "small")
            make_large_results_directory(scratch / "small", results, image_count)
        with open_store_readonly(results) as store:
            record_count = len(store)
        # The ids depend on the record count, so that each run on a retained directory adds new studies.
        first_study = write_distinct_copies(arguments.dicom, scratch / "first", 4, first=record_count + 4)
        second_study = write_distinct_copies(arguments.dicom, scratch / "second", 4, first=record_count + 8)

        print(USAGE_TABLE_HEADER)
        description = f"Adding a study to {record_count:,} images"
        usage = time_in_new_process(analyze_without_tables, first_study, results)
        print(usage.format_row(f"{description}, without the tables"), flush=True)

        usage = time_in_new_process(read_inputs, write_long_manifest(scratch / "manifest.csv", image_count))
        print(usage.format_row(f"Reading a manifest of {image_count:,} rows"), flush=True)

        file_count = image_count // 10
        non_images = write_non_image_files(scratch / "non-images", file_count)
        usage = time_command("analyze", non_images, "--out", scratch / "skipped", status=1)
        megabytes = measure_directory_megabytes(scratch / "skipped")
        print(usage.format_row(f"{file_count:,} non-image files, which leave {megabytes:.0f} MB"), flush=True)

        usage = time_command("analyze", second_study, "--out", results)
        print(usage.format_row(f"{description}, with the tables and the report"))
        report_megabytes = (results / "report.html").stat().st_size / 1e6
        total_megabytes = measure_directory_megabytes(results)
        print(f"\nThe directory has {total_megabytes:,.0f} MB, of which report.html is {report_megabytes:.0f}.")


if __name__ == "__main__":
    main()
