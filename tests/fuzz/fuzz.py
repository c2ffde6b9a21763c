"""Damages valid files, and reads them. Any outcome but a result or an InputError is a find.

A case depends only on the seed and its number. Keep each find as a test in test_finds.py.
"""

import argparse
import contextlib
import io
import itertools
import json
import logging
import pickle
import random
import re
import resource
import signal
import sys
import tempfile
import traceback
import warnings
import zipfile
from collections import Counter
from pathlib import Path

import h5py
import numpy as np
import openpyxl
import seeds
import sleap_io

from actline import Dataset, InputError, Recording
from actline.data.feature_pipe import feature_rows
from actline.data.options import DataOptions
from actline.data.stream_spec import StreamSpec
from actline.formats.annotation_file import Reading
from actline.formats.catalogue import WRITABLE
from actline.formats.reading import read_file
from actline.inspection.describe import describe
from actline.metrics import Protocol
from actline.runs.score import score_files

MEMORY_BYTES, CPU_S = 2 << 30, 2
MOST_FRAMES = 100_000  # to lay out; more are within the limits, and merely slow

NUMBERS = ["0", "-1", "1", "2", "-0.0", "0.5", "1e-320", "1e7", "1e12", "1e308", "1e999"]
NUMBERS += ["NaN", "Infinity", "1,250", "1:00", "\u00b2", "\u0663"]
NUMBERS += ["9" * 30, "9" * 400, "9" * 5000, "9" * 400 + ":00", "1:00:00:99"]
VALUES = [None, True, 0, -1, 7, 1e308, 10**400, float("nan"), "", " ", "a", "..", "\ud800", "a\rb"]
VALUES += [[], [[]], [None], [7], ["a", 1], {}, {"a": None}]
MARKS = [
    *"\n\r\t ,;|\"'#\\/<>{}[]()=-+.:*\0\x0c\x85\xa0\u2028\ufeff\u00e9",
    "-->",
    "\\ud800",
    "../",
]
PARTS = {".xlsx": "sheet1.xml", ".npz": ".npy", ".opf": "db", ".zip": ".xml"}  # of archives
HDF5 = (".h5", ".slp")
TOKEN = re.compile(rb"\d+(?:\.\d+)?|[A-Za-z_]+")


class TooSlow(BaseException):
    """No reader's `except Exception` may swallow it."""


def mutated(raw, rng):
    for _ in range(rng.choice([1, 1, 1, 2, 2, 3, 6])):
        raw = rng.choice([bytes_changed, token_changed, line_changed, value_changed])(raw, rng)
    return raw


def bytes_changed(raw, rng):
    start = rng.randint(0, len(raw))
    end = start + rng.choice([0, 0, 1, 1, 4, 30, len(raw)])
    mark = rng.choice(MARKS).encode()
    repeated = rng.choice([mark, raw[start:end][:4]]) * rng.choice([2, 200, 50_000])
    return raw[:start] + rng.choice([b"", mark, mark, rng.randbytes(1), repeated]) + raw[end:]


def token_changed(raw, rng):
    if not (tokens := list(TOKEN.finditer(raw))):
        return raw
    token, number = rng.choice(tokens), rng.choice(NUMBERS).encode()
    new = rng.choice([b"", rng.choice(tokens)[0], number, number])
    if rng.random() < 0.2:
        return raw.replace(token[0], new, 20)
    return raw[: token.start()] + new + raw[token.end() :]


def line_changed(raw, rng):
    lines = raw.split(b"\n")
    at, other = rng.randrange(len(lines)), rng.choice(lines)
    lines[at : at + rng.choice([0, 1, 1, 3])] = [other[:2000]] * rng.choice([0, 1, 1, 2, 300])
    return b"\n".join(lines)


def value_changed(raw, rng):
    """Valid JSON of another shape, which changed bytes seldom are."""
    try:
        holder = [json.loads(raw)]
        part, key = holder, 0
        while isinstance(part[key], dict | list) and part[key] and rng.random() < 0.9:
            part = part[key]
            key = rng.choice(list(part) if isinstance(part, dict) else range(len(part)))
        if part is not holder and rng.random() < 0.2:
            del part[key]
        else:
            part[key] = rng.choice(VALUES)
        return json.dumps(holder[0]).encode()
    except (ValueError, RecursionError):
        return token_changed(raw, rng)


def part_mutated(raw, name, rng):
    """Inside a zip file, whose checksums would stop any other change."""
    changed = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(raw)) as old, zipfile.ZipFile(changed, "w") as new:
        for part in old.namelist():
            content = old.read(part)
            new.writestr(part, mutated(content, rng) if part.endswith(name) else content)
    return changed.getvalue()


def inspected(path, options):
    json.dumps(describe(path, options, None), allow_nan=False, ensure_ascii=False).encode()


def read_annotations(path, rng):
    fps = rng.choice([None, 2, 29.97, 29.97])
    with contextlib.suppress(InputError):
        inspected(path.parents[1] if rng.random() < 0.3 else path, {"fps": fps})
    file = read_file(path, fps)
    entry = file.entry(rng.choice(file.entries).id if rng.random() < 0.8 else None)
    reading = Reading(
        track=tuple(entry.tracks)[: rng.choice([0, 1, 9])],
        overlaps=rng.choice([None, "later", "earlier", "combine"]),
        points=rng.choice([None, "starts"]),
    )
    annotation = file.annotation(entry, reading)
    name = rng.choice([*WRITABLE])
    if name != "frames" or annotation.timeline.duration * (fps or 1) < MOST_FRAMES:
        WRITABLE[name].write(annotation, path, fps).encode()


def read_features(path, rng):
    if path.suffix not in (".npy", ".npz", *HDF5):
        with contextlib.suppress(InputError), path.open("rb") as pipe:
            spec = StreamSpec(width=rng.randint(1, 3), columns=rng.choice([None, ("x",)]))
            list(itertools.islice(feature_rows(pipe, "stdin", spec, 10), 1000))
    poses = rng.choice([None, None, None, "1x1x2"])
    recording = Recording("a", path, fps=rng.choice([None, 2, 10]), poses=poses)
    recording.feature_source.check()
    if recording.n_frames < MOST_FRAMES:
        assert np.isfinite(recording.inputs).all()


def read_streams(path, rng):
    root = next(folder for folder in path.parents if folder.name == "streams")
    with contextlib.suppress(InputError):
        inspected(root, {})
    Dataset.open(root, fps=rng.choice([None, 4])).check_features()


def read_dataset(path, rng):
    root = path.parents[path.parent.name in ("splits", "groundTruth")]
    if path.name == "forecasts.csv":
        score_files(root, path, DataOptions(), Protocol())
        return
    with contextlib.suppress(InputError):
        inspected(root, {})
    dataset = Dataset.open(root)
    dataset.compute_fingerprint(of_features=False)
    dataset.fold(1)[0].frame_counts()


def binary_seeds():
    book, xlsx, npy, npz = openpyxl.Workbook(), io.BytesIO(), io.BytesIO(), io.BytesIO()
    for row in (
        ["video", "start", "end", "label"],
        ["a", 0, 1 / 24, "cut"],
        [None, 60, 99.5, "mix"],
    ):
        book.active.append(row)
    book.active["C2"].number_format = "h:mm"
    book.active.merge_cells("A2:A3")
    book.save(xlsx)
    np.save(npy, np.ones((3, 2), np.float32))
    np.savez(npz, features=np.ones((3, 2), np.float32))
    return xlsx.getvalue(), npy.getvalue(), npz.getvalue()


def archive_of(name, text):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr(name, text)
    return packed.getvalue()


def pose_seeds():
    """DeepLabCut's HDF5, and SLEAP's analysis file and project."""
    deeplabcut, analysis, points = io.BytesIO(), io.BytesIO(), np.arange(12.0).reshape(3, 2, 2)
    table = np.zeros(3, [("index", "i8"), ("values_block_0", "f8", 4)])
    table["index"], table["values_block_0"] = range(3), points.reshape(3, 4)
    with h5py.File(deeplabcut, "w") as file:
        file["df/table"], file["df"].attrs["pandas_type"] = table, "frame_table"
        names = pickle.dumps([("s", part, axis) for part in "ab" for axis in "xy"], 0)
        file["df/table"].attrs["values_block_0_kind"] = np.bytes_(names)
    with h5py.File(analysis, "w") as file:
        file["tracks"], file["node_names"] = points.T[None], np.array(["a", "b"], "S")
    skeleton, video = sleap_io.Skeleton(["a", "b"]), sleap_io.Video("a.mp4", open_backend=False)
    frames = [
        sleap_io.LabeledFrame(video, n, [sleap_io.Instance.from_numpy(own, skeleton)])
        for n, own in enumerate(points)
    ]
    with tempfile.TemporaryDirectory() as folder:
        sleap_io.Labels(frames).save(f"{folder}/a.slp")
        project = Path(folder, "a.slp").read_bytes()
    return {"a.h5": deeplabcut.getvalue(), "b.h5": analysis.getvalue(), "a.slp": project}


def byte_replaced(raw, rng):
    """In HDF5, whose parts lie at fixed places. Its many zeros are padding."""
    changed, filled = bytearray(raw), [n for n, byte in enumerate(raw) if byte]
    for _ in range(rng.choice([1, 1, 3])):
        changed[rng.choice(filled)] = rng.choice([0, 1, 255, rng.randrange(256)])
    return bytes(changed)


def targets(folder, samples):
    """The path, content and reader of each file. Each annotation file has a dataset of its own."""
    xlsx, npy, npz = binary_seeds()
    annotations = seeds.ANNOTATIONS | {"a.xlsx": xlsx, "a.opf": archive_of("db", seeds.DATAVYU)}
    annotations["a.zip"] = archive_of("annotations.xml", seeds.ANNOTATIONS["cvat.xml"])
    annotations |= {p.name: p.read_bytes() for p in samples if p.stat().st_size < 10_000}
    features = seeds.FEATURES | {"a.npy": npy, "a.npz": npz} | pose_seeds()
    found = [
        *((f"{n}/annotations/{n}", raw, read_annotations) for n, raw in annotations.items()),
        ("salads.txt/timestamps/timestamps-salads.txt", seeds.TICKS, read_ticks),
        *((f"features/{n}", raw, read_features) for n, raw in features.items()),
        *((f"dataset/{n}", raw, read_dataset) for n, raw in seeds.DATASET.items()),
        *((f"streams/{n}", raw, read_streams) for n, raw in seeds.STREAMS.items()),
    ]
    for name, content, read in found:
        path, raw = folder / name, content if isinstance(content, bytes) else content.encode()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(raw)
        yield path, raw, read


def read_ticks(path, rng):
    read_annotations(path.parents[1] / "annotations/salads.txt", rng)


def outcome_of(read, path, rng):
    signal.setitimer(signal.ITIMER_VIRTUAL, CPU_S)
    try:
        read(path, rng)
    except InputError:
        return "refused"
    except (Exception, TooSlow) as error:
        frames = traceback.extract_tb(error.__traceback__)
        last = [frames[-1], *(frame for frame in frames if "/actline/" in frame.filename)][-1]
        return f"{type(error).__name__} at {Path(last.filename).name}:{last.lineno}"
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return "read"


def too_slow(*_):
    raise TooSlow


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--cases", type=int, default=20_000)
    parser.add_argument("--out", type=Path, default=Path(tempfile.gettempdir(), "actline-finds"))
    parser.add_argument("samples", type=Path, nargs="*", help="more annotation files to damage")
    given = parser.parse_args()
    logging.getLogger("actline").disabled = True
    warnings.simplefilter("error")  # a user would see them
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    signal.signal(signal.SIGVTALRM, too_slow)

    counts = Counter()
    with tempfile.TemporaryDirectory() as folder:
        files = list(targets(Path(folder), given.samples))
        for path, _, read in files[: 0 if given.samples else None]:
            outcomes = (outcome_of(read, path, random.Random(n)) for n in range(20))
            assert "read" in outcomes, f"{path.name} is refused before it is damaged"
        for number in range(given.cases):
            rng = random.Random(f"{given.seed}:{number}")
            path, raw, read = rng.choice(files)
            if inner := PARTS.get(path.suffix):
                damaged = part_mutated(raw, inner, rng)
            else:
                damaged = (byte_replaced if path.suffix in HDF5 else mutated)(raw, rng)
            path.write_bytes(damaged)
            counts[outcome := outcome_of(read, path, rng)] += 1
            path.write_bytes(raw)
            if outcome not in ("read", "refused") and counts[outcome] == 1:
                given.out.mkdir(parents=True, exist_ok=True)
                (kept := given.out / f"{given.seed}-{number}-{path.name}").write_bytes(damaged)
                print(f"{outcome}: {kept}", flush=True)
    print(", ".join(f"{count:,} {outcome}" for outcome, count in counts.most_common()))
    return bool(counts.keys() - {"read", "refused"})


if __name__ == "__main__":
    sys.exit(main())
