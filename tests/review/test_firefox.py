"""Both pages in a stock Firefox. Playwright cannot open a page in Firefox ESR, so this uses WebDriver BiDi directly."""

import base64
import itertools
import json
import re
import shutil
import subprocess

import numpy as np
import pytest
from review.browsers import sample_greys
from websockets.sync.client import connect

from mammoseg.results.annotations import ReadStore

SHIFT, ARROW_UP, ARROW_LEFT = "\ue008", "\ue013", "\ue012"  # WebDriver's key codes
OFFLINE_PREFERENCES = {
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
}
TIMEOUT_SECONDS = 120


class FirefoxTab:
    def __init__(self, connection):
        self.connection = connection
        self.command_ids = itertools.count()
        self.send("session.new", capabilities={})
        self.context = self.send("browsingContext.create", type="tab")["context"]

    def send(self, method, **parameters):
        self.connection.send(json.dumps({"id": next(self.command_ids), "method": method, "params": parameters}))
        response = json.loads(self.connection.recv(TIMEOUT_SECONDS))
        assert response["type"] == "success", response
        return response["result"]

    def open_url(self, url):
        self.send("browsingContext.navigate", context=self.context, url=url, wait="complete")

    def wait_for_value(self, expression):
        """Return the value of a JavaScript expression once it is truthy and the page has been drawn."""
        script = f"""(async () => {{
            while (!({expression})) await new Promise((resolve) => setTimeout(resolve, 50));
            for (const _ of [1, 2]) await new Promise(requestAnimationFrame);
            return JSON.stringify({expression});
        }})()"""
        outcome = self.send("script.evaluate", expression=script, target={"context": self.context}, awaitPromise=True)
        assert outcome["type"] == "success", outcome
        return json.loads(outcome["result"]["value"])

    def press_keys(self, keys, modifier=None):
        events = [{"type": event_type, "value": key} for key in keys for event_type in ("keyDown", "keyUp")]
        if modifier:
            events = [{"type": "keyDown", "value": modifier}, *events, {"type": "keyUp", "value": modifier}]
        self.send("input.performActions", context=self.context, actions=[{"type": "key", "id": "k", "actions": events}])

    def read_screen_greys(self, points):
        self.wait_for_value("true")
        screenshot = self.send("browsingContext.captureScreenshot", context=self.context)["data"]
        return sample_greys(base64.b64decode(screenshot), points)


@pytest.fixture
def firefox_tab(tmp_path):
    path = shutil.which("firefox-esr") or shutil.which("firefox")
    if not path:
        pytest.skip("no Firefox on the PATH")
    profile = tmp_path / "profile"
    profile.mkdir()
    lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});" for name, value in OFFLINE_PREFERENCES.items())
    (profile / "user.js").write_text("\n".join(lines))
    command = [path, "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", "0"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = next(match[0] for line in process.stderr if (match := re.search(r"ws://\S+", line)))
            with connect(f"{url}/session", proxy=None, max_size=None, open_timeout=TIMEOUT_SECONDS) as connection:
                yield FirefoxTab(connection)
        finally:
            process.terminate()


@pytest.mark.slow
def test_the_report_windows_and_review_saves_in_firefox(firefox_tab, start_server, results_directory, analysed):
    tab, key = firefox_tab, analysed.studies[0].key
    tab.open_url(f"{(results_directory / 'report.html').as_uri()}#{key}")
    tab.wait_for_value("!!document.querySelector('.view [data-shows=picture]')")
    box = tab.wait_for_value("document.querySelector('.view path.mass').getBoundingClientRect()")
    x = box["x"] + box["width"] / 2
    points = [(x, box["y"] + box["width"] / 2), (x, box["y"] + 2 * box["width"])]  # the larger mass, and tissue
    greys = tab.read_screen_greys(points)
    assert greys[0] > greys[1] + 30
    tab.press_keys(ARROW_UP * 3 + ARROW_LEFT * 2, modifier=SHIFT)
    expected = np.clip(127.5 + 1.1**2 * (greys - 127.5 + 0.12 * 255), 0, 255)
    assert tab.read_screen_greys(points) == pytest.approx(expected, abs=3)

    tab.open_url(f"{start_server().url}#{key}")
    tab.wait_for_value("!!document.querySelector('.view [data-shows=overview]')")
    tab.press_keys("3z2ary")
    tab.wait_for_value("document.querySelectorAll('.finding .grade').length === 3")
    decisions = tab.wait_for_value("[...document.querySelectorAll('.finding .grade')].map((node) => node.textContent)")
    assert decisions == ["rejected", "accepted", "accepted"]
    assert [grading.grade for grading in ReadStore(results_directory).iter_gradings()] == [2]
