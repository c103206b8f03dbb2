"""Time `cohort` and the de-identified export on a large results directory, and the loading of cohort.html.

python benchmarks/cohort_export.py LARGE_RESULTS SCRATCH
"""

import argparse
import resource
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import sync_playwright

from mammoseg.cohorts.describe import PAGE_FILE, cohort
from mammoseg.exports.export import export


@contextmanager
def print_duration(label: str) -> Iterator[None]:
    """Print the wall-clock time and CPU time of the block under `label`, with the process's peak memory."""
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    yield
    wall_seconds, cpu_seconds = time.perf_counter() - wall_start, time.process_time() - cpu_start
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{label}: {wall_seconds:.1f} s ({cpu_seconds:.1f} s of CPU), peak so far {peak_mb:.0f} MB", flush=True)


def print_page_load_time(page_path: Path, browser_path: str | None) -> None:
    """Load `page_path` in the Chromium at `browser_path`, or else in Playwright's."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=browser_path).new_page()
        page.goto(page_path.absolute().as_uri())
        load_ms = page.evaluate("performance.getEntriesByType('navigation')[0].loadEventStart")
    print(f"{page_path.name}: {page_path.stat().st_size / 1000:.0f} kB, loaded in {load_ms / 1000:.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--browser", help="the path of Chromium, if Playwright has none installed")
    arguments = parser.parse_args()
    scratch = arguments.scratch
    with print_duration("cohort"):
        result = cohort(arguments.results, scratch / "cohort")
    print(f"{result.flow.studies.total():,} studies")
    with print_duration("export"):
        export(arguments.results, scratch / "shared", format="deidentified", key=scratch / "key")
    print_page_load_time(scratch / "cohort" / PAGE_FILE, arguments.browser)


if __name__ == "__main__":
    main()
