"""Past a limit the refusal is quick and clear: each case runs under caps on memory and time."""

import gzip
import io
import json
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pytest

from actline import Dataset, InputError, Recording, limits, read_timeline
from helpers import write_lines

# Reads cases from stdin, and prints how each ended. One process serves all, to save starting each.
CAPPED = """
import contextlib, io, json, resource, sys
from actline import Dataset, InputError, Recording, Segment, Timeline, write_timeline
from actline.cli.main import main

resource.setrlimit(resource.RLIMIT_AS, (700 << 20, 700 << 20))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
LONG = Timeline([Segment(0, 1e12, "a")])
for case in json.load(sys.stdin):
    said = io.StringIO()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(said):
        try:
            status = main(case.split()[1:]) if case.startswith("actline") else exec(case) or 0
        except Exception as error:
            status = 2 if isinstance(error, InputError) else repr(error)
            said.write(str(error))
    print(json.dumps([status, said.getvalue()]), flush=True)
"""
REFUSED = {
    "actline convert late.csv out.txt --fps 30": "late.csv, line 2: 'a' ends at 1e+12 s",
    "actline convert late.csv out.eaf": "100,000,000 s",
    "actline inspect late.csv": "100,000,000 s",
    "actline score late.csv short.csv --fps 30": "late.csv, line 2",
    "actline score short.csv late.csv --fps 30": "late.csv, line 2",
    "Dataset.open('late', fps=30)": "a.csv, line 2",
    "actline convert stated.json out.txt --fps 30": "the recording ends at 1e+12 s",
    "actline convert year.csv out.txt --fps 30": "100,000,000 frames",
    "actline convert year.csv out.txt --fps 3": "536,870,912 bytes",
    "actline score year.csv year.csv --fps 30": "100,000,000 frames",
    "actline score years.csv years.csv --fps 3": "500,000,000 frames in all",
    "Dataset.open('years', fps=3)": "500,000,000 frames in all",
    "LONG.to_frames(30)": "100,000,000 frames",
    "LONG.to_indices(30, ['a'])": "100,000,000 frames",
    "Recording('a', labels=LONG, fps=30)": "100,000,000 frames",
    "write_timeline(LONG, 'out.csv')": "100,000,000 seconds",
    "Timeline.from_frames('ab', 1e12)": "1,000,000",
    "actline convert short.csv out.txt --fps 1e12": "--fps must be",
    "actline convert frames.txt out.csv --fps 1e-320": "--fps must be",
    "actline score short.csv short.csv --fps 1e12": "1,000,000",
    "actline inspect late --fps 1e12": "1,000,000",
    "actline convert breakfast.txt out.txt": "line 1: 'SIL' ends after more than 100,000,000",
    "actline convert spans.csv out.txt": "up to 100,000,000",
    "actline score frames.txt forecasts.csv": "up to 100,000,000",
    "Recording('a', 'promise.npy')": "cut short",
    "Recording('a', 'promise.npz')": "2,048 MiB unpacked",
    "Recording('a', 'smaller-promise.npz')": "cut short",
    "Recording('a', 'long.npy')": "100,000,000 frames",
    "Dataset.open('wide').check_features()": "100,000 features in a frame",
    "Recording('a', 'huge.csv')": "2,048 MiB",
    "actline inspect huge.csv": "512 MiB",
    "actline inspect packed.boris.gz": "256 MiB unpacked",
    "actline inspect packed.xlsx": "256 MiB unpacked",
    "actline inspect far.xlsx": "10,000,000 cells",
    "actline inspect merged.xlsx": "10,000,000 cells",
    "actline inspect deep.json": "100 levels",
    "actline inspect deeper.json": "100 levels",
    "actline inspect deep.eaf": "100 levels",
    "Dataset.open('deep')": "100 levels",
    "actline inspect rows.csv": "5,000,000 rows",
    "actline inspect label.csv": "line 2: the label has more than 10,000 characters",
    "actline inspect label.srt": "line 2: a label has more than 10,000 characters",
    "actline convert nested.csv out.csv --overlaps combine": "1,000 segments at one moment",
    "Dataset.open('classes')": "10,000 classes",
    "actline score classes classes": "10,000 classes",
    "Dataset.open('classes', groups='a{99999999999999999999}')": "not a regular expression",
}
ALLOWED = [
    "LONG.until(1e11).label_at(1e10), LONG._repr_html_()",
    "actline inspect late",
    "actline convert year.csv out.srt",
    "actline convert styled.xlsx out.csv",
]


def sparse(path, head, size):
    with path.open("wb") as file:
        file.write(head)
        file.truncate(len(head) + size)


def npy_header(*shape):
    header, fields = io.BytesIO(), {"descr": "|u1", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, fields)
    return header.getvalue()


def workbook(path, change):
    book = openpyxl.Workbook()
    for row in (["start", "end", "label"], [0, 1, "a"]):
        book.active.append(row)
    change(book.active)
    book.save(path)


def write_cases(folder):
    header = "start,end,label"
    years = [f"video,{header}", *(f"v{n},0,3e7,a" for n in range(10))]
    texts = {
        "late.csv": [header, "0,1e12,a"],
        "late/annotations/a.csv": [header, "0,1e12,a"],
        "short.csv": [header, "0,10,a"],
        "year.csv": [header, "0,3e7,a long label"],
        "years.csv": years,
        "years/annotations/all.csv": years,
        "stated.json": ['{"duration": 1e12, "segments": [{"start": 0, "end": 1, "label": "a"}]}'],
        "frames.txt": ["a"] * 10,
        "breakfast.txt": [f"1-{10**12} SIL"],
        "spans.csv": ["start_frame,end_frame,label", "0,1e12,a"],
        "forecasts.csv": [
            "recording,observe,predict,start_frame,end_frame,label",
            "frames,0.2,0.5,2,1e12,a",
        ],
        "deep.json": ["[" * 200 + "]" * 200],
        "deeper.json": ["[" * 100_000],
        "deep.eaf": ["<ANNOTATION_DOCUMENT>", "<a>" * 200, "</a>" * 200, "</ANNOTATION_DOCUMENT>"],
        "deep/actline.toml": ["tail = " + "[" * 5000],
        "rows.csv": [header, "0,1,a\n" * limits.MAX_ROWS],
        "label.csv": [header, "0,1," + "a" * 10_001],
        "label.srt": ["1", "00:00:01,000 --> 00:00:02,000", "a" * 10_001],
        "nested.csv": [header, *(f"{n},{9000 - n},a" for n in range(1100))],
        "classes/groundTruth/a.txt": ["a", "a", "a", *(f"c{n}" for n in range(10_000))],
        "wide/groundTruth/a.txt": ["a"] * 3,
    }
    for name, lines in texts.items():
        write_lines(folder / name, lines)
    (folder / "promise.npy").write_bytes(npy_header(10**10, 2048))
    for name, n_frames in (("promise.npz", 10**10), ("smaller-promise.npz", 10**6)):
        with zipfile.ZipFile(folder / name, "w") as archive:
            archive.writestr("features.npy", npy_header(n_frames, 2048))
    sparse(folder / "long.npy", npy_header(limits.MAX_FRAMES + 1), limits.MAX_FRAMES + 1)
    sparse(folder / "huge.csv", b"1,2\n", limits.MAX_FILE_BYTES)
    (folder / "wide/features").mkdir()
    np.save(folder / "wide/features/a.npy", np.zeros((3, limits.MAX_WIDTH + 1), np.uint8))
    (folder / "packed.boris.gz").write_bytes(gzip.compress(b" " * limits.MEBIBYTE) * 1000)
    with zipfile.ZipFile(folder / "packed.xlsx", "w") as archive:
        archive.writestr("xl/sharedStrings.xml", "")
        archive.infolist()[0].file_size = 10**9
    workbook(folder / "far.xlsx", lambda sheet: sheet.cell(1_000_000, 16_000, "x"))
    workbook(folder / "merged.xlsx", lambda sheet: sheet.merged_cells.add("D1:XFD1000000"))
    workbook(
        folder / "styled.xlsx",
        lambda sheet: setattr(sheet.cell(1_000_000, 16_000), "number_format", "0.0"),
    )


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("only Linux enforces the cap on memory")
    write_cases(folder := tmp_path_factory.mktemp("limits"))
    cases = [*REFUSED, *ALLOWED]
    done = subprocess.run(
        [sys.executable, "-c", CAPPED],
        input=json.dumps(cases),
        cwd=folder,
        env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    ends = dict(zip(cases, map(json.loads, done.stdout.splitlines()), strict=False))
    assert done.returncode == 0, (cases[len(ends) :][:1], done.stderr)
    return ends


@pytest.mark.slow
@pytest.mark.parametrize("case", REFUSED)
def test_past_a_limit(outcomes, case):
    status, said = outcomes[case]
    assert status == 2 and REFUSED[case] in said


@pytest.mark.parametrize("case", ALLOWED)
def test_what_needs_no_frames_or_cells_makes_none(outcomes, case):
    assert outcomes[case][0] == 0, outcomes[case]


def test_a_reader_stops_at_the_most_segments(tmp_path, monkeypatch):
    monkeypatch.setattr("actline.formats.annotation.MAX_SEGMENTS", 3)
    assert len(read_timeline(write_lines(tmp_path / "a.txt", "aaabc"), fps=1)) == 3
    with pytest.raises(InputError, match=r"a.txt has more than .* segments"):
        read_timeline(write_lines(tmp_path / "a.txt", "aaabcd"), fps=1)


@pytest.mark.parametrize("text", ['{"tracks": {}}', "<annotations/>"])
def test_json_and_xml_have_a_lower_limit_than_text(tmp_path, monkeypatch, text):
    monkeypatch.setattr("actline.formats.source.MAX_DOCUMENT_BYTES", limits.MEBIBYTE)
    with pytest.raises(InputError, match="more than 1 MiB of"):
        read_timeline(write_lines(tmp_path / "a", [text, " " * limits.MEBIBYTE]))


@pytest.mark.parametrize("name", ["../../b", "/tmp/b", r"..\b", r"C:\clips\b", "x/../../b"])
def test_an_id_never_leads_outside_a_folder(tmp_path, name):
    with pytest.raises(InputError, match="is a path"):
        Recording(name, labels=["cut"])
    rows = ["recording,start,end,label", "a,0,2,cut", f"{name},0,2,cut"]
    write_lines(tmp_path / "annotations/all.csv", rows)
    write_lines(tmp_path / "tags.csv", ["recording,time,label", f"{name},1,cut"])
    write_lines(tmp_path / "splits/train.split1.bundle", ["a"])
    write_lines(tmp_path / "splits/test.split1.bundle", [name])
    _, test = Dataset.open(tmp_path, fps=1).fold(1)
    assert [(recording.id, len(recording.tags)) for recording in test] == [("b", 1)]


ROW_OF_LIMIT = {
    "MAX_FILE_BYTES": "a text file of features",
    "MAX_TEXT_BYTES": "a text file of annotations",
    "MAX_DOCUMENT_BYTES": "a JSON or XML annotation file",
    "MAX_DEPTH": "nesting",
    "MAX_ROWS": "a table of annotations",
    "MAX_CELLS": "a workbook",
    "MAX_SEGMENTS": "a track",
    "MAX_AT_ONCE": "segments that overlap",
    "MAX_LABEL_LENGTH": "a label",
    "MAX_TASK_STEPS": "a task of a procedure",
    "MAX_CLASSES": "a dataset",
    "MAX_FRAMES": "a recording",
    "MAX_TOTAL_FRAMES": "a dataset",
    "MAX_SECONDS": "a recording",
    "MAX_FPS": "a rate",
    "MAX_WIDTH": "a frame's features",
    "MAX_WEIGHTS": "a network",
    "MAX_RUNS": "a [sweep]",
    "MAX_LINE_LENGTH": "a line of features",
    "MAX_VIDEO_DAYS": "a video file",
    "MAX_PIXELS": "a picture",
    "MAX_SAMPLE_FPS": "the rate at which videos",
    "MAX_EXTRACTOR_SIDE": "the side of the picture",
    "MAX_PAUSE_S": "a pause",
}


def test_the_manual_states_each_limit_in_its_own_row():
    page = (Path(__file__).parents[1] / "docs/limits.md").read_text(encoding="utf-8")
    for name, value in vars(limits).items():
        if name.startswith("MAX_"):
            stated = f"{value >> 20:,} MiB" if name.endswith("BYTES") else f"{value:,}"
            [row] = [
                line for line in page.split("\n") if line.startswith(f"| {ROW_OF_LIMIT[name]}")
            ]
            assert re.search(rf"(?<![\d,.]){stated}(?!,?\d)", row), name
