"""Real files from each tool read as `expected.json` says."""

import itertools
import json

import pytest

from actline import InputError, read_timeline


def summary(track):
    spans = [[s["start"], s["end"], s["label"]] for s in track["segments"]]
    return {
        "n_segments": len(spans),
        "n_tags": len(track["tags"]),
        "first": pytest.approx(spans[0], abs=1e-3),
        "last": pytest.approx(spans[-1], abs=1e-3),
        "total_s": pytest.approx(sum(end - start for start, end, _ in spans), abs=1e-3),
        "overlaps": any(b[0] < a[1] - 1e-9 for a, b in itertools.pairwise(spans)),
    }


@pytest.fixture(scope="module")
def samples(shared):
    expected = json.loads((shared / "formats/expected.json").read_text(encoding="utf-8"))
    assert len(expected) >= 31
    return {shared / "formats" / name: entry for name, entry in expected.items()}


def flags_for(entry):
    return [x for k in ("fps", "recording") if entry.get(k) for x in (f"--{k}", entry[k])]


@pytest.mark.slow
def test_every_sample_reads_as_expected(actline, samples):
    for path, entry in samples.items():
        found = actline("inspect", path, "--json", *flags_for(entry)).json
        assert found["format"] == entry["format"], path
        assert {name: summary(t) for name, t in found["tracks"].items()} == entry["tracks"], path


@pytest.mark.slow
def test_formats_are_told_by_content_not_by_name(actline, samples, tmp_path):
    for path, entry in samples.items():
        if entry["format"] != "50salads":  # its name leads to its timestamps
            (tmp_path / "a.txt").write_bytes(path.read_bytes())
            found = actline("inspect", tmp_path / "a.txt", "--json", *flags_for(entry)).json
            assert found["format"] == entry["format"], path


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".csv", ".json", ".eaf", ".boris", ".srt", ".vtt"])
def test_every_sample_converts_and_reads_back(actline, samples, tmp_path, suffix):
    for path, entry in samples.items():
        choice = {"track": next(iter(entry["tracks"])), "overlaps": "later"}
        flags = [*flags_for(entry), *(x for k, v in choice.items() for x in (f"--{k}", v))]
        assert actline("convert", path, tmp_path / f"a{suffix}", *flags).status == 0
        meant = read_timeline(path, fps=entry["fps"], recording=entry.get("recording"), **choice)
        found = read_timeline(tmp_path / f"a{suffix}")
        assert [[s.start, s.end, s.label] for s in found] == [
            pytest.approx([s.start, s.end, s.label], abs=6e-4) for s in meant
        ]


@pytest.mark.slow
def test_a_file_cut_short_or_with_a_line_lost_never_crashes(actline, samples, tmp_path):
    for path, entry in samples.items():
        raw = path.read_bytes()[:30_000]
        lines = raw.split(b"\n")
        for damaged in (
            raw[: len(raw) // 2],
            raw[:40],
            b"\n".join(lines[1:]),
            b"\n".join(lines[::2]),
        ):
            (tmp_path / path.name).write_bytes(damaged)
            assert actline("inspect", tmp_path / path.name, *flags_for(entry)).status in (0, 2)


def test_a_converted_file_keeps_its_video_and_track(actline, shared, tmp_path):
    source = shared / "formats/elan/gestures-2.3.eaf"
    assert actline("convert", source, tmp_path / "a.boris", "--track", "K-RGph").status == 0
    found = actline("inspect", tmp_path / "a.boris", "--json").json
    assert (found["media"], [*found["tracks"]]) == (["elan-example1.mpg"], ["K-RGph"])


def test_a_project_and_its_export_agree(shared):
    chosen = {"recording": "observation #2", "track": "subject1"}
    project = read_timeline(shared / "formats/boris/many-observations.boris", **chosen)
    assert project == read_timeline(shared / "formats/boris-aggregated/v7.tsv", **chosen)


def test_a_state_left_open_spoils_only_its_own_observation(actline, shared):
    path = shared / "formats/boris/many-observations.boris"
    actline("inspect", path, "--recording", "live not paired").assert_refused("never stops")
    found = actline("inspect", path, "--json").json
    assert len(found["recordings"]) == 12 and found["tracks"] is None
    assert ["live not paired" in p["message"] for p in found["problems"]] == [True]


def test_dragged_edges_are_mended(shared, caplog):
    assert len(read_timeline(shared / "formats/audacity/standard.txt")) == 61
    assert "mended 3 slivers" in caplog.text


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("deeplabcut/multi-animal.csv", "features, not annotations"),
        ("deeplabcut/single-animal-missing.csv", "features, not annotations"),
        ("50salads/timestamps-01-1.txt", "no format"),
        ("breakfast/P03_cam01_P03_cereals.txt", "`fps`.*it is 15"),
        ("label-studio/timeline.json", "`fps`.*frameRate"),
        ("elan/reference-tiers-3.0.eaf", "`track`.*'marker'"),
        ("epic-kitchens/epic-100.csv", "`recording`: 'P01_11', 'P01_12'"),
        ("boris/overlapping-states.boris", "'aa' starts at 28.205 s.*'mm'.*`overlaps='later'`"),
    ],
)
def test_what_cannot_be_read_unasked_says_why(shared, name, message):
    with pytest.raises(InputError, match=message):
        read_timeline(shared / "formats" / name)
