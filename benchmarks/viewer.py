"""Time the report and `review` in Chromium.

    python benchmarks/viewer.py RESULTS [--studies 3]

Each step is given as wall time, and as the CPU time of the browser and the server together. On a busy machine only the
CPU time is meaningful. Nothing is saved in the results directory.
"""

import argparse
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from playwright.sync_api import Page, sync_playwright

from mammoseg.outputs.report.study_index import load_study_index
from mammoseg.results.store import open_store_readonly

# Resolves in the frame after every pane of the study with this key shows pixels of this kind.
_WAIT_UNTIL_DRAWN = """([key, kind]) => new Promise((resolve) => {
    const isDrawn = () => {
        const panes = [...document.querySelectorAll(".view .pane")];
        const isOpen = location.hash === `#${key}` && !panes.includes(window.previousPane);
        return isOpen && panes.length > 0 && panes.every((pane) => pane.dataset.shows === kind);
    };
    const check = () => {
        if (!isDrawn()) return;
        observer.disconnect();
        window.previousPane = document.querySelector(".view .pane");
        requestAnimationFrame(resolve);
    };
    const observer = new MutationObserver(check);
    observer.observe(document.body, { subtree: true, attributeFilter: ["data-shows"], childList: true });
    check();
})"""
_WAIT_FOR_FRAME = "() => new Promise(requestAnimationFrame)"
_OPEN_STUDY = "(key) => { location.hash = key; }"
_IDLE_CPU_SECONDS = 0.03
_cpu_seconds_by_pid: dict[int, float] = {}  # so that a process which has exited still counts


def get_cpu_seconds() -> float:
    """Return the CPU time of the browser and the server, without Playwright's driver."""
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if child.name() not in ("node", "MainThread"):
                _cpu_seconds_by_pid[child.pid] = sum(child.cpu_times()[:2])
    return sum(_cpu_seconds_by_pid.values())


def wait_until_idle() -> None:
    """Wait for the work that follows a step, such as prefetching the next study."""
    for _ in range(40):
        cpu_seconds = get_cpu_seconds()
        time.sleep(2)
        if get_cpu_seconds() - cpu_seconds < _IDLE_CPU_SECONDS:
            return
    raise SystemExit("the page or the server never becomes idle")


@contextmanager
def time_step(description: str) -> Iterator[None]:
    wait_until_idle()
    start_time, start_cpu_seconds = time.perf_counter(), get_cpu_seconds()
    yield
    wall_seconds, cpu_seconds = time.perf_counter() - start_time, get_cpu_seconds() - start_cpu_seconds
    print(f"{description:<52}{wall_seconds:6.2f} s wall{cpu_seconds:6.2f} s CPU", flush=True)


def time_page(page: Page, name: str, url: str, keys: list[str], study_count: int, pixel_kind: str) -> None:
    with time_step(f"{name}: open the table"):
        page.goto(url)
        page.evaluate(_WAIT_FOR_FRAME)
    middle_key = keys[len(keys) // 2]
    with time_step(f"{name}: open a study that was not prefetched"):
        page.evaluate(_OPEN_STUDY, middle_key)
        page.evaluate(_WAIT_UNTIL_DRAWN, [middle_key, pixel_kind])
    if middle_key != keys[0]:
        page.evaluate(_OPEN_STUDY, keys[0])
        page.evaluate(_WAIT_UNTIL_DRAWN, [keys[0], pixel_kind])
    for key in keys[1:study_count]:
        with time_step(f"{name}: the next study"):
            page.keyboard.press("n")
            page.evaluate(_WAIT_UNTIL_DRAWN, [key, pixel_kind])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("--studies", type=int, default=3, help="the number of studies to step through")
    arguments = parser.parse_args()
    with open_store_readonly(arguments.results) as store:
        keys = [row.key for row in load_study_index(store).rows]
        has_source_images = next(store.iter_records()).path.exists()
    report = arguments.results.absolute() / "report.html"
    print(f"report.html is {report.stat().st_size / 1e6:.1f} MB")

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1600, "height": 900})
        page.set_default_timeout(300_000)
        page.set_content("<p>The browser has started, and has loaded its fonts.")
        time_page(page, "report", report.as_uri(), keys, arguments.studies, "picture")
        with time_step("review: start the server, until it prints its link"):
            command = [sys.executable, "-m", "mammoseg", "review", str(arguments.results)]
            server = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
            url = next(line for line in server.stdout or () if line.startswith("http")).strip()
        try:
            time_page(page, "review", url, keys, arguments.studies, "overview" if has_source_images else "picture")
            print(f"The server uses {psutil.Process(server.pid).memory_info().rss / 1e6:.0f} MB")
        finally:
            server.terminate()
            server.wait()


if __name__ == "__main__":
    main()
