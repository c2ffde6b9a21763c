"""The labelling page in headless Chromium, against `actline label` in a process of its own."""

import contextlib
import json
import shutil

import pytest
from playwright.sync_api import expect

import actline as library
from actline import Dataset, Segment, Tag, Timeline
from benchmarks.chromium import start_label
from clips import COLOURS, numbered, write_clip, write_steps
from helpers import write_lines
from made_runs import MARKUP

pytestmark = pytest.mark.slow

expect.set_options(timeout=60_000)  # only a failing test waits for it


@pytest.fixture
def visit(browser):
    """Opens a folder's page. It must log no error, and ask nothing of any other server."""
    context = browser.new_context(viewport={"width": 1280, "height": 800})
    errors, requests, servers = [], [], []
    context.on("console", lambda message: message.type == "error" and errors.append(message.text))
    context.on("weberror", lambda error: errors.append(str(error.error)))
    context.on("request", lambda request: requests.append(request.url))

    with contextlib.ExitStack() as stack:

        def open_page(folder):
            address, process = stack.enter_context(start_label(folder))
            servers.append(address.partition("?")[0])
            page = context.new_page()
            page.goto(address)
            page.process = process
            return page

        open_page.errors = errors
        yield open_page
        context.close()
    assert errors == []
    assert all(url.startswith((*servers, "data:")) for url in requests)


@pytest.fixture
def folder(tmp_path):
    """Two videos of 10 s at 10 fps, whose pictures show their numbers, and two steps."""
    for name in "ab":
        write_clip(tmp_path / "videos" / f"{name}.mp4", numbered(100))
    write_lines(tmp_path / "mapping.txt", ["cut", "mix"])
    write_lines(tmp_path / "actline.toml", ['extractor = "builtin"'])
    return tmp_path


def choose(page, name):
    page.locator("#list button").filter(has=page.get_by_text(name, exact=True)).click()
    expect(page.locator("#name")).to_have_text(name)
    expect(page.locator("#video")).to_be_visible()


def point(page, lane, time):
    """Where on the page a time lies in a lane."""
    place = """([lane, time]) => {
        const { left, top } = byId("lanes").getBoundingClientRect();
        return [left + SCALE * editor.lanes.x(time), top + SCALE * (editor.lanes.tops[lane] + 10)];
    }"""
    return page.evaluate(place, [lane, time])


def click(page, lane, time):
    page.mouse.click(*point(page, lane, time))


def drag(page, lane, start, end):
    page.mouse.move(*point(page, lane, start))
    page.mouse.down()
    page.mouse.move(*point(page, lane, end), steps=3)
    page.mouse.up()


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def read_saved(page, folder, name):
    """The recording's steps and tags, as any command reads them."""
    expect(page.locator("#saved")).to_have_text("Saved")
    recording = Dataset.open(folder, sample_fps=10)[name]
    steps = [(s.start, s.end, s.label) for s in recording.timeline or ()]
    return steps, [(round(tag.time, 2), tag.label) for tag in recording.tags]


def test_from_bare_videos_to_a_model_that_segment_uses(visit, actline, tmp_path):
    import torch  # noqa: F401  # the page would only show that training failed

    root = tmp_path / "my videos"
    truth = {
        f"v{n}": write_steps(root / f"v{n}.avi", (2 + n % 2, 3 + n / 2, 3 - n % 3 / 2))
        for n in range(4)
    }
    for task in ("segment", "forecast"):
        write_lines(root / "models" / f"{task}.toml", ["epochs = 1"])
    page = visit(root)
    page.get_by_role("button", name="Move them there and begin").click()
    expect(page.locator("#new-step")).to_be_focused()
    page.keyboard.type("cut\nmix\n\n")
    expect(page.locator("#steps .step")).to_have_count(3)
    page.get_by_role("button", name="Settings").click()
    page.get_by_label("How the model sees videos").select_option("builtin")
    page.get_by_role("button", name="Save").click()
    for name in ("v0", "v1"):
        choose(page, name)
        for key, (start, end, _) in zip("012", truth[name], strict=True):
            click(page, "tags", (start + end) / 2)
            press(page, key)
        assert [label for _, label in read_saved(page, root, name)[1]] == [*COLOURS]

    page.locator("#train").click()
    page.locator("#cancel").click()
    expect(page.locator("#training")).to_contain_text("cancelled")
    page.locator("#train").click()
    choose(page, "v2")  # which it answers while it trains
    expect(page.locator("#rounds .round")).to_contain_text(["% of tags"], timeout=180_000)

    expect(page.locator("#do-accept-all")).to_be_enabled()
    assert page.locator('#lanes [fill="url(#hatch)"]').count() == 1
    assert not (root / "annotations" / "v2.csv").exists()
    proposed = page.evaluate("editor.proposals")
    assert [step[2] for step in proposed] == [*COLOURS]
    press(page, "Home", "a")
    assert read_saved(page, root, "v2")[0] == [(0, proposed[0][1], "background")]
    drag(page, "model", proposed[1][1], 6.4)
    assert read_saved(page, root, "v2")[0][1:] == [(proposed[0][1], 6.4, "cut"), (6.4, 8, "mix")]
    choose(page, "v3")
    page.locator("#do-accept-all").click()
    assert len(read_saved(page, root, "v3")[0]) == 3

    page.locator("#train").click()
    expect(page.locator("#rounds .round")).to_have_count(2, timeout=180_000)
    run = root / "models" / "round-2"
    record = json.loads((run / "run.json").read_text())
    assert record["settings"]["init"] == str(run.with_name("round-1"))
    new = write_steps(tmp_path / "new.mp4", (3, 2, 4))
    [found] = actline("segment", run, tmp_path / "new.mp4", "--json").json["recordings"]
    assert [step["label"] for step in found["segments"]] == [*COLOURS]
    assert found["segments"][1]["end"] == pytest.approx(new[1][1], abs=1)

    click(page, "tags", 5)
    expect(page.locator("#forecast")).to_contain_text("Nextmix", timeout=180_000)
    for link, text in (("Report", "tags"), ("Statistics", "cut"), ("Check", "v2")):
        with page.context.expect_page() as opened:
            page.get_by_role("link", name=link).click()
        expect(opened.value.locator("main")).to_contain_text(text)
        opened.value.close()


def test_every_edit_is_saved_and_can_be_undone(visit, folder):
    page = visit(folder)
    choose(page, "a")
    history = []

    def check(steps, tags=()):
        assert read_saved(page, folder, "a") == (steps, [*tags])
        history.append((steps, [*tags]))

    press(page, *["ArrowRight"] * 3, "1")
    check([], [(0.35, "cut")])
    page.wait_for_function("() => !stage.video.seeking")
    picture = """() => {
        const pen = html("canvas", { width: 32, height: 32 }).getContext("2d");
        pen.drawImage(stage.video, 0, 0);
        return [4, 12, 20].map((x) => pen.getImageData(x, 4, 1, 1).data[0] > 127);
    }"""
    assert page.evaluate(picture) == [True, True, False]  # the bits of frame 3
    drag(page, "tags", 0.35, 0.75)
    check([], [(0.75, "cut")])
    press(page, "Home", "Shift+ArrowRight", "Shift+Digit2")
    tag = [(0.75, "cut")]
    check([(1, 10, "mix")], tag)
    click(page, "tags", 4.05)
    press(page, "s")
    check([(1, 4, "mix"), (4, 10, "mix")], tag)
    press(page, "1")
    check([(1, 4, "mix"), (4, 10, "cut")], tag)
    press(page, "2")  # which joins it to its neighbour of that name
    assert read_saved(page, folder, "a") == ([(1, 10, "mix")], tag)
    press(page, "z")
    drag(page, "yours", 4, 0.2)  # no further than to leave its neighbour a frame
    check([(1, 1.1, "mix"), (1.1, 10, "cut")], tag)
    press(page, "Home", ".", ".", "+", "+", "m")
    check([(1, 10, "mix")], tag)
    assert page.evaluate("editor.view.to - editor.view.from") == pytest.approx(2.5)
    press(page, "Delete")
    check([], tag)
    for earlier in history[-2::-1]:
        press(page, "Control+z")
        assert read_saved(page, folder, "a") == earlier
    press(page, "Shift+Z", "Control+y")
    assert read_saved(page, folder, "a") == history[2]

    page.reload()
    expect(page.locator("#video")).to_be_visible()
    expect(page.locator("#lanes text").filter(has_text="mix")).to_have_count(1)
    press(page, "ArrowUp", "ArrowUp", "Space")
    expect(page.locator("#clock")).to_contain_text("0:09.95 /")
    assert page.evaluate("stage.video.playbackRate") == 4


PROPOSED = [(0, 3, "cut"), (3, 6, "mix"), (6, 8, "cut"), (8, 10, "mix")]


@pytest.fixture
def proposed(visit, folder):
    """The page of a folder with two rounds, whose models' answers are made up."""
    scored = {"renamed": {}, "recordings": 2, "measure": "time", "score": 50, "baseline": 20}
    rounds = [
        scored | {"number": number, "held_out": [name], "scored": [name]}
        for number, name in ((1, "a"), (2, "b"))
    ]
    for name in ("round-1", "round-2", "round-2-forecast"):
        (folder / "models" / name).mkdir(parents=True)
    record = {"format_version": 1, "rounds": rounds}
    write_lines(folder / "models" / "rounds.json", [json.dumps(record)])
    page = visit(folder)

    def answer(call, result):
        job = {"result": {"state": "done", "result": result}}
        page.route(f"**/api/{call}?*", lambda route: route.fulfill(json=job))

    answer("propose", PROPOSED)
    answer("forecast", {"so_far": [{"label": "cut"}]})
    page.reload()
    choose(page, "a")
    expect(page.locator("#do-accept-all")).to_be_enabled()
    return page


def test_corrections_in_a_row_survive_accepting_the_rest(proposed, folder):
    page = proposed

    def check(*edges):
        press(page, "Shift+A")
        assert [start for start, _, _ in read_saved(page, folder, "a")[0]] == [0, *edges]
        while page.locator("#do-undo").is_enabled():
            press(page, "z")

    drag(page, "model", 3, 2.5)
    drag(page, "model", 6, 6.5)  # one side of which is accepted by now
    check(2.5, 6.5, 8)
    press(page, "Home", "a")
    drag(page, "yours", 3, 2)
    check(2, 6, 8)
    for time, key in ((3.55, "Shift+Digit2"), (6.55, "Shift+Digit1")):
        click(page, "tags", time)
        press(page, key)
    check(3.5, 6.5, 8)


def test_the_panels_say_what_a_rename_and_another_test_mean(proposed, folder):
    page = proposed
    expect(page.locator("#rounds")).to_contain_text("Round 1 had another test")
    expect(page.locator("#forecast")).to_contain_text("Play a little")
    press(page, "Shift+ArrowRight", "1")
    expect(page.locator("#forecast")).to_have_text("Nowcut")
    read_saved(page, folder, "a")

    faulty = write_lines(folder / "annotations" / "b.csv", ["start,end,label", "3,1,cut"])
    page.get_by_role("button", name="Rename cut").click()
    page.keyboard.type("chop\n")
    expect(page.locator("#dialog")).to_contain_text("b.csv, line 2")
    expect(page.locator("#do-undo")).to_be_enabled()
    faulty.unlink()
    press(page, "Enter")
    expect(page.locator("#forecast")).to_have_text("Nowchop")
    expect(page.locator("#rounds")).to_contain_text("still says “cut” for “chop”")


def test_a_narrow_window_has_room_for_the_recordings_beside_the_forecast(proposed):
    proposed.set_viewport_size({"width": 900, "height": 700})
    expect(proposed.locator("#forecast-panel")).to_be_visible()
    assert proposed.locator("#list").evaluate("(list) => list.scrollHeight <= list.clientHeight")


def test_enter_opens_what_was_found_and_a_double_click_does_not_cancel(visit, folder):
    page = visit(folder)
    choose(page, "a")
    page.locator("#find").click()
    page.keyboard.type("b\n")
    expect(page.locator("#name")).to_have_text("b")
    expect(page.locator("#video")).to_be_visible()
    press(page, "1")
    assert read_saved(page, folder, "b")[1] == [(0.05, "cut")]

    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.locator("#train").click()
    expect(page.locator("#cancel")).to_be_visible()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    expect(page.locator("#training")).to_contain_text("have only the label cut")
    assert not any("/api/cancel" in url for url in asked)


def test_two_tabs_and_a_killed_server_lose_nothing_in_silence(visit, folder):
    first = visit(folder)
    choose(first, "a")
    second = first.context.new_page()
    second.goto(first.url)
    choose(second, "a")
    press(first, "1")
    expect(second.locator("#lanes text").filter(has_text="cut")).to_have_count(1)

    def clash(button):
        """Both tabs tag the next second, and the second tab hears nothing of the first's."""
        second.evaluate("() => { app.poll = () => {}; app.nPolls++; }")
        press(first, "Shift+ArrowRight", "1")
        theirs = read_saved(first, folder, "a")
        press(second, "Shift+ArrowRight", "2")
        expect(second.locator("#banners")).to_contain_text("changed in another tab")
        expect(second.locator("#saved")).to_have_text("Not saved")
        assert read_saved(first, folder, "a") == theirs
        second.get_by_role("button", name=button).click()
        expect(second.locator("#banners")).to_be_empty()

    clash("Load those labels")
    expect(second.locator("#now")).to_contain_text("cut")
    clash("Keep mine instead")
    saved = read_saved(second, folder, "a")
    assert saved[1] == [(0.05, "cut"), (1.05, "cut"), (2.05, "mix")] and visit.errors == []

    first.close()
    first.process.kill()
    first.process.wait()
    press(second, "Shift+ArrowRight", "Shift+ArrowRight", "1")
    expect(second.locator("#banners")).to_contain_text("actline has stopped")
    second.close()
    assert all("net::ERR_" in error for error in visit.errors)  # the browser's own, unavoidable
    visit.errors.clear()
    again = visit(folder)
    choose(again, "a")
    assert again.evaluate("editor.sheet.labels.tags") == [[*tag] for tag in saved[1]]


def test_faults_get_messages_and_names_stay_text(visit, folder):
    odd = "<img src=x onerror=alert(1)> & #1 ü?"
    (folder / "videos" / "a.mp4").rename(folder / "videos" / f"{odd}.mp4")
    (folder / "videos" / "broken.mp4").write_text("no video")
    library.write_timeline(Timeline([Segment(0, 10, "cut")]), folder / "annotations" / f"{odd}.eaf")
    page = visit(folder)
    choose(page, odd)
    expect(page.locator("#coach")).to_contain_text(f"come from {odd}.eaf")

    page.locator("#train").click()
    expect(page.locator("#training")).to_contain_text("have only the label cut")
    page.get_by_role("button", name="Rename mix").click()
    page.get_by_label("The new name").fill(MARKUP)
    press(page, "Enter")
    expect(page.locator("#steps")).to_contain_text(MARKUP)
    expect(page.locator("#dialog")).to_be_hidden()
    press(page, "2")
    assert read_saved(page, folder, odd)[0] == [(0, 10, MARKUP)]
    page.mouse.move(*point(page, "yours", 5))
    expect(page.locator("#tip")).to_contain_text(MARKUP)
    assert page.locator("img").count() == 0 and page.locator("script").count() == 2

    page.locator("#list button", has_text="broken").click()
    expect(page.locator("#waiting")).to_contain_text("broken.mp4 can't be read as a video")
    choose(page, "b")
    shutil.rmtree(folder / "annotations")
    (folder / "annotations").write_text("")  # permissions would not stop a test that runs as root
    press(page, "1")
    expect(page.locator("#banners")).to_contain_text("annotations can't be written")
    (folder / "annotations").unlink()
    page.get_by_role("button", name="Try again").click()
    expect(page.locator("#saved")).to_have_text("Saved")
    assert Dataset.open(folder)["b"].tags == (Tag(0.05, "cut"),)


def test_a_recording_of_sensors_shows_its_signals_and_plays(visit, tmp_path):
    rows = [f"{row / 10},{row % 7},{row // 10 % 2}" for row in range(30)]
    write_lines(tmp_path / "features" / "walk.csv", ["time,x,y", *rows])
    write_lines(tmp_path / "mapping.txt", ["step"])
    page = visit(tmp_path)
    page.wait_for_function("() => stage.outline?.signals.length === 2")
    is_drawn = """(own) => own.getContext("2d").getImageData(0, 0, own.width, own.height)
        .data.some((value, i, all) => i % 4 === 2 && value - all[i - 2] > 80)"""
    assert page.locator("#signals").evaluate(is_drawn)
    press(page, "ArrowUp", "ArrowUp", "Space")
    expect(page.locator("#clock")).to_contain_text("0:02.95 /")
    press(page, "1")
    expect(page.locator("#saved")).to_have_text("Saved")
    assert Dataset.open(tmp_path)["walk"].tags == (Tag(2.95, "step"),)
