"""Colours, and timelines in notebooks and in the terminal."""

import itertools
import re
from xml.etree import ElementTree

import numpy as np
import pytest

from actline import Segment, Timeline
from actline.cli.show import show_timeline
from actline.data.metadata import describe_unknown_data
from actline.drawing import COLOURS, PAUSE, Palette, printable

# Machado, Oliveira and Fernandes (2009), at full severity, on linear RGB.
VISIONS = {
    "normal": np.eye(3),
    "protan": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "deutan": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    "tritan": [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
}
TO_XYZ = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])


def lab(colour, vision):
    rgb = np.array(list(bytes.fromhex(colour[1:]))) / 255
    linear = np.where(rgb <= 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4)
    xyz = TO_XYZ @ (vision @ linear).clip(0, 1) / TO_XYZ.sum(axis=1)
    x, y, z = np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 16 / 116)
    return np.array([116 * y - 16, 500 * (x - y), 200 * (y - z)])


@pytest.mark.parametrize("vision", VISIONS)
def test_the_colours_stay_apart_for_colour_blind_readers(vision):
    seen = [lab(colour, np.array(VISIONS[vision])) for colour in (*COLOURS, PAUSE)]
    assert min(np.linalg.norm(a - b) for a, b in itertools.combinations(seen, 2)) > 12


def test_400_classes_look_different_in_whatever_order_they_come():
    classes = [f"step {index}" for index in range(400)]
    palette, other = Palette(classes, ()), Palette([*classes[::-1], "pause"], ["pause"])
    other.add(["a new one"])
    assert [palette[name] for name in classes] == [other[name] for name in classes]
    assert len({palette[name] for name in classes}) == 400


def test_a_notebook_draws_a_timeline_and_keeps_each_labels_colour():
    def fills(*segments):
        drawn = ElementTree.fromstring(Timeline(segments)._repr_html_())
        return {
            r[0].text.rpartition(": ")[0]: r.get("fill")
            for r in drawn.iterfind(".//{*}rect[{*}title]")
        }

    label = '<b>cut & "mix"</b>'
    both = fills(Segment(0, 5, label), Segment(6, 4000, "serve\x07"))
    assert list(both) == [label, "serve\\x07"] and len(set(both.values())) == 2
    assert fills(Segment(0, 1, "serve\x07")) == {"serve\\x07": both["serve\\x07"]}
    assert fills() == {}


def test_a_label_cannot_break_or_reorder_its_line_but_keeps_its_script():
    assert printable("a\u202eb\u2028\x9b\udc80") == r"a\u202eb\u2028\x9b\udc80"
    persian = "می\u200cبرد\u200f"
    assert printable(persian) == persian


def test_a_terminal_gets_a_strip_and_a_pipe_only_the_table(capsys, monkeypatch):
    timeline = Timeline([Segment(0, 30, "[red]cut\x1b"), Segment(45, 60, "mix")])
    palette, metadata = (
        Palette(timeline.labels, ()),
        describe_unknown_data(timeline.labels, 1, None),
    )
    for name in ("FORCE_COLOR", "NO_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)
    show_timeline(timeline, metadata)
    table = capsys.readouterr().out
    assert len(table.splitlines()) == 3 and "\x1b" not in table

    terminal = {"FORCE_COLOR": "1", "TERM": "xterm", "COLORTERM": "truecolor", "COLUMNS": "40"}
    for name, value in terminal.items():
        monkeypatch.setenv(name, value)
    show_timeline(timeline, metadata)
    drawn = capsys.readouterr().out.removeprefix(table)
    strip, axis, legend = re.sub(r"\x1b\[[\d;]*m", "", drawn).splitlines()
    assert strip == "█" * 20 + " " * 10 + "█" * 10 and axis.endswith("1:00")
    assert legend.strip() == "█ [red]cut\\x1b  █ mix"
    assert ";".join(map(str, bytes.fromhex(palette["mix"].fill[1:]))) in drawn
