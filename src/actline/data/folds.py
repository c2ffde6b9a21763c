"""Which recordings train and which test: read from split files, or drawn by group."""

import copy
import hashlib
import itertools
import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from actline.data.recording import Recording
from actline.errors import Faults, InputError, notice, suggest_spelling
from actline.files import read_numbered_lines, visible_files
from actline.formats.annotation import compose_accents
from actline.timeline import Timeline

_DRAWN_FOLDS = 5

_SPLIT_FILE = re.compile(r"(train|test)\.split(\d+)\.bundle(\.txt)?", re.IGNORECASE)


@dataclass(frozen=True)
class Fold:
    train: tuple[Recording, ...]
    test: tuple[Recording, ...]


def read_splits(
    folder: Path, known: Collection[str], faults: Faults
) -> dict[int, tuple[list[str], list[str]]]:
    """The train and test ids of each fold in `splits/`."""
    files: dict[int, dict[str, Path]] = defaultdict(dict)
    for path in visible_files(folder):
        if match := _SPLIT_FILE.fullmatch(path.name):
            files[int(match[2])][match[1].lower()] = path
    if not files and visible_files(folder):
        raise InputError(
            f"{folder} holds no file named like train.split1.bundle and test.split1.bundle. "
            "Name them so, or remove the folder to have folds drawn."
        )
    splits = {}
    for number, sides in sorted(files.items()):
        with faults.collect():
            for side in ("train", "test"):
                if side not in sides:
                    raise InputError(
                        f"{folder / f'{side}.split{number}.bundle'} is missing. "
                        "Each fold needs a train list and a test list."
                    )
            train, test = (_read_list(sides[side], known, faults) for side in ("train", "test"))
            for name in (name for name in test if name in train):
                faults.add(
                    InputError(
                        f"{sides['test']}, line {test[name]}: {name} is in both train and test "
                        f"({sides['train'].name}, line {train[name]}). Remove it from one."
                    )
                )
            splits[number] = list(train), list(test)
    return splits


def id_of(written: str, known: Collection[str]) -> str | None:
    """The recording that a list means, whether it gives an id, a file name or a path."""
    written = compose_accents(written)
    name = re.split(r"[/\\]", written.strip('"'))[-1]
    return next((n for n in (written, name, name.rpartition(".")[0]) if n in known), None)


def _read_list(path: Path, known: Collection[str], faults: Faults) -> dict[str, int]:
    """Each id with its line number."""
    ids: dict[str, int] = {}
    for number, line in read_numbered_lines(path):
        name = id_of(line, known)
        if name is None and line.startswith("#"):
            continue
        if name is None:
            faults.add(
                InputError(
                    f"{path}, line {number}: the dataset has no labels or features for {line!r}"
                    f"{suggest_spelling(line, known)}. Add its files, or delete the line."
                )
            )
            continue
        if name in ids:
            notice(f"{path}, line {number}: {name} is listed again; it counts once.")
        ids.setdefault(name, number)
    if not ids:
        raise InputError(f"{path} is empty. List a recording on each line.")
    return ids


def group_of(name: str, pattern: str | None) -> str:
    """The person or place in an id: the pattern's first group, or else all that it matches."""
    if pattern is None:
        return name
    match = re.search(pattern, name)
    if match is None:
        raise InputError(
            f"`groups` '{pattern}' matches nothing in the id {name!r}. It must match every id."
        )
    return match[1] if match.re.groups and match[1] is not None else match[0]


def shuffle_names(names: Iterable[str], seed: int) -> list[str]:
    """An order set by the names and the seed alone, on any machine and version of numpy."""
    return sorted(names, key=lambda name: hashlib.sha256(f"{seed}:{name}".encode()).digest())


def draw_folds(recordings: Sequence[Recording], pattern: str | None) -> Mapping[int, Fold]:
    """Up to five folds of similar size, with no group on both sides. None for a single group."""
    group = {recording.id: group_of(recording.id, pattern) for recording in recordings}
    # Timelines give fuller scores, so tags are only held out where timelines are too few.
    scored = {r.id for r in recordings if r.is_labelled}
    if len({group[name] for name in scored}) < 2:
        scored |= {r.id for r in recordings if r.tags}
    members = defaultdict(list)
    for recording in recordings:
        if recording.id in scored:
            members[group[recording.id]].append(recording)
    if len(members) < 2:
        return {}

    held_out: list[set[str]] = [set() for _ in range(min(_DRAWN_FOLDS, len(members)))]
    sizes = [0] * len(held_out)
    for name in sorted(shuffle_names(members, seed=0), key=lambda name: -len(members[name])):
        smallest = sizes.index(min(sizes))
        held_out[smallest].add(name)
        sizes[smallest] += len(members[name])
    return {
        number: Fold(
            train=tuple(r for r in recordings if group[r.id] not in groups),
            test=tuple(r for r in recordings if group[r.id] in groups and r.id in scored),
        )
        for number, groups in enumerate(held_out, 1)
    }


# --- Folds of a single long recording: blocks of time.


_BLOCK = " (block {})"


def draw_blocks(recordings: Sequence[Recording]) -> Mapping[int, Fold]:
    """Give up to five folds of the only labelled recording, each testing on a block of its time.

    Both sides are the whole recording, each with only its own labels. Blocks are cut between
    steps, and each has as many steps as there are classes. Shorter work gets no folds.
    """
    labelled = [recording for recording in recordings if recording.label_timeline]
    if len(labelled) != 1:
        return {}
    [whole] = labelled
    timeline = whole.label_timeline
    assert timeline is not None
    n_blocks = min(_DRAWN_FOLDS, len(timeline) // len(timeline.labels))
    if n_blocks < 2:
        return {}
    cuts = [timeline[len(timeline) * n // n_blocks].start for n in range(1, n_blocks)]
    others = [recording for recording in recordings if recording is not whole]
    folds = {}
    for number, (start, end) in enumerate(itertools.pairwise([0, *cuts, math.inf]), 1):
        train = _keep_labels(whole, [(0, start), (end, math.inf)])
        test = _keep_labels(whole, [(start, end)])
        test.id += _BLOCK.format(number)
        folds[number] = Fold((train, *others), (test,))
    return folds


def is_block(name: str) -> bool:
    """Say whether an id is one that `draw_blocks` gave."""
    return any(name.endswith(_BLOCK.format(number + 1)) for number in range(_DRAWN_FOLDS))


def _keep_labels(recording: Recording, spans: Sequence[tuple[float, float]]) -> Recording:
    """Give a copy that is labelled only within the spans, at whose edges no segment is cut."""

    def is_kept(time: float) -> bool:
        return any(start <= time < end for start, end in spans)

    def keep(timeline: Timeline, to_time: Callable[[float], float]) -> Timeline:
        kept = (s for s in timeline if is_kept(to_time((s.start + s.end) / 2)))
        return Timeline(kept, timeline.duration)

    part = copy.copy(recording)
    assert recording.label_timeline is not None
    part.label_timeline = keep(recording.label_timeline, float)
    part.tags = tuple(tag for tag in recording.tags if is_kept(tag.time))
    if (own := recording.label_frames) is not None:
        kept = keep(own.timeline, lambda time: own.middles[int(time * own.rate)])
        part.label_frames = own._replace(timeline=kept)
    return part
