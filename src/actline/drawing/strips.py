"""Timelines as coloured strips."""

from collections.abc import Sequence

from actline.drawing.canvas import SIZE, Canvas, Line, Text
from actline.drawing.palette import MUTED, Palette
from actline.drawing.text import round_step, shortened, text_width, time_text

Steps = Sequence[tuple[float, float, str]]  # start, end, label

_HEIGHT, _LABEL_SIZE = 26, 11
_CLOCK_STEPS = (15, 30, 60, 120, 300, 600, 900, 1800, 3600)


def draw_strips(
    canvas: Canvas,
    rows: Sequence[tuple[str, Steps]],
    duration: float,
    palette: Palette,
    *,
    left: float = 0,
    in_frames: bool = False,
) -> None:
    """Adds named strips over one time axis at the bottom of `canvas`. Names lie before `left`."""
    duration = duration or 1
    scale = (canvas.width - left - 2) / duration
    for name, steps in rows:
        y = canvas.height
        if name:
            canvas.add(Text(left - 8, y + _HEIGHT / 2, shortened(name, SIZE, left - 8), "end"))
        for start, end, label in steps:
            x, width, swatch = left + start * scale, (end - start) * scale, palette[label]
            times = " to ".join(time_text(t, in_frames=in_frames) for t in (start, end))
            gap = 1 if width > 4 else 0  # so that a repetition shows as two
            canvas.swatch(x, y, width - gap, _HEIGHT, swatch, f"{label}: {times}")
            if text_width(label, _LABEL_SIZE) < width - 4:
                middle = y + _HEIGHT / 2 - (3 if swatch.stripe else 0)
                canvas.add(Text(x + width / 2, middle, label, "middle", swatch.ink, _LABEL_SIZE))
        canvas.height += _HEIGHT + 3
    y, step = canvas.height, _tick(duration, in_frames)
    for time in (index * step for index in range(int(duration / step) + 1)):
        x = left + time * scale + 0.5
        canvas.add(Line([(x, y - 1), (x, y + 4)], MUTED))
        if x < canvas.width - 24:
            text = time_text(time, in_frames=in_frames)
            canvas.add(Text(x, y + 12, text, "middle" if time else "start", MUTED, _LABEL_SIZE))
    canvas.height += 22


def _tick(duration: float, in_frames: bool) -> float:
    least = duration / 10
    if in_frames or least <= 10:
        return max(round_step(least), in_frames)
    return next((step for step in _CLOCK_STEPS if step >= least), 3600 * round_step(least / 3600))
