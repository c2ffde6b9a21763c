"""The pages, opened from their files in headless Chromium."""

import io
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pypdf
import pytest
from playwright.sync_api import expect

import actline as library
from clips import numbered, write_clip
from helpers import write_lines
from made_runs import AWKWARD, MARKUP, write_run, wrong_for

pytestmark = pytest.mark.slow

expect.set_options(timeout=30_000)  # only a failing test waits for it


@pytest.fixture
def visit(browser):
    """Opens a page. Every test that does so also checks for errors and for network requests."""
    context = browser.new_context(viewport={"width": 1280, "height": 900})
    page, errors, requests = context.new_page(), [], []
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("request", lambda request: requests.append(request.url))

    def open_page(path):
        page.goto(path.as_uri())
        return page

    yield open_page
    context.close()
    assert errors == []
    assert requests and all(url.startswith(("file:", "blob:", "data:")) for url in requests)


@pytest.fixture(scope="module")
def known(actline, tmp_path_factory):
    """Five steps of 2 s. The worst recording is wrong for its first 3 s, and has a video."""
    folder = tmp_path_factory.mktemp("known")
    pairs = wrong_for([0, 30, 10], n_classes=5, length=20)
    pairs["<i>#1 ü?"] = pairs.pop("rec1")
    videos = folder / "data 100%" / "videos"
    write_clip(videos / "<i>#1 ü?.webm", numbered(100), codec="libvpx")
    write_clip(videos / "rec2.avi", numbered(100))
    run = write_run(folder / "run", AWKWARD, [pairs], fps=10, data=videos.parent)
    assert actline("report", run).status == 0
    moved = folder.rename(folder.with_name("known, and moved"))
    return moved / "run" / "report.html"


def point(page, share, row=0):
    """A place on a recording's timeline, `share` of the way from its first step's start."""
    strips = page.locator(".strips").nth(row)
    strips.scroll_into_view_if_needed()
    first, whole = strips.locator("rect").first.bounding_box(), strips.bounding_box()
    return first["x"] + share * (whole["x"] + whole["width"] - first["x"]), first["y"] + 5


def video_time(page):
    expect(page.locator("video")).to_have_js_property("readyState", 4)
    return page.locator("video").evaluate("video => video.currentTime")


def saved(page, button):
    with page.expect_download() as download:
        button.click()
    return download.value.suggested_filename, Path(download.value.path()).read_text()


@pytest.mark.parametrize("kind", ["segment", "fractions", "clock"])
def test_labels_show_as_typed(visit, trained, kind):
    page = visit(trained / kind / "report.html")
    assert set(page.locator("#legend button").all_inner_texts()) == {"background", *AWKWARD}
    assert set(page.locator('[data-table="classes"] td').all_inner_texts()) >= set(AWKWARD)
    for picture in ('[data-figure="class-distribution"]', ".strips"):
        assert MARKUP in page.locator(f"{picture} text").all_text_contents()
    assert page.locator("b", has_text="cut").count() == 0


def test_hovering_gives_details_and_the_worst_comes_first(visit, known):
    page = visit(known)
    assert page.locator(".recording h3").all_inner_texts() == ["<i>#1 ü?", "rec2", "rec0"]
    page.mouse.move(*point(page, 0.1))
    tip = page.locator("#tip")
    assert tip.inner_text().splitlines() == [
        "1 s",
        f"truth: {MARKUP}  0 s to 2 s",
        f"predicted: {AWKWARD[1]}  0 s to 2 s",
    ]
    page.locator('[data-figure="class-accuracy"] rect').first.hover()
    expect(tip).to_have_text(f"{MARKUP}: 50.0% right")
    page.locator("h1").hover()
    expect(tip).to_be_hidden()


def test_a_click_or_the_keys_seek_the_video(visit, known):
    page = visit(known)
    for share in (0.55, 0.25):
        page.mouse.click(*point(page, share))
        assert video_time(page) == pytest.approx(10 * share, abs=0.05)
    expect(page.locator(".playhead").first).to_be_visible()
    for key in ("ArrowRight", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    assert video_time(page) == pytest.approx(2)


def test_a_video_that_does_not_play_can_be_chosen_by_hand(visit, known):
    page = visit(known)
    page.mouse.click(*point(page, 0.3, row=1))
    expect(page.locator("#missing")).to_be_visible()
    page.locator("#missing input").set_input_files(next(known.parents[1].rglob("*.webm")))
    assert video_time(page) == pytest.approx(3, abs=0.05)
    expect(page.locator("#missing")).to_be_hidden()


def test_dragging_zooms(visit, known):
    page = visit(known)
    page.mouse.move(*point(page, 0.5))
    page.mouse.down()
    page.mouse.move(*point(page, 0.7))
    page.mouse.up()
    page.mouse.move(*point(page, 0.25))
    expect(page.locator("#tip b").first).to_have_text("5.5 s")
    expect(page.locator("#player")).to_be_hidden()
    page.get_by_role("button", name="Zoom out").click()
    page.mouse.move(*point(page, 0.25))
    expect(page.locator("#tip b").first).to_have_text("2.5 s")


def test_a_forecast_shows_its_chances_against_what_happened(visit, trained):
    page = visit(trained / "clock" / "report.html")
    row = page.locator(".recording").first
    row.locator(".cuts button").first.click()
    assert row.locator("polygon").count() > 0
    page.mouse.move(*point(page, 0.02))
    assert "forecast" not in page.locator("#tip").inner_text()
    page.mouse.move(*point(page, 0.3))
    assert all(word in page.locator("#tip").inner_text() for word in ("truth:", "forecast:", "% "))


def test_a_class_has_one_colour(visit, known):
    page = visit(known)
    places = (".strips", '[data-figure="class-accuracy"]', '[data-figure="examples"]')
    [fill] = {page.locator(f"{place} rect").first.get_attribute("fill") for place in places}
    assert fill in page.locator("#legend button", has_text=MARKUP).locator("i").get_attribute(
        "style"
    )


def test_figures_and_tables_are_saved(visit, known):
    page = visit(known)
    for part in (page.locator('[data-figure="confusion"]'), page.locator(".recording").first):
        name, text = saved(page, part.get_by_role("button", name="SVG"))
        labels = {one.text for one in ElementTree.fromstring(text).iterfind(".//{*}text")}
        assert name.endswith(".svg") and labels >= set(AWKWARD)
    table = page.locator('[data-table="classes"]')
    for button, suffix, words in (("CSV", "csv", "'=1+1"), ("LaTeX", "tex", r"\toprule")):
        name, text = saved(page, table.get_by_role("button", name=button))
        assert name == f"classes.{suffix}" and words in text


def test_the_pdf_button_prints_its_figure_alone(visit, known):
    page = visit(known)
    page.evaluate("() => { window.print = () => {}; }")  # no dialog opens without a screen
    figure = page.locator('[data-figure="examples"]')
    width = int(figure.locator("svg").get_attribute("width"))
    figure.get_by_role("button", name="PDF").click()
    [sheet] = pypdf.PdfReader(io.BytesIO(page.pdf(prefer_css_page_size=True))).pages
    assert float(sheet.mediabox.width) == pytest.approx(0.75 * width, abs=3)
    assert "резать" in sheet.extract_text() and "Verdict" not in sheet.extract_text()
    expect(page.locator("#sheet svg")).to_have_count(0)


def test_a_segment_to_check_leads_to_its_video(actline, awkward, trained, visit, tmp_path):
    (tmp_path / "features").mkdir()
    features = shutil.copy(awkward / "features" / "rec0.npy", tmp_path / "features")
    write_clip(tmp_path / "videos" / "rec0.webm", numbered(100), rate=1, codec="libvpx")
    result = actline("segment", trained / "segment", features, "-o", tmp_path / "a.html", "--json")
    least = min(result.json["recordings"][0]["segments"], key=lambda step: step["confidence"])
    page = visit(tmp_path / "a.html")
    row = page.locator('[data-table="least-confident"] tbody tr').first
    row.click()
    assert video_time(page) == pytest.approx(least["start"])
    row.press("Tab")
    expect(row).not_to_be_focused()
    row.press("Enter")
    expect(page.locator(".strips").first).to_be_focused()


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Recordings with awkward labels. The last has an AVI, and a slow second step from 1 s."""
    data = tmp_path_factory.mktemp("study")
    for index in range(8):
        labels = [*AWKWARD[:2], *AWKWARD[1:2] * 5 * (index == 7), *AWKWARD[2:]]
        timeline = library.Timeline.from_frames(labels, fps=1)
        library.write_timeline(timeline, data / "annotations" / f"rec{index}.csv")
    rows = (f"rec{index},{AWKWARD[1 + index % 2]}" for index in range(8))
    write_lines(data / "recordings.csv", ["recording,<i>site", *rows])
    write_clip(data / "videos" / "rec7.avi", numbered(100))
    write_lines(data / "other" / "rec7.txt", [AWKWARD[0], *AWKWARD[2:3] * 7, *AWKWARD[3:]])
    return data


@pytest.mark.parametrize("table", ["outliers", "findings", "disagreements"])
def test_a_row_leads_to_a_playable_copy_of_its_video(actline, study, visit, tmp_path, table):
    command = {
        "outliers": ["stats", study, "--by", "<i>site"],
        "findings": ["check", study, "--against", study],
        "disagreements": ["score", study, study / "other", "--fps", 1],
    }[table]
    assert actline(*command, "-o", tmp_path / "a.html", "--playable").status == 0
    page = visit(tmp_path / "a.html")
    assert set(page.locator("#legend button").all_inner_texts()) == set(AWKWARD)
    assert (
        page.locator("b", has_text="cut").count() == page.locator("i", has_text="site").count() == 0
    )
    row = page.locator(f'[data-table="{table}"] tbody tr').first
    assert AWKWARD[1] in row.inner_text()
    row.click()
    assert video_time(page) == pytest.approx(1)
    expect(page.locator("#missing")).to_be_hidden()
    name, text = saved(
        page, page.locator(f'[data-table="{table}"]').get_by_role("button", name="CSV")
    )
    assert name == f"{table}.csv" and "rec7" in text
    for picture in page.locator("[data-figure]").all():
        assert ElementTree.fromstring(saved(page, picture.get_by_role("button", name="SVG"))[1]).tag


def test_1712_recordings_of_200_classes_are_drawn_a_few_at_a_time(actline, visit, tmp_path):
    rng, pairs = np.random.default_rng(0), {}
    for index in range(1712):
        true = rng.integers(0, 200, 8)
        pairs[f"rec{index}"] = (
            true.repeat(5),
            np.where(rng.random(8) < 0.3, true // 9, true).repeat(5),
        )
    run = write_run(tmp_path / "run", [f"step {index}" for index in range(200)], [pairs])
    assert actline("report", run).status == 0
    assert (run / "report.html").stat().st_size < 2_000_000
    page = visit(run / "report.html")
    expect(page.locator("#count")).to_have_text("5 of 1,712 shown")
    assert page.locator("*").count() < 15_000
    looks = page.locator("#legend i").evaluate_all("all => all.map(one => one.style.background)")
    assert len(set(looks)) == 200
    page.locator("#more").click()
    expect(page.locator(".recording")).to_have_count(25)
    page.locator("#legend button", has_text="step 199").click()
    n_with_it = sum(199 in true for true, _ in pairs.values())
    expect(page.locator("#count")).to_have_text(f"5 of {n_with_it} shown")
    page.locator("#legend button", has_text="step 199").click()
    page.locator("#search").fill("rec1711")
    expect(page.locator(".recording h3")).to_have_text(["rec1711"])
