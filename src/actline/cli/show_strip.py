"""A timeline as a coloured strip, for a terminal."""

from rich.console import Console
from rich.style import Style
from rich.text import Text

from actline.drawing.palette import Palette, Swatch
from actline.drawing.text import printable, time_text
from actline.timeline import Timeline


def show_strip(timeline: Timeline, palette: Palette, *, in_frames: bool) -> None:
    """Prints nothing where there are no colours, so that a pipe gets the table alone."""
    console = Console(highlight=False)
    if console.color_system is None or console.no_color or console.options.ascii_only:
        return
    width, strip, legend = console.width, Text(), Text()
    for column in range(width):
        label = timeline.label_at((column + 0.5) / width * timeline.duration)
        strip.append(" " if label is None else _block(palette[label]))
    for label in timeline.labels:
        legend.append(_block(palette[label])).append(f" {printable(label)}  ")
    end = time_text(timeline.duration, in_frames=in_frames) + (" frames" if in_frames else "")
    for line in (strip, Text(f"0{end:>{width - 1}}", "dim"), legend):
        console.print(line)


def _block(swatch: Swatch) -> Text:
    if swatch.stripe is None:
        return Text("█", Style(color=swatch.fill))
    return Text("▂", Style(color=swatch.stripe, bgcolor=swatch.fill))
