"""Chromium, and helpers for the tests of the pages."""

import shutil

import cv2
import numpy as np
import pytest

DESKTOP = {"width": 1300, "height": 800}
PHONE = {"width": 390, "height": 760}


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not path:
        pytest.skip("no Chromium on the PATH")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-background-networking"])


@pytest.fixture
def open_page(browser):
    """A function that opens a URL in a new tab. A script error or a dialog in any tab fails the test."""
    pages, errors = [], []

    def open_url(url, viewport=DESKTOP, **options):
        page = browser.new_page(viewport=viewport, **options)
        pages.append(page)
        for event in ("pageerror", "dialog"):
            page.on(event, lambda error: errors.append(error))
        page.goto(url)
        return page

    yield open_url
    for page in pages:
        page.close()
    assert errors == []


def read_screen_greys(page, points):
    """Return the grey that is on screen at each of the (x, y) positions, once the panes are drawn."""
    page.wait_for_function("[...document.querySelectorAll('.view .pane')].every((node) => !node.pane.waiting)")
    return sample_greys(page.screenshot(), points)


def sample_greys(screenshot, points):
    screen = cv2.imdecode(np.frombuffer(screenshot, np.uint8), cv2.IMREAD_GRAYSCALE)
    return np.array([np.median(screen[int(y) - 3 : int(y) + 4, int(x) - 3 : int(x) + 4]) for x, y in points])


def drag(page, start, end, button="left"):
    page.mouse.move(*start)
    page.mouse.down(button=button)
    page.mouse.move(*end, steps=2)
    page.mouse.up(button=button)


def get_center(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
