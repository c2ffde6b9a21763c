"""What only a terminal shows: a timeline as a coloured strip, and the live view."""

from collections import deque
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich.console import Console, RenderableType
from rich.live import Live
from rich.style import Style
from rich.table import Table
from rich.text import Text

from actline.drawing import Palette, Swatch, printable, time_text
from actline.timeline import Timeline

# --- A timeline as a coloured strip, for a terminal.


if TYPE_CHECKING:
    from actline.live.watcher import Update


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


# --- The view that `actline watch` keeps up to date on a terminal.


_EARLIER_STEPS, _CANDIDATES, _FINDINGS = 5, 3, 5


def show_live(updates: Iterable["Update"], console: Console | None = None) -> None:
    steps: deque[Update] = deque(maxlen=_EARLIER_STEPS + 1)  # the last update of each
    findings: deque[str] = deque(maxlen=_FINDINGS)

    # Drawn by the clock and not for each frame, which would cost more than the model.
    with Live(
        console=console, get_renderable=lambda: _view([*steps], [*findings]), refresh_per_second=8
    ):
        for update in updates:
            findings += (finding.message for finding in update.findings)
            if steps and steps[-1].label == update.label:
                steps[-1] = update
            else:
                steps.append(update)


def _view(steps: Sequence["Update"], findings: Sequence[str]) -> RenderableType:
    if not steps:
        return Text("Waiting for the first frame")
    *earlier, now = steps
    table = Table.grid(padding=(0, 2))

    def add(name: str, text: str, style: str = "") -> None:
        table.add_row(Text(name, "dim"), Text(printable(text), style))

    add("time", _clock(now.time))
    if earlier:
        add("before", ", ".join(f"{step.label} ({_clock(step.since)})" for step in earlier))
    add("now", f"{now.label} for {_clock(now.since)} ({now.confidence:.0%} sure)", "bold")
    if now.settled is not None:
        add("settled", f"{now.settled.label}, from {_clock(now.settled.start)}")
    if now.unfamiliar:
        add("warning", "the input is unlike the training data", "yellow")
    if now.next is not None:
        likely = [c for c in now.next[:_CANDIDATES] if c.probability >= 0.005]
        add("next", ", ".join(f"{c.label} ({c.probability:.0%})" for c in likely) or "nothing")
    for name, left in (("step ends", now.step_remaining), ("work ends", now.remaining)):
        if left is not None:
            add(name, f"in {_clock(left.p50)} ({_clock(left.p10)} to {_clock(left.p90)})")
    if now.plan is not None:
        planned = [f"{step.label} ({_clock(step.end - step.start)})" for step in now.plan.steps]
        add("likeliest", ", ".join([*planned, "the end" if now.plan.finishes else "..."]))
    if now.outrun:
        add("warning", "it has run longer than any training recording", "yellow")
    for message in findings:
        add("finding", message, "yellow")
    return table


def _clock(seconds: float) -> str:
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"
