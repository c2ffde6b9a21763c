"""`actline watch`."""

import contextlib
import io
import json
import os
import sys
from typing import Annotated

from typer import Argument, Option

from actline.cli import options as o
from actline.errors import InputError


def watch(
    model: o.Model,
    source: Annotated[
        str,
        Argument(
            metavar="SOURCE",
            help="A video, a feature file, a stream's URL, webcam://0, "
            "or - for rows of numbers on stdin.",
        ),
    ],
    fold: o.ModelFold = None,
    fps: o.Fps = None,
    device: o.Device = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON lines on a terminal too.")] = False,
) -> None:
    """Follow a recording live, with a model that was trained with --causal.

    Prints a JSON line for each frame, or on a terminal shows a live view. Ctrl-C ends it.
    """
    from rich.console import Console

    from actline.live.sources import from_address, from_rows
    from actline.live.watcher import Watcher
    from actline.runs.load import load

    watcher = Watcher(load(model, fold=fold, device=device or "auto"), fps=fps)
    if source == "-":
        if sys.stdin is None:
            raise InputError("stdin is closed. Pipe rows of numbers into it, or name a file.")
        assert isinstance(sys.stdin.buffer, io.BufferedIOBase)
        updates = from_rows(watcher, sys.stdin.buffer, "stdin")
    else:
        updates = from_address(watcher, source)
    with contextlib.suppress(KeyboardInterrupt):
        # A terminal that can't redraw would show the view only at the end.
        if sys.stdout.isatty() and Console().is_interactive and not as_json:
            from actline.cli.show_live import show_live

            show_live(updates)
            return
        try:
            for update in updates:
                print(json.dumps(update.to_dict()), flush=True)
        except BrokenPipeError:  # the reader has had enough; Python's last flush must not fail
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
