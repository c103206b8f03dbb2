"""The review page in a browser."""

# ruff: noqa: F811  (the imported fixtures are parameters too)

import functools
import http.server
import threading

import pytest
from phantoms import make_disc_mask
from playwright.sync_api import expect
from review.browsers import browser, drag, get_center, open_page, read_screen_greys  # noqa: F401

from mammoseg.results.annotations import ReadStore

pytestmark = pytest.mark.slow


def wait_until_saved(page):
    expect(page.locator("#saving")).to_have_text("✓ Saved")


def test_a_blind_read_from_grading_to_editing(open_page, start_server, results_directory, analysed):
    server = start_server("<b>A", blind=True)
    page = open_page(server.url)
    page.click("#continue")
    expect(page.locator(".view [data-shows=overview]")).to_have_count(1)
    expect(page.locator(".criteria[open]")).to_contain_text("0 none: No arterial calcification")
    page.keyboard.type("3z2c")
    expect(page.locator("#grading")).to_contain_text("until you have graded this patient's other visit")
    expect(page.locator(".view")).to_have_count(2)
    expect(page.locator(".outline")).to_have_count(0)
    page.locator("#grading a").click()
    expect(page.locator("#grading")).to_contain_text("until you have graded.")
    page.keyboard.type("xs")
    expect(page.locator(".view path.mass")).to_have_count(2)  # both visits, without a reload
    page.keyboard.type("cp")

    expect(page.locator(".finding")).to_have_count(3)
    page.keyboard.type("arra")  # the first key only shows a finding
    expect(page.locator(".finding .grade")).to_have_text(["rejected", "rejected", "accepted"])
    page.keyboard.press("z")
    expect(page.locator(".finding .grade")).to_have_count(2)
    page.keyboard.type("e" + "]" * 9)
    box = page.locator(".view path.bac").bounding_box()
    x, bottom = box["x"] + box["width"] / 2, box["y"] + box["height"]
    drag(page, (x, bottom - 25), (x, bottom - 30))
    expect(page.locator("#card-bac")).to_contain_text("Reviewed by <b>A")
    page.keyboard.press("1")
    expect(page.locator("#grading")).to_contain_text("Your blind grade, moderate, is what validation counts")
    page.locator("#grading-density").get_by_role("button", name="3 C").click()
    expect(page.locator("#grading-density [aria-pressed=true]")).to_have_text("3 C")
    wait_until_saved(page)

    reads = ReadStore(results_directory)
    grades = {(each.task, each.grade, each.blind_grade) for each in reads.iter_gradings()}
    assert grades == {("bac", 1, 2), ("density", 2, None)}
    masks = {each.task: each.outline.decode() for each in reads.get_corrections(analysed.images[0])}
    assert not masks["mass"].any()
    assert (masks["bac"] == make_disc_mask(80, 50, 15)).all()

    server.stop()
    server.thread.join()
    page.keyboard.press("0")
    expect(page.locator("#trouble")).to_contain_text("1 action NOT confirmed as saved")
    expect(page.locator("#grading [aria-pressed=true]")).to_contain_text("1")


def test_two_tabs_a_lost_response_and_a_reload(open_page, start_server, results_directory, analysed):
    url = f"{start_server().url}#{analysed.studies[0].key}"
    first, second = open_page(url), open_page(url)
    expect(first.locator(".finding")).to_have_count(3)
    second.get_by_role("button", name="Reject").first.click()
    wait_until_saved(second)
    first.bring_to_front()
    first.keyboard.press("y")
    expect(first.locator("#trouble")).to_contain_text("1 action NOT saved")
    expect(first.locator(".finding .grade")).to_have_text(["rejected"])

    # The next two requests reach the server, and their responses are lost.
    first.evaluate("""() => {
        const send = window.fetch;
        let lossCount = 2;
        window.fetch = async (url, options) => {
            const response = await send(url, options);
            if (options.method === "POST" && lossCount-- > 0) throw new TypeError("lost");
            return response;
        };
    }""")
    first.keyboard.press("1")
    expect(first.locator("#trouble")).to_contain_text("NOT confirmed")
    first.keyboard.press("2")
    wait_until_saved(first)
    expect(first.locator("#trouble")).to_be_hidden()
    first.reload()
    expect(first.locator("#grading [aria-pressed=true]")).to_contain_text("2")
    first.keyboard.press("z")
    expect(first.locator("#grading [aria-pressed=true]")).to_contain_text("1")
    expect(first.locator(".finding .grade")).to_have_text(["rejected"])
    assert len(list((results_directory / "reads/grades").rglob("*.json"))) == 3

    # The level applies to the 16-bit values: brightening never darkens the mass.
    first.keyboard.type("o")
    x, y = get_center(first.locator(".view"))
    before = read_screen_greys(first, [(x, y)])
    drag(first, (x, y + 200), (x, y + 100), button="right")
    assert read_screen_greys(first, [(x, y)]) - before == pytest.approx(51, abs=15)


def test_the_consensus_page_shows_both_reads(open_page, start_server, open_tab):
    for reader, level in (("A", 1), ("B", 2)):
        tab = open_tab(reader)
        tab.grade(level)
        tab.decide(1, accepted=reader == "A")
    page = open_page(start_server("C", consensus=True).url)
    expect(page.locator("#table tbody tr")).to_have_count(1)
    page.click("#continue")
    expect(page.locator("#gradings p")).to_have_text(["A: 1 mild", "B: 2 moderate"])
    expect(page.locator(".finding").nth(1)).to_contain_text("A: acceptedB: rejected")
    expect(page.locator(".view .outline.individual")).to_have_count(2)
    page.get_by_role("button", name="Adopt the outlines of B").click()
    expect(page.locator(".finding .grade")).to_have_text(["rejected"])


def test_another_page_can_neither_read_nor_write_even_with_the_link(
    open_page, start_server, open_tab, results_directory, tmp_path
):
    tab = open_tab()
    arguments = [
        start_server().url + tab.url,
        tab.study["images"][0]["name"],
        tab.build_request(kind="accept_remaining"),
    ]
    (tmp_path / "site").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        page = open_page(f"http://127.0.0.1:{site.server_port}/")
        attempts = """async ([studyUrl, imageName, request]) => (await Promise.allSettled([
            fetch(studyUrl).then((response) => response.text()),
            Object.assign(new Image(), { src: `${studyUrl}/${imageName}/picture` }).decode(),
            ...[{ mode: "no-cors" }, { headers: { "Content-Type": "application/json" } }].map((options) =>
                fetch(`${studyUrl}/actions`, { method: "POST", body: JSON.stringify(request), ...options })),
        ])).map((attempt) => attempt.status)"""
        assert page.evaluate(attempts, arguments) == ["rejected"] * 4
        site.shutdown()
    assert not (results_directory / "reads").exists()
