"""The report's previews, and its page in a browser."""

# ruff: noqa: F811  (the imported fixtures are parameters too)

import re
import shutil
import subprocess
from datetime import date, timedelta

import cv2
import numpy as np
import pytest
from phantoms import make_breast_phantom, make_dicom, make_disc_mask
from playwright.sync_api import expect
from review.browsers import PHONE, browser, drag, get_center, open_page, read_screen_greys  # noqa: F401

import mammoseg
from mammoseg.analysis.publish import open_results_directory, publish_outputs, publish_reads
from mammoseg.outputs.report import page as report_page
from mammoseg.results.annotations import ReadStore
from mammoseg.results.corrections import save_mask
from mammoseg.studies.reviewed import save_grade

MARKUP = "</script><img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def results(models, density_model, tmp_path_factory):
    """Two visits of P1, an id that is markup, P3 with a failed view, P4 with nothing analysed, and an unknown file."""
    directory = tmp_path_factory.mktemp("report")
    inputs = directory / "in"
    for side in "LR":
        for view in ("MLO", "CC"):
            pixels = make_breast_phantom((100, 50, 15))
            pixels[5:15, 150:175] = 4000  # a burned-in label
            make_dicom(pixels, inputs / f"{side}{view}.dcm", ImageLaterality=side, ViewPosition=view)
    make_dicom(make_breast_phantom((100, 50, 5)), inputs / "earlier.dcm", StudyInstanceUID="1.9", StudyDate="20200101")
    synthesized = ["DERIVED", "PRIMARY", "TOMOSYNTHESIS", "GENERATED_2D"]
    make_dicom(make_breast_phantom(), inputs / "odd.dcm", PatientID=MARKUP, ImageType=synthesized)
    for name, patient, side in (("x/1", "P3", "L"), ("y/1", "P3", "L"), ("cut", "P3", "R"), ("only", "P4", "R")):
        attributes = {"PatientID": patient, "PixelSpacing": None, "ImageLaterality": side}
        path = make_dicom(make_breast_phantom(), inputs / f"z/{name}.dcm", **attributes)
        if side == "R":
            path.write_bytes(path.read_bytes()[:-999])
    (inputs / "<b>bad.dcm").write_bytes(b"")
    return mammoseg.analyze(inputs, directory / "out #1", workers=0, density_model=density_model, **models)


@pytest.fixture(scope="module")
def reviewed_results(models, tmp_path_factory):
    """One study with a mass at the chest wall, a reader's mask and grade, and a second study without any."""
    directory = tmp_path_factory.mktemp("reviewed")
    spots = [(120, 3, 6), *((row, 60, 5) for row in range(60, 200, 15))]
    make_dicom(make_breast_phantom(*spots), directory / "in/a.dcm")
    make_dicom(make_breast_phantom(*spots[::-1][:9]), directory / "in/b.dcm", PatientID="P2")
    results = mammoseg.analyze(directory / "in", directory / "out", workers=0, **models)
    reads = ReadStore(results.out)
    save_mask(reads, results.images[0], "bac", "Dr Wolfeschlegelsteinhausen", make_disc_mask(120, 60, 4))
    save_grade(results.studies[0], reads, "B", 2, task="density")
    publish_reads(results.out)
    return results


def get_report_url(results, study_index=None):
    url = (results.out / "report.html").as_uri()
    return url if study_index is None else f"{url}#{results.studies[study_index].key}"


def get_row_links(page):
    return page.locator("#table tbody td:first-child a")


def test_previews_omit_a_burned_in_label(results):
    record = next(record for record in results if record.image.endswith("LCC.dcm"))
    left, _, width, _ = record.previews.box
    assert left + width < 150
    assert cv2.imread(str(results.out / record.previews.overlay)).shape[1] == width


def test_text_without_a_breast_gets_no_preview(analyze, tmp_path):
    text = cv2.putText(np.zeros((600, 600), np.uint8), "A NAME", (50, 300), 0, 1, 255, 2)
    results = analyze(make_dicom(text, tmp_path / "a.dcm"))
    assert results.images[0].status == "skipped"
    assert not list(results.out.rglob("*.jpg"))


def test_the_walls_of_a_dense_artery_stay_brighter_than_its_lumen(analyze, tmp_path):
    pixels = make_breast_phantom()
    pixels[100:110, 40:46] = [3800, 3800, 2600, 2600, 3800, 3800]
    results = analyze(make_dicom(pixels, tmp_path / "a.dcm"))
    previews = results.images[0].previews
    preview = cv2.imread(str(results.out / previews.without_overlay), 0).astype(int)
    wall, lumen = (preview[105 - previews.box[1], column - previews.box[0]] for column in (40, 42))
    assert wall - lumen > 15


@pytest.mark.slow
def test_the_table_keeps_its_order_and_filter_through_back_and_reload(open_page, results):
    page, urls = open_page(get_report_url(results)), []
    page.on("request", lambda request: urls.append(request.url))
    expect(page.locator("#table")).to_contain_text("<b>bad.dcm")
    expect(page.locator("#models")).to_contain_text("A stand-in bac model.")
    for _ in range(2):
        page.get_by_role("button", name="BAC mm²").press("Enter")
    for grade in ("none", "severe"):
        page.locator(f"#bac_grade [value={grade}]").check()
    expect(get_row_links(page)).to_have_text([MARKUP, "P1"])
    get_row_links(page).first.click()
    page.reload()
    expect(page.locator("#heading")).to_contain_text("1 of 2")
    expect(page.locator("#sidebar [role=note]")).to_contain_text(re.compile("synthesized.*One-breast", re.DOTALL))
    expect(page.locator(".change")).to_contain_text("no earlier study of this patient")
    page.evaluate("history.back()")
    expect(page.locator("#cohort")).to_be_visible()
    page.reload()
    expect(get_row_links(page)).to_have_text([MARKUP, "P1"])
    expect(page.locator("#bac_grade :checked")).to_have_count(2)
    expect(page.locator("#selection")).to_contain_text("BAC grade none or severe. Sorted by BAC mm²")
    page.click("#clear")
    page.fill("#search", "EARLIER")
    expect(get_row_links(page)).to_have_text(["P1"])
    page.evaluate("location.hash = '3'")
    expect(page.locator("#trouble")).to_contain_text("names no study")
    assert all(url.startswith(("file:", "data:")) for url in urls)


@pytest.mark.slow
def test_failed_files_and_incomplete_studies_are_listed_with_their_reasons(open_page, results):
    page = open_page(get_report_url(results))
    expect(page.locator("#totals")).to_contain_text("in 4 studies (1 incomplete). 1 study has no analysed image.")
    page.select_option("#status", "ok")
    expect(get_row_links(page)).to_have_text(["P1", "P1", MARKUP, "P3"])
    expect(page.locator("#table tbody tr").last).to_contain_text(re.compile("R MLO failed.*no pixel spacing"))
    expect(page.locator("#unattributed")).to_contain_text("1 file could not be read or attributed")
    page.click("#unattributed a")
    expect(get_row_links(page)).to_have_text(["P3", "P4"])
    get_row_links(page).first.click()
    expect(page.locator(".view figcaption")).to_have_text(["R MLO", "L MLO (1)x/1.dcm", "L MLO (2)y/1.dcm"])
    expect(page.locator(".absent")).to_contain_text("was not analysed")
    expect(page.locator(".warnings .gaps li").first).to_contain_text("R MLO failed")
    expected_reasons = ["R MLO: it failed", re.compile("L MLO, L MLO: .* no pixel spacing")]
    expect(page.locator("#card-bac li")).to_have_text(expected_reasons)


@pytest.mark.slow
def test_a_study_hangs_back_to_back_and_leads_to_its_findings(open_page, results):
    page = open_page(get_report_url(results))
    get_row_links(page).first.press("Enter")
    expect(page.locator(".view figcaption")).to_have_text(["R CC", "L CC", "R MLO", "L MLO"])
    expect(page.locator(".change")).to_contain_text("Left breast, MLO view: 3.2 on 2020-01-01, 28.4 now")
    study_row = results.studies[0].to_row()
    expect(page.locator("#card-bac")).to_contain_text(f"From the view{study_row['bac_view']}")
    expect(page.locator("#card-density .grade")).to_have_text(study_row["density_category"])
    expect(page.locator(".finding")).to_have_count(8)
    (mass,) = next(record for record in results if record.image.endswith("RCC.dcm")).masses
    expect(page.locator(".finding").first).to_contain_text(f"{100 * mass.confidence:.1f}%")
    expect(page.locator(".finding").first).to_contain_text(f"{mass.nipple_distance_mm:.1f} mm")
    expect(page.locator(".finding").first).to_contain_text(re.compile(mass.depth, re.IGNORECASE))
    expect(page.locator(".view [data-shows=picture]")).to_have_count(4)

    # Both files have the chest wall on the left, so the right breast must have been mirrored to meet the other.
    outlines = page.locator(".view path.mass")
    right, left = (outlines.nth(index).bounding_box() for index in (0, 1))
    midline = page.locator(".view").nth(1).bounding_box()["x"]
    assert midline - right["x"] - right["width"] == pytest.approx(left["x"] - midline, abs=4)
    page.keyboard.press("c")
    expect(page.locator(".view:visible")).to_have_count(5)
    page.locator(".jump").last.click()
    expect(page.locator(".view:visible small")).to_have_text(["2020-01-01", "2024-01-31, this study"])
    page.locator("#show-mass").press("Space")
    expect(outlines.last).to_be_hidden()
    expect(page.locator(".view path.bac").last).to_be_visible()


@pytest.mark.slow
def test_window_level_and_ruler_on_screen(open_page, results):
    page = open_page(get_report_url(results, 0))
    expect(page.locator(".view [data-shows=picture]")).to_have_count(4)
    page.evaluate("delete CanvasRenderingContext2D.prototype.filter")  # as in Safari
    page.keyboard.press("f")
    mass = page.locator(".view:visible path.mass")
    read_screen_greys(page, [])
    (x, y), diameter = get_center(mass), mass.bounding_box()["width"]
    points = [(x, y), (x, y + diameter)]  # the mass, and tissue
    greys = read_screen_greys(page, points)

    drag(page, (x, 600), (x, 550), button="right")
    assert read_screen_greys(page, points) == pytest.approx(np.minimum(greys + 25.5, 255), abs=2)
    drag(page, (x, 600), (x, 470), button="right")
    assert read_screen_greys(page, points) == pytest.approx(np.minimum(greys + 0.36 * 255, 255), abs=2)
    for key in ["Shift+ArrowDown"] * 14 + ["Shift+ArrowLeft"] * 4:
        page.keyboard.press(key)
    expected = np.clip(127.5 + 1.1**4 * (greys - 127.5 - 0.2 * 255), 0, 255)
    assert read_screen_greys(page, points) == pytest.approx(expected, abs=3)
    page.keyboard.press("i")
    assert read_screen_greys(page, points) == pytest.approx(255 - expected, abs=3)

    page.keyboard.press("m")
    drag(page, (x - diameter / 2, y), (x + diameter / 2, y))
    assert float(page.locator(".measurement text").text_content().removesuffix(" mm")) == pytest.approx(6, abs=0.3)


@pytest.mark.slow
def test_reviewed_values_can_be_filtered_and_the_layout_hides_nothing(open_page, reviewed_results):
    page = open_page(get_report_url(reviewed_results))
    page.locator("#reviewed_bac_grade [value=mild]").check()
    page.locator("#density_reader_grade [value=C]").check()
    expect(get_row_links(page)).to_have_text(["P1"])
    page.click("#clear")
    get_row_links(page).first.click()
    expect(page.locator(".view [data-shows=picture]")).to_have_count(1)
    count_lines = (
        "(node) => { const range = new Range(); range.selectNodeContents(node); return range.getClientRects().length; }"
    )
    assert page.locator("#card-bac th", has_text="Automatic").evaluate(count_lines) == 1

    page.locator(".jump").nth(9).click()
    assert page.locator("#sidebar").evaluate("(node) => node.scrollTop") > 0
    page.keyboard.press("n")
    expect(page.locator("#heading h1")).to_have_text("P2")
    expect(page.locator("#card-mass")).to_be_in_viewport(ratio=1)


@pytest.mark.slow
def test_labels_at_the_chest_wall_are_not_clipped(open_page, analyze, tmp_path):
    for side in "LR":
        make_dicom(make_breast_phantom((120, 2, 4)), tmp_path / f"in/{side}.dcm", ImageLaterality=side)
    page = open_page(get_report_url(analyze(tmp_path / "in"), 0))
    expect(page.locator(".view text.mass")).to_have_count(2)
    overhangs = """(label) => {
        const [text, pane] = [label, label.closest(".pane")].map((node) => node.getBoundingClientRect());
        return Math.max(pane.left - text.left, text.right - pane.right);
    }"""
    assert all(label.evaluate(overhangs) <= 0 for label in page.locator(".view text.mass").all())


@pytest.mark.slow
def test_every_printed_page_names_the_patient(open_page, reviewed_results):
    if not shutil.which("pdftotext"):
        pytest.skip("no pdftotext on the PATH")
    page = open_page(get_report_url(reviewed_results, 0))
    expect(page.locator(".finding")).not_to_have_count(0)
    text = subprocess.run(["pdftotext", "-", "-"], input=page.pdf(), capture_output=True, check=True).stdout.decode()
    *printed_pages, _ = text.split("\f")
    assert len(printed_pages) > 1
    assert all("Patient P1 · 2024-01-31" in printed_page for printed_page in printed_pages)


@pytest.mark.slow
def test_a_large_report_loads_studies_on_demand_and_keeps_the_position(open_page, results, tmp_path, monkeypatch):
    monkeypatch.setattr(report_page, "_IMAGES_PER_PART", 100)
    record = next(record for record in results if record.masses)
    shutil.copytree(results.out / "pictures", tmp_path / "pictures")
    (tmp_path / ".mammoseg.json").write_text('{"names": {"pictures": "analyze"}}')
    with open_results_directory(tmp_path, "analyze") as (output_directory, store):
        for index in range(400):
            study_date = str(date(2000, 1, 1) + timedelta(index))
            header = record.header.model_copy(
                update={"study": f"S{index}", "study_date": study_date, "sop_instance_uid": ""}
            )
            store.update_index(record.model_copy(update={"name": str(index), "header": header}))
        publish_outputs(output_directory, store, report=True)
    assert (tmp_path / "report.html").stat().st_size < 450_000  # one patient's 400 visits cost a short row each

    page = open_page((tmp_path / "report.html").as_uri())
    expect(get_row_links(page)).to_have_count(100)
    page.click("#next-page")
    expect(get_row_links(page).first).to_be_in_viewport()
    get_row_links(page).last.click()
    expect(page.locator("#heading")).to_contain_text("200 of 400")
    page.keyboard.press("p")
    expect(page.locator("#heading")).to_contain_text("199 of 400")
    page.get_by_role("link", name="← Cohort").click()
    expect(get_row_links(page).nth(98)).to_be_in_viewport()
    expect(get_row_links(page).nth(98)).to_be_focused()

    page.fill("#search", "S399")
    expect(get_row_links(page)).to_have_count(1)
    get_row_links(page).click()
    expect(page.locator("#heading")).to_contain_text("Study S399")
    expect(page.locator(".finding")).to_have_count(2)


@pytest.mark.slow
def test_touch_scrolls_pinches_and_opens_a_finding_on_a_phone(open_page, analyze, tmp_path):
    make_dicom(np.rot90(make_breast_phantom((60, 40, 12))).copy(), tmp_path / "a.dcm", ViewPosition="CC")
    page = open_page(get_report_url(analyze(tmp_path / "a.dcm"), 0), PHONE, has_touch=True, is_mobile=True)
    expect(page.locator(".view [data-shows=picture]")).to_have_count(1)
    mass, view = page.locator(".view path.mass"), page.locator(".view")
    initial_box = mass.bounding_box()
    # The rotated image hangs upright: the chest wall is on the left again, and the mass is near it.
    assert initial_box["x"] + initial_box["width"] < get_center(view)[0]
    devtools = page.context.new_cdp_session(page)

    def touch(*positions):
        events = [("touchStart", positions[0]), *(("touchMove", each) for each in positions[1:]), ("touchEnd", [])]
        for event_type, fingers in events:
            points = [{"x": x, "y": y, "id": finger} for finger, (x, y) in enumerate(fingers)]
            devtools.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": points})

    touch([(150, 500), (250, 500)], [(100, 500), (300, 500)])
    page.wait_for_function("document.querySelector('.view .zoomed')?.pane.waiting === 0")
    assert mass.bounding_box()["width"] == pytest.approx(2 * initial_box["width"], rel=0.1)
    page.keyboard.press("Escape")
    expect(page.locator(".view .zoomed")).to_have_count(0)
    touch(*([(200, y)] for y in range(600, 200, -50)))
    page.wait_for_function("scrollY > 200")
    page.locator(".jump").last.tap()
    expect(view).to_be_in_viewport(ratio=0.95)
