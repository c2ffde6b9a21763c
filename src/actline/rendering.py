"""What `actline render` does: draws a timeline on its video, or cuts a clip of each step."""

import bisect
import functools
import itertools
import json
import os
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from actline.analysis.inputs import Source, list_steps, read_timelines
from actline.data.label_files import file_id
from actline.drawing import PAUSE, Box, Canvas, Palette, Text, printable, text_width, time_text
from actline.errors import InputError, format_count, format_list, log, notice, suggest_spelling
from actline.files import StrPath, read_text, user_path
from actline.formats.saving import check_output_folder
from actline.progress import Listener, report_to, track_recordings
from actline.reports.figure_files import fonts_for, pixels_of
from actline.timeline import Segment, Timeline
from actline.video.decoding import Picture, Pixels, read_pictures
from actline.video.encoding import copy_video, write_pictures
from actline.video.probe import Video, probe


def render(
    video: StrPath,
    timeline: Source,
    output: StrPath | None = None,
    *,
    clips: StrPath | None = None,
    steps: str | Sequence[str] | None = None,
    forecast: Any = None,
    recording: str | None = None,
    progress: Listener = True,
    **options: Any,
) -> list[Path]:
    """Draw the current step and the timeline on a video, or cut a clip of each step.

    This is `actline render`. It keeps every frame and the sound, and it needs no PyTorch.

    Args:
        video: The video file.
        timeline: A `Timeline`, an annotation file, or a folder or dataset that has the video's.
        output: The .mp4 file to write, with the steps drawn on it.
        clips: A folder to which each instance of a step is written, with nothing drawn on it.
        steps: The steps to cut clips of. By default it is all but the background.
        forecast: What to draw as coming next: a trained `Forecaster`, which reads the timeline as
            it unfolds, or a file that holds what `watch` or `forecast --json` printed.
        recording: Which recording of `timeline` to take. By default it is named as the video is.
        progress: Whether to show progress on stderr, or a function that takes a `Progress`.
        **options: How to read the timeline, as for `stats`. Frames are counted at the video's own
            rate, unless `fps` states another.

    Returns:
        The files that were written.

    Example:
        `actline.render("new.mp4", model.predict("new.mp4"), "labelled.mp4")`
    """
    source = user_path(video)
    path, folder = (None if p is None else user_path(p) for p in (output, clips))
    _check_request(source, path, folder, steps, forecast)
    measured = probe(source)
    labelled, background = _read_timeline(timeline, measured, recording, options)
    chosen = _choose_steps(labelled, background, steps, measured) if folder else []
    written = []
    with report_to(progress):
        if path is not None:
            outlooks = _collect_outlooks(forecast, labelled, measured.duration)
            overlay = _Overlay(labelled, background, measured, outlooks)
            copy_video(measured, path, overlay.paint)
            log.info("Wrote %s", path)
            written.append(path)
        if folder is not None:
            written += _write_clips(measured, chosen, folder)
            log.info("Wrote %s to %s", format_count(len(chosen), "clip"), folder)
    return written


def _check_request(
    video: Path, output: Path | None, clips: Path | None, steps: object, forecast: object
) -> None:
    if output is None and clips is None:
        raise InputError(
            "There is nothing to write. Give `output` an .mp4 file, or `clips` a folder."
        )
    if steps is not None and clips is None:
        raise InputError("Steps are chosen only for clips. Add `clips`, or leave them out.")
    if forecast is not None and output is None:
        raise InputError("`forecast` is drawn on the whole video. Add `output`, or leave it out.")
    if output is not None and output.suffix.lower() != ".mp4":
        raise InputError(f"{output} can't be written. Give `output` a name that ends in .mp4.")
    if output is not None and output.exists() and video.exists() and output.samefile(video):
        raise InputError(f"{output} is the input, which would be lost. Write a new file.")
    if output is not None and output.exists() and output.resolve().parent.name == "videos":
        raise InputError(f"{output} is a dataset's video, which would be lost. Write a new file.")
    check_output_folder(clips)


def _read_timeline(
    source: Source, video: Video, recording: str | None, options: Mapping[str, Any]
) -> tuple[Timeline, Sequence[str]]:
    found = read_timelines(source, options)
    by_id, name = {one.id: one for one in found.recordings}, recording or file_id(video.path)
    if name not in by_id and (recording is not None or len(by_id) > 1):
        raise InputError(
            f"{found.name} has no timeline for {name!r}{suggest_spelling(name, by_id)}. Choose "
            f"one with `recording`: {format_list(by_id, 20)}."
        )
    one = by_id.get(name, found.recordings[0])
    timeline = one.timeline
    if one.in_frames:
        notice(f"The timeline's frames are taken to be the video's own, at {video.fps:.4g} fps.")
        timeline = Timeline(
            Segment(s.start / video.fps, s.end / video.fps, s.label) for s in timeline
        )
    slack = max(1.0, 0.02 * video.duration)
    if timeline.duration > video.duration + slack or (
        one.in_frames and timeline.duration < video.duration - slack
    ):
        notice(
            f"The timeline lasts {timeline.duration:.1f} s, and {video.path} lasts "
            f"{video.duration:.1f} s. Check that they belong together, and `fps`."
        )
    return timeline, found.options.background


# --- A clip of each step.


def _choose_steps(
    timeline: Timeline, background: Sequence[str], steps: str | Sequence[str] | None, video: Video
) -> list[tuple[int, Segment]]:
    """Give each with its number, which doesn't depend on which steps are chosen."""
    names = [steps] if isinstance(steps, str) else steps or ()
    for name in (name for name in names if name not in timeline.labels):
        raise InputError(
            f"The timeline has no step {name!r}{suggest_spelling(name, timeline.labels)}. Choose "
            f"from: {format_list(timeline.labels, 20)}."
        )
    done = list_steps(timeline, [label for label in background if label not in names])
    return [
        (number, step)
        for number, step in enumerate(done, 1)
        if step.start < video.duration and (step.label in names or not names)
    ]


def _write_clips(video: Video, steps: Sequence[tuple[int, Segment]], folder: Path) -> list[Path]:
    """The video is decoded once. A clip has the pictures whose middle lies within its step."""
    if not steps:
        return []
    half = 0.5 / video.fps
    pictures = read_pictures(video, steps[0][1].start - half)
    shown = next(pictures)
    coming = next(pictures, None)

    def take_until(time: float) -> Iterator[Picture]:
        nonlocal shown, coming
        while coming is not None and coming.time + half < time:
            shown, coming = coming, next(pictures, None)
            yield shown

    paths = []
    for number, step in track_recordings("Writing clips", steps):
        is_within = shown.time + half >= step.start
        for _ in take_until(step.start):
            pass
        # A step that is too brief to hold any picture's middle gets the one on the screen.
        rest = take_until(step.end)
        first = shown if is_within else next(rest, shown)
        start = first.time if first.time + half >= step.start else step.start
        end = min(start + max(round(step.duration * video.fps), 1) / video.fps, video.duration)
        words = re.sub(r"[^\w-]+", "_", step.label).strip("_").encode()[:80].decode(errors="ignore")
        paths.append(folder / f"{video.path.stem}-{number:03}-{words or 'step'}.mp4")
        write_pictures(video, itertools.chain([first], rest), paths[-1], start, end)
    return paths


# --- Forecasts to draw.


class _Outlook(NamedTuple):
    """A forecast, which is shown from its time until the next one's."""

    time: float
    label: str | None  # of the next step
    probability: float | None
    change: float | None  # when the current step should end
    segments: Timeline


_MOST_FORECASTS = 200  # at even times, besides one at the start of each step


def _collect_outlooks(forecast: Any, timeline: Timeline, duration: float) -> list[_Outlook]:
    if forecast is None:
        return []
    if isinstance(forecast, str | os.PathLike):
        return _read_outlooks(user_path(forecast), timeline)
    if not hasattr(forecast, "segmenter"):
        raise InputError(
            f"`forecast` got a {type(forecast).__name__}. Give a forecaster, or a file of what "
            "`actline watch` printed."
        )
    every = max(duration / _MOST_FORECASTS, 1.0)
    times = {step.start + min(every, step.duration) / 2 for step in timeline}
    times |= set(np.arange(every, duration, every).tolist())
    frame = 1 / (forecast.fps or 1)
    return [
        _summarise(forecast.predict(timeline, at=time, horizon=duration - time).to_dict(), timeline)
        for time in sorted(times)
        if timeline[0].start + frame <= time <= min(timeline.duration, duration - frame)
    ]


def _read_outlooks(path: Path, timeline: Timeline) -> list[_Outlook]:
    """Read JSON documents that follow one another, on a line each or not."""
    text, decoder, outlooks = read_text(path), json.JSONDecoder(), []
    try:
        for start in re.finditer(r"^\{", text, re.MULTILINE):
            outlooks.append(_summarise(decoder.raw_decode(text, start.start())[0], timeline))
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError):
        outlooks = []
    if not any(outlook.label or outlook.segments for outlook in outlooks):
        raise InputError(
            f"{path} holds no forecast. Give what `actline forecast --json` printed, or what "
            "`actline watch` printed with a forecaster."
        )
    return sorted(outlooks, key=lambda outlook: outlook.time)


def _summarise(document: Mapping[str, Any], timeline: Timeline) -> _Outlook:
    time = float(document["at"] if "at" in document else document["time"])
    steps = Timeline(
        Segment(s["start"], s["end"], s["label"]) for s in document.get("segments", ())
    )
    now, left = timeline.label_at(time - 1e-6), document.get("step_remaining")
    later = next((step for step in steps if step.label != now), None)
    label, change = (later.label, later.start) if later else (None, None)
    change = time + float(left["p50"]) if left else change
    for best in (document.get("next") or ())[:1]:
        return _Outlook(time, str(best["label"]), float(best["probability"]), change, steps)
    return _Outlook(time, label, None, change, steps)


# --- What is drawn on each picture.


_PANEL, _WHITE, _PALE = "#10151cd0", "#ffffff", "#d5dae2"
_MOST_LINES = 3  # of one label


class _Overlay:
    """The current step at the top left, and the timeline along the bottom with a playhead."""

    def __init__(
        self,
        timeline: Timeline,
        background: Sequence[str],
        video: Video,
        outlooks: Sequence[_Outlook],
    ) -> None:
        self._timeline, self._video, self._outlooks = timeline, video, outlooks
        self._palette = Palette(timeline.labels, background)
        texts = {
            *timeline.labels,
            *(outlook.label or "" for outlook in outlooks),
            "next 0123456789",
        }
        words = Canvas(0, marks=[Text(0, 0, text) for text in texts])
        self._fonts = fonts_for([words], "the video shows boxes for them. Install one that has")
        # Text is slow to draw, and a picture nearly always has that of the one before.
        self._draw_panel = functools.lru_cache(8)(self._draw_panel_anew)
        self._strips: dict[str, tuple[Timeline, Pixels]] = {}

    def paint(self, pixels: Pixels, time: float) -> None:
        rows, columns, _ = pixels.shape
        middle = time + 0.5 / self._video.fps
        index = bisect.bisect_right(self._outlooks, middle, key=lambda outlook: outlook.time)
        outlook = self._outlooks[index - 1] if index else None

        height = min(max(rows // 28, 6), rows // 4)
        place = min(int(middle / self._video.duration * columns), columns - 1)
        pixels[rows - height :] = self._draw_strip("timeline", self._timeline, height, columns)
        pixels[rows - height :, place:] //= 2  # what is still to come is dimmed
        if outlook and outlook.segments:
            strip = self._draw_strip("forecast", outlook.segments, height // 2, columns)
            top = max(rows - height - len(strip) - 2, 0)
            ahead = slice(place, int(outlook.segments.duration / self._video.duration * columns))
            pixels[top : top + len(strip), ahead] = strip[:, ahead]
        half = max(columns // 640, 1)
        pixels[rows - height - height // 2 :, max(place - half, 0) : place + half] = 255

        size = max(min(rows / 22, columns / 20), 10)
        label = self._timeline.label_at(middle)
        is_stale = outlook is None or self._timeline.label_at(outlook.time - 1e-6) != label
        lines = label, None if is_stale else _describe_outlook(outlook, middle)
        if any(lines):
            margin = round(size / 2)
            panel, opacity = self._draw_panel(*lines, size, columns - 2 * margin)
            under = pixels[margin : margin + len(panel), margin : margin + panel.shape[1]]
            within = slice(len(under)), slice(under.shape[1])
            under[:] = under * (1 - opacity[within]) + panel[within]

    def _draw_strip(self, name: str, timeline: Timeline, rows: int, columns: int) -> Pixels:
        if name not in self._strips or self._strips[name][0] is not timeline:
            strip = np.full((rows, columns, 3), _to_rgb(PAUSE), np.uint8)
            scale = columns / self._video.duration
            for step in timeline:
                start, end = round(step.start * scale), round(step.end * scale)
                fill, stripe = self._palette[step.label]
                strip[:, start:end] = _to_rgb(fill)
                strip[rows - rows // 4 :, start:end] = _to_rgb(stripe or fill)
                if end - start > 4:  # so that a repetition shows as two
                    strip[:, end - 1 : end] = 0
            self._strips[name] = timeline, strip
        return self._strips[name][1]

    def _draw_panel_anew(
        self, label: str | None, coming: str | None, size: float, room: int
    ) -> tuple[Any, Any]:
        """Give its colours, already weighted by its opacity, and that opacity."""
        left, canvas, texts = 0.8 * size, Canvas(1, 0.25 * size), []
        for text, scale, colour in ((label, 1, _WHITE), (coming, 0.72, _PALE)):
            own = max(size * scale, 9)
            for line in _wrap(text or "", own, room - left - 0.3 * size):
                texts.append(Text(left, canvas.height + 0.6 * own, line, "start", colour, own))
                canvas.width = max(canvas.width, left + text_width(line, own) + 0.3 * size)
                canvas.height += 1.25 * own
        canvas.width, canvas.height = round(canvas.width), round(canvas.height + 0.2 * size)
        canvas.add(Box(0, 0, canvas.width, canvas.height, _PANEL), *texts)
        if label is not None:
            canvas.swatch(0, 0, round(0.4 * size), canvas.height, self._palette[label])
        drawn = pixels_of(canvas, self._fonts).astype(np.float32)
        return drawn[..., :3] * drawn[..., 3:] / 255, drawn[..., 3:] / 255


def _describe_outlook(outlook: _Outlook | None, time: float) -> str | None:
    if outlook is None or outlook.label is None:
        return None
    chance = "" if outlook.probability is None else f" ({outlook.probability:.0%})"
    left = round((outlook.change or 0) - time)
    return f"next: {outlook.label}{chance}" + (f" in {time_text(left)}" if left > 0 else "")


def _wrap(text: str, size: float, room: float) -> list[str]:
    text = printable(text)
    width = max(int(len(text) * room / max(text_width(text, size), 1)), 2)
    return textwrap.wrap(text, width, max_lines=_MOST_LINES, placeholder="…")


def _to_rgb(colour: str) -> tuple[int, ...]:
    return tuple(bytes.fromhex(colour[1:]))
