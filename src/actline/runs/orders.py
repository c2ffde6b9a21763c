"""Which step followed which in a model's training recordings: `orders.json`, beside the model."""

import itertools
from collections.abc import Collection, Iterable
from pathlib import Path

from actline.files import read_versioned, write_json
from actline.runs.damage import reading, text
from actline.timeline import Segment, Timeline

FORMAT_VERSION = 1
ORDERS = "orders.json"


def changes(timeline: Timeline, background: Collection[str]) -> list[tuple[Segment, Segment]]:
    """Each step with the different one after it, whatever pause lies between."""
    steps = (segment for segment in timeline if segment.label not in background)
    return [(a, b) for a, b in itertools.pairwise(steps) if a.label != b.label]


def write_orders(folder: Path, timelines: Iterable[Timeline], background: Collection[str]) -> None:
    seen = {(a.label, b.label) for one in timelines for a, b in changes(one, background)}
    write_json(folder / ORDERS, {"format_version": FORMAT_VERSION, "orders": sorted(seen)})


def read_orders(folder: Path) -> set[tuple[str, str]] | None:
    """None for a model that lies outside a run."""
    path = folder / ORDERS
    if not path.is_file():
        return None
    with reading(path):
        return {(text(a), text(b)) for a, b in read_versioned(path, FORMAT_VERSION)["orders"]}
