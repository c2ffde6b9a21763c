"""The few kinds of chart that reports use.

They are laid out here, and not by matplotlib, since every training ends with a dozen of them and
must not wait seconds for it.
"""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean, stdev
from typing import NamedTuple

from actline.drawing import (
    FAINT,
    INK,
    MUTED,
    SIZE,
    Box,
    Canvas,
    Dot,
    Line,
    Palette,
    Swatch,
    Text,
    round_step,
    shorten,
    text_width,
)
from actline.metrics.counts import Numbers

HALF, FULL = 548, 1158  # widths, in pixels
BASELINE_COLOUR = "#9aa3af"

_SERIES = ("#5a7fd0", "#e8962e", "#14625c", "#b8457e", "#9fd3f2", "#7a5a2b", "#d8d25a")
N_SERIES = len(_SERIES)
_SMALL, _LONGEST_NAME = 11, 230


def series_colour(index: int) -> str:
    return _SERIES[index % len(_SERIES)]


class _Plot:
    """A canvas with a vertical axis that spans the `values` and zero."""

    def __init__(self, width: float, title: str, values: Iterable[float], left: float = 58) -> None:
        known = [0.0, *(value for value in values if math.isfinite(value))]
        step = round_step((max(known) - min(known) or 1) / 6)
        first, last = math.floor(min(known) / step + 1e-9), math.ceil(max(known) / step - 1e-9)
        last = max(last, first + 1)
        self._low, self._high = first * step, last * step
        self.left, self.right, self.top, self.bottom = left, width - 8, 24, 224
        self.canvas = Canvas(width, self.bottom)
        for value in (index * step for index in range(first, last + 1)):
            y = self.y(value)
            self.canvas.add(
                Line([(left, y), (self.right, y)], FAINT if value else MUTED),
                Text(left - 6, y, f"{value:g}".replace("-", "−"), "end", MUTED, _SMALL),
            )
        self.canvas.add(Text(left - 48, (self.top + self.bottom) / 2, title, "middle", angle=90))

    def y(self, value: float) -> float:
        share = (value - self._low) / (self._high - self._low)
        return self.bottom - share * (self.bottom - self.top)

    def column(self, x: float, width: float, value: float, swatch: Swatch, tip: str) -> None:
        top, bottom = sorted((self.y(0), self.y(value)))
        height = max(bottom - top, 1)  # so that the least can be seen and hovered over
        self.canvas.swatch(x - width / 2, bottom - height, width, height, swatch, tip)

    def whisker(self, x: float, low: float, high: float, cap: float) -> None:
        ends = self.y(low), self.y(high)
        self.canvas.add(Line([(x, y) for y in ends], INK))
        self.canvas.add(*(Line([(x - cap, y), (x + cap, y)], INK) for y in ends))

    def name_x(self, ticks: Iterable[tuple[float, str]], title: str) -> None:
        self.canvas.add(*(Text(x, self.bottom + 13, t, "middle", MUTED, _SMALL) for x, t in ticks))
        self.canvas.add(Text((self.left + self.right) / 2, self.bottom + 33, title, "middle"))
        self.canvas.height += 44


class Column(NamedTuple):
    name: str
    value: float
    swatch: Swatch
    tip: str
    spread: tuple[float, float] | None = None


def _width_for(n_columns: int) -> int:
    return HALF if n_columns <= 22 else FULL


def columns(bars: Sequence[Column], title: str, n_head: int | None = None) -> Canvas:
    """A column for each class. A line after the first `n_head` parts the head from the tail."""
    width, names = _width_for(len(bars)), [shorten(b.name, _SMALL, _LONGEST_NAME) for b in bars]
    slot = (width - 66) / len(bars)
    angle = 50 if slot >= 17 else 90
    reach = [text_width(name, _SMALL) for name in names]
    overhang = (r * math.cos(math.radians(angle)) - (i + 0.4) * slot for i, r in enumerate(reach))
    values = [value for bar in bars for value in (bar.value, *(bar.spread or ()))]
    plot = _Plot(width, title, values, max(58, *overhang))
    slot = (plot.right - plot.left) / len(bars)
    every = math.ceil(11 / slot)  # where not all names fit
    for index, (bar, name) in enumerate(zip(bars, names, strict=True)):
        x = plot.left + (index + 0.5) * slot
        plot.column(x, min(0.8 * slot, 56), bar.value, bar.swatch, bar.tip)
        if bar.spread and bar.spread[0] < bar.spread[1]:
            plot.whisker(x, *bar.spread, cap=min(slot / 5, 4))
        if index % every == 0:
            plot.canvas.add(Text(x, plot.bottom + 8, name, "end", INK, _SMALL, angle))
    plot.canvas.height += 18 + max(reach) * math.sin(math.radians(angle))
    if n_head and n_head < len(bars):
        x = plot.left + n_head * slot
        plot.canvas.add(
            Line([(x, 2), (x, plot.bottom)], MUTED, is_dashed=True),
            Text(x - 6, 9, "head", "end", MUTED, _SMALL),
            Text(x + 6, 9, "tail", "start", MUTED, _SMALL),
        )
    return plot.canvas


class Group(NamedTuple):
    name: str
    colour: str
    values: Sequence[Sequence[float]]  # for each category: none, one, or several repeats


def grouped_columns(
    categories: Sequence[str], groups: Sequence[Group], x_title: str, title: str
) -> Canvas:
    """Means as columns. Repeats are dots, with a whisker of one standard deviation."""
    groups = [group for group in groups if any(group.values)]
    repeats = [values for group in groups for values in group.values]
    tops = [fmean(values) + stdev(values) for values in repeats if len(values) > 1]
    width = HALF if len(repeats) <= 30 else FULL
    plot = _Plot(width, title, [*tops, *(value for values in repeats for value in values)])
    slot = (plot.right - plot.left) / len(categories)
    bar = min(0.8 * slot / len(groups), 64)
    middles = [plot.left + (index + 0.5) * slot for index in range(len(categories))]
    for place, group in enumerate(groups):
        for middle, category, values in zip(middles, categories, group.values, strict=True):
            if not values:
                continue
            x, mean = middle + (place - (len(groups) - 1) / 2) * bar, fmean(values)
            spread = stdev(values) if len(values) > 1 else None
            tip = f"{group.name}, {x_title} {category}: {mean:.1f}"
            tip += "" if spread is None else f" ± {spread:.1f}"
            plot.column(x, bar * 0.92, mean, Swatch(group.colour), tip)
            if spread is not None:
                plot.whisker(x, max(mean - spread, 0), mean + spread, cap=bar / 6)
                for index, value in enumerate(values):
                    aside = 0.7 * bar * (index / (len(values) - 1) - 0.5)
                    plot.canvas.add(Dot(x + aside, plot.y(value), 2.2, INK, True, f"{value:.1f}"))
            elif bar >= 24:
                plot.canvas.add(Text(x, plot.y(mean) - 8, f"{mean:.1f}", "middle", MUTED, 10))
    plot.name_x(zip(middles, categories, strict=True), x_title)
    plot.canvas.legend([(group.name, Swatch(group.colour)) for group in groups], plot.left)
    return plot.canvas


class Series(NamedTuple):
    name: str
    points: Sequence[tuple[float, float]]
    colour: str
    is_dashed: bool = False


def lines(series: Sequence[Series], x_title: str, title: str) -> Canvas:
    plot = _Plot(HALF, title, (y for one in series for _, y in one.points))
    xs = sorted({x for one in series for x, _ in one.points})
    ticks = xs
    if len(xs) > 8:
        step = round_step((xs[-1] - xs[0]) / 8)
        ticks = [i * step for i in range(math.ceil(xs[0] / step), int(xs[-1] / step) + 1)]

    def at(x: float) -> float:
        share = (x - xs[0]) / (xs[-1] - xs[0]) if len(xs) > 1 else 0.5
        return plot.left + 12 + share * (plot.right - plot.left - 24)

    keys = []
    for one in series:
        known = [(x, y) for x, y in one.points if math.isfinite(y)]
        line = Line([(at(x), plot.y(y)) for x, y in known], one.colour, 2, one.is_dashed, one.name)
        keys.append((one.name, line))
        plot.canvas.add(line)
        for x, y in known if len(known) <= 8 else ():
            tip = f"{one.name}, at {x:g}: {y:.3g}"
            plot.canvas.add(Dot(at(x), plot.y(y), 3, one.colour, one.is_dashed, tip))
    plot.name_x(((at(x), f"{x:g}") for x in ticks), x_title)
    plot.canvas.legend(keys if len(keys) > 1 else [], plot.left)
    return plot.canvas


def heat(
    percent: Numbers,
    rows: Sequence[str],
    names: Sequence[str],
    titles: tuple[str, str],
    most: float,
) -> Canvas:
    """`titles` are the rows' and the columns'. The deepest shade stands for `most`."""
    width = _width_for(len(names))
    size = _SMALL if max(percent.shape) <= 40 else 9
    has_names = max(percent.shape) <= 90
    short = {name: shorten(name, size, 190) for name in (*rows, *names) if has_names}
    left = 26 + max((text_width(short[name], size) for name in rows if has_names), default=0)
    cell = min((width - left - 56) / len(names), 44)
    tall = min(cell, 18 if len(names) > 22 else max(260 / len(rows), 18))
    right, bottom = left + cell * len(names), 8 + tall * len(rows)
    canvas = Canvas(min(right + 56, width))
    canvas.add(Box(left, 8, right - left, bottom - 8, _shade(0)))
    for i, j in zip(*(axis.tolist() for axis in (percent >= 0.5).nonzero()), strict=True):
        value, x, y = float(percent[i, j]), left + j * cell, 8 + i * tall
        tip = f"{titles[0]} {rows[i]}, {titles[1]} {names[j]}: {value:.0f}%"
        canvas.add(Box(x, y, cell, tall, _shade(value / most), tip))
        if min(cell, tall) >= 18 and value >= most / 20:
            ink = Swatch(_shade(value / most)).ink
            canvas.add(Text(x + cell / 2, y + tall / 2, f"{value:.0f}", "middle", ink, 9))
    for i, name in enumerate(rows if has_names else ()):
        canvas.add(Text(left - 5, 8 + (i + 0.5) * tall, short[name], "end", size=size))
    for j, name in enumerate(names if has_names else ()):
        canvas.add(Text(left + (j + 0.5) * cell, bottom + 5, short[name], "end", INK, size, 90))
    below = max((text_width(short[name], size) for name in names if has_names), default=0)
    canvas.height = max(bottom + below + 30, 130)
    canvas.add(
        Text(8, max((8 + bottom) / 2, 50), titles[0], "middle", MUTED, angle=90),
        Text((left + right) / 2, bottom + below + 18, titles[1], "middle", MUTED),
        *(Box(right + 10, 8 + 4 * i, 9, 4.2, _shade(1 - i / 24)) for i in range(25)),
        Text(right + 22, 12, f"{most:.0f}%", colour=MUTED, size=10),
        Text(right + 22, 104, "0", colour=MUTED, size=10),
    )
    return canvas


def _shade(share: float) -> str:
    """Small shares are deepened, since those are the mistakes."""
    depth = min(share, 1) ** 0.6
    ends = zip((246, 248, 252), (23, 52, 120), strict=True)
    return "#" + bytes(round(light + depth * (dark - light)) for light, dark in ends).hex()


class Interval(NamedTuple):
    name: str
    middle: float
    low: float
    high: float
    colour: str


def intervals(rows: Sequence[tuple[str, Sequence[Interval]]], title: str) -> Canvas:
    """Each row's intervals about zero. The dot of one that takes in zero is hollow."""
    every = [one for _, own in rows for one in own]
    ends = [0.0, *(end for one in every for end in (one.low, one.middle, one.high))]
    step = round_step((max(ends) - min(ends) or 1) / 6)
    first, last = math.floor(min(ends) / step - 0.1), math.ceil(max(ends) / step + 0.1)
    left = 14 + max(text_width(name, SIZE) for name, _ in rows)
    canvas = Canvas(HALF, sum(14 + 14 * len(own) for _, own in rows))

    def at(value: float) -> float:
        return left + (value / step - first) / (last - first) * (HALF - left - 18)

    for value in (index * step for index in range(first, last + 1)):
        x, text = at(value), f"{value:+g}".replace("-", "−") if value else "0"
        canvas.add(Line([(x, 0), (x, canvas.height)], FAINT if value else MUTED))
        canvas.add(Text(x, canvas.height + 12, text, "middle", MUTED, _SMALL))
    y = 0.0
    for name, own in rows:
        canvas.add(Text(left - 10, y + 7 + 7 * len(own), name, "end"))
        for one in own:
            y += 14
            tip = f"{one.name}, {name}: {one.middle:+.1f} ({one.low:+.1f} to {one.high:+.1f})"
            canvas.add(
                Line([(at(one.low), y), (at(one.high), y)], one.colour, 2.5, tip=tip),
                Dot(at(one.middle), y, 4.5, one.colour, one.low <= 0 <= one.high, tip),
            )
        y += 14
    canvas.add(Text((left + HALF) / 2, y + 32, shorten(title, SIZE, HALF - left), "middle"))
    canvas.height += 42
    canvas.legend([*{one.name: Swatch(one.colour) for one in every}.items()], 8)
    return canvas


class Range(NamedTuple):
    """A line from `low` to `high`. Its middle is a dot, or with a `box` a stroke across that."""

    low: float
    middle: float
    high: float
    swatch: Swatch
    tip: str
    box: Sequence[float] = ()


Ranges = tuple[str, Sequence[Range]]


def ranges(rows: Sequence[Ranges], title: str) -> Canvas:
    """Named rows of ranges. The axis is logarithmic where the middles differ greatly."""
    every = [one for _, own in rows for one in own]
    least, most = min(one.low for one in every), max(one.high for one in every) or 1
    floor = max(least, min(one.middle for one in every) / 10)
    is_log = floor > 0 and most > 30 * floor and not any(one.box and not one.low for one in every)
    if is_log:
        powers = range(math.floor(math.log10(floor)), math.ceil(math.log10(most)) + 1)
        ticks = [f * 10.0**p for p in powers for f in ((1, 3) if len(powers) < 6 else (1,))]
        first = max((tick for tick in ticks if tick <= floor), default=ticks[0])  # for rounding
        last = min((tick for tick in ticks if tick >= most), default=ticks[-1])
        ticks = [tick for tick in ticks if first <= tick <= last]
    else:
        step = round_step(most / 6)
        ticks = [index * step for index in range(math.ceil(most / step - 1e-9) + 1)]
    scale = math.log if is_log else float
    names = [shorten(name, _SMALL, _LONGEST_NAME) for name, _ in rows]
    left = 12 + max(text_width(name, _SMALL) for name in names)
    canvas = Canvas(HALF, sum(10 + 11 * len(own) for _, own in rows))

    def at(value: float) -> float:
        start, end = scale(ticks[0]), scale(ticks[-1])
        return left + (scale(max(value, ticks[0])) - start) / (end - start) * (HALF - left - 20)

    for tick in ticks:
        canvas.add(Line([(at(tick), 0), (at(tick), canvas.height)], FAINT))
        canvas.add(Text(at(tick), canvas.height + 12, f"{tick:g}", "middle", MUTED, _SMALL))
    y = 0.0
    for name, (_, own) in zip(names, rows, strict=True):
        canvas.add(Text(left - 8, y + 5 + 5.5 * len(own), name, "end", size=_SMALL))
        for low, middle, high, swatch, tip, box in own:
            y += 11
            ends = [(at(low), y), (at(high), y)]
            if not box:
                canvas.add(Line(ends, swatch.fill, 2, tip=tip))
                canvas.add(Dot(at(middle), y, 3.5, swatch.fill, tip=tip))
                continue
            canvas.add(Line(ends, MUTED, tip=tip))
            canvas.swatch(at(box[0]), y - 6, max(at(box[1]) - at(box[0]), 1), 12, swatch, tip)
            canvas.add(Line([(at(middle), y - 7.5), (at(middle), y + 7.5)], INK, 1.5, tip=tip))
        y += 10
    title += ", on a logarithmic scale" if is_log else ""
    canvas.add(Text((left + HALF) / 2, y + 32, title, "middle"))
    canvas.height += 42
    return canvas


def process_map(
    nodes: Sequence[tuple[str, int]], edges: Sequence[tuple[str, str, int]], palette: Palette
) -> Canvas:
    """Steps in a column. Arrows go onward at the right, and back at the left."""
    width, height, pitch = 230, 24, 44
    left, right = (HALF - width) / 2, (HALF + width) / 2
    canvas, row = Canvas(HALF, pitch * len(nodes) - 12), {n: i for i, (n, _) in enumerate(nodes)}
    most = max((count for _, _, count in edges), default=1)
    longest = max((abs(row[b] - row[a]) for a, b, _ in edges), default=0)
    counts = []
    for a, b, count in reversed(edges):  # the commonest on top
        start, end = (4 + pitch * row[name] + height / 2 for name in (a, b))
        span, share = row[b] - row[a], count / most
        if span == 1:
            x, bottom = HALF / 2, end - height / 2
            points, heading = [(x, start + height / 2), (x, bottom - 6)], (0, 1)
            counts.append(Text(x + 12, bottom - 10, f"{count:,}", "start", MUTED, 10))
        else:
            side, x = (1, right) if span > 0 else (-1, left)
            reach = 14 + (left - 56) * (abs(span) / max(longest, 3)) ** 0.7
            start, end = start + side * 6, end - side * 6  # so that arrivals and departures part
            turns = (math.pi * index / 24 for index in range(25))
            points = [(x, start)] + [
                (
                    x + side * (7 + reach * math.sin(t)),
                    start + (end - start) * (1 - math.cos(t)) / 2,
                )
                for t in turns
            ]
            heading = (-side, 0)
            if share >= 0.15 or len(edges) <= 15:
                place = x + side * (reach + 12), (start + end) / 2
                counts.append(Text(*place, f"{count:,}", "start" if side > 0 else "end", MUTED, 10))
        colour, tip = _shade(0.12 + 0.88 * share), f"{a} → {b}: {count:,}"
        (x, y), (dx, dy), size = points[-1], heading, 2 + 2 * share
        head = [
            (x - dy * size, y - dx * size),
            (x + 5 * dx, y + 5 * dy),
            (x + dy * size, y + dx * size),
        ]
        canvas.add(Line(points, colour, 1 + 3.5 * share, tip=tip))
        canvas.add(Line([*head, head[0]], colour, 2, tip=tip))
    canvas.add(*counts)
    for index, (name, count) in enumerate(nodes):
        y, swatch = 4 + pitch * index, palette[name]
        canvas.swatch(left, y, width, height, swatch, f"{name}: {count:,} times")
        middle = y + height / 2 - (3 if swatch.stripe else 0)
        canvas.add(Text(HALF / 2, middle, shorten(name, SIZE, width - 8), "middle", swatch.ink))
    return canvas
