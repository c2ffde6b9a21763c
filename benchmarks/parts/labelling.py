"""The labelling page in Chromium. Targets: ready in 2 s, an edit in 50 ms, a round in 30 s.

`ready` runs from asking for the page to the list and the first video being on show, with a new
server each time and synthetic videos, half of them labelled. `edit` runs from a key to the end of
the next frame, with synthetic proposals and the whole timeline in view. `round` runs from the
button to the new score, on ten golfdb clips whose features are cached. Its tags are made from the
dataset's own labels: four clips are tagged, and then three more at a time get their timelines.
"""

import shutil
import statistics
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import actline
from actline.formats.plain_csv import format_partial_table

_N_RECORDINGS, _N_SEGMENTS, _SECONDS = 1000, 5000, 8 * 3600
_WINDOW = {"width": 1440, "height": 900}

_TIME_A_KEY = """async (key) => {
    await new Promise(requestAnimationFrame);
    await sleep(0);
    const start = performance.now();
    document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
    await new Promise(requestAnimationFrame);
    await sleep(0); // a task that follows the frame's layout and painting
    return performance.now() - start;
}"""


def rows(options: Namespace, folder: Path) -> Iterator[tuple[str, ...]]:
    from benchmarks.chromium import find_chromium, open_chromium

    yield "task", "median", "most", "times"
    if find_chromium() is None:
        yield "not run: no chromium on the PATH", "", "", ""
        return
    with open_chromium() as browser:
        page = browser.new_page(viewport=_WINDOW)
        page.set_default_timeout(600_000)
        yield from _time_start(page, folder / "many", options.rounds)
        yield from _time_edits(page, folder / "long", 5 * options.rounds)
        if (golfdb := options.breakfast.with_name("golfdb")).is_dir():
            yield from _time_rounds(page, folder / "golf", golfdb)


def _summarise(task: str, times: list[float], unit: str) -> tuple[str, ...]:
    figures = (f"{value:.3g} {unit}" for value in (statistics.median(times), max(times)))
    return task, *figures, str(len(times))


def _write_labels(root: Path, name: str, timeline: Any = None, tags: Any = ()) -> None:
    (root / "annotations").mkdir(parents=True, exist_ok=True)
    table = format_partial_table(timeline or actline.Timeline(), tags)
    (root / "annotations" / f"{name}.csv").write_text(table)


def _write_video(path: Path, seconds: int) -> None:
    """Write a small picture each second."""
    import av

    path.parent.mkdir(parents=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 1, {"preset": "ultrafast"}, width=32, height=32)
        for second in range(seconds):
            picture = np.full((32, 32, 3), second % 256, np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture)))
        container.mux(stream.encode())


def _draw_timeline(n_segments: int, seconds: int, seed: int) -> actline.Timeline:
    rng = np.random.default_rng(seed)
    edges = [0, *np.sort(rng.choice(seconds - 1, n_segments - 1, replace=False) + 1), seconds]
    labels = (f"step {number}" for number in rng.integers(0, 12, n_segments))
    return actline.Timeline(map(actline.Segment, map(int, edges), map(int, edges[1:]), labels))


def _time_start(page: Any, root: Path, n_times: int) -> Iterator[tuple[str, ...]]:
    from benchmarks.chromium import start_label

    _write_video(first := root / "videos" / "0000.mp4", 60)
    for number in range(1, _N_RECORDINGS):
        shutil.copyfile(first, first.with_stem(f"{number:04}"))
        if number % 2:
            _write_labels(root, f"{number:04}", _draw_timeline(20, 60, number))
    times: dict[str, list[float]] = {"command to address": [], "ready": [], "all labels read": []}
    for _ in range(n_times):
        launched = time.perf_counter()
        with start_label(root) as (address, _):
            start = time.perf_counter()
            times["command to address"].append(start - launched)
            page.goto(address)
            page.wait_for_function("() => stage.hasVideo && !!editor.sheet")
            times["ready"].append(time.perf_counter() - start)
            page.wait_for_function("() => !app.state.unread")
            times["all labels read"].append(time.perf_counter() - start)
            assert page.locator("#list button").count() == _N_RECORDINGS
            page.goto("about:blank")
    for task, own in times.items():
        yield _summarise(f"1,000 videos: {task}", own, "s")


def _time_edits(page: Any, root: Path, n_times: int) -> Iterator[tuple[str, ...]]:
    from benchmarks.chromium import start_label

    _write_video(root / "videos" / "shift.mp4", _SECONDS)
    _write_labels(root, "shift", _draw_timeline(_N_SEGMENTS, _SECONDS, 0))
    proposals = [(s.start, s.end, s.label, 0.7) for s in _draw_timeline(_N_SEGMENTS, _SECONDS, 1)]
    with start_label(root) as (address, _):
        page.goto(address)
        page.wait_for_function("() => stage.hasVideo && app.state.ranking.state !== 'running'")
        page.wait_for_timeout(500)
        page.evaluate("(all) => { editor.proposals = all; editor.refresh(); }", proposals)
        drawn, saved = [], []
        for number in range(n_times):
            page.evaluate("(time) => editor.go(time)", number * _SECONDS / n_times)
            start = time.perf_counter()
            drawn.append(page.evaluate(_TIME_A_KEY, "1mz"[number % 3]))
            page.wait_for_function("() => !editor.sheet.isDirty")
            saved.append(time.perf_counter() - start)
        assert page.evaluate("editor.sheet.nSaves") == 2 * n_times
        assert page.evaluate("editor.proposals.length") == _N_SEGMENTS
        page.goto("about:blank")
    yield _summarise("8 h, 5,000 segments: edit drawn", drawn, "ms")
    yield _summarise("8 h, 5,000 segments: edit saved", saved, "s")


def _time_rounds(page: Any, root: Path, golfdb: Path) -> Iterator[tuple[str, ...]]:
    from benchmarks.chromium import start_label

    (root / "videos").mkdir(parents=True)
    truths = {}
    for video in sorted((golfdb / "videos").iterdir())[:10]:
        shutil.copyfile(video, root / "videos" / video.name)
        truths[video.stem] = actline.read_timeline(golfdb / "annotations" / f"{video.stem}.csv")
    names = [*truths]
    for name in names[:4]:
        tags = [actline.Tag((s.start + s.end) / 2, s.label) for s in truths[name]]
        _write_labels(root, name, tags=tags)
    actline.extract(root, progress=False)
    with start_label(root) as (address, _):
        page.goto(address)
        for number, added in enumerate(([], names[4:7], names[7:]), 1):
            for name in added:
                _write_labels(root, name, truths[name])
            page.wait_for_function("() => stage.hasVideo")
            start = time.perf_counter()
            page.click("#train")
            page.wait_for_function(
                "(n) => app.state.rounds.length === n || app.state.training?.problem", arg=number
            )
            seconds = time.perf_counter() - start
            assert page.evaluate("app.state.training.problem") is None
            yield _summarise(f"ten golfdb clips: round {number}", [seconds], "s")
        page.goto("about:blank")
