"""A labelling page's folder and runs from few labels, as stored. See store_labelling.py."""

import json
import shutil
from pathlib import Path

import pytest

from actline import Dataset, read_timeline
from promises import store_labelling
from promises.store import printed
from promises.store_labelling import FROM_TAGS, GOING_ON, PRINTED, SHOWN
from promises.test_stored import assert_holds

STORED = Path(__file__).parent / "stored"
FOLDER = STORED / "labelling"
VERSIONED = ("run.json", "config.json", "timelines.json", "rounds.json", "extraction.json")


def read(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FOLDER, tmp_path / "copy"))


@pytest.mark.parametrize("command", read(FOLDER / PRINTED))
def test_a_command_prints_what_it_did(command):
    assert_holds(printed(command), read(PRINTED)[command])


def test_the_page_shows_its_labels_steps_and_rounds_as_they_were_left():
    assert_holds(store_labelling.shown("page"), read(SHOWN))


def test_a_dataset_reads_the_pages_tables_as_the_page_showed_them():
    """So `(unlabelled)` is no step and no pause, and a correction replaces another tool's file."""
    dataset = Dataset.open("page")
    for name, shown in read(SHOWN)["recordings"].items():
        steps = [[s.start, s.end, s.label] for s in dataset[name].timeline or ()]
        tags = [[tag.time, tag.label] for tag in dataset[name].tags]
        assert (steps, tags) == (shown["steps"], shown["tags"]), name


@pytest.mark.slow
def test_the_page_trains_another_round_after_those_stored(monkeypatch):
    monkeypatch.setattr(store_labelling.Rounds, "_follow_up", lambda self, last: None)
    with store_labelling.open_page("page") as ask:
        store_labelling.train_round(ask)
        *earlier, last = ask("state")["rounds"]
    assert_holds(earlier, read(SHOWN)["rounds"])
    assert (last["number"], last["continued"]) == (3, False)  # a step was renamed after round 2


def test_pseudo_labels_can_be_taken_for_annotations():
    made = sorted(Path("runs/tags/pseudo-labels").iterdir())
    shutil.copytree(made[0].parent, "tagged/annotations")
    dataset = Dataset.open("tagged")
    assert [path.stem for path in made] == [r.id for r in dataset.select_labelled()]
    for path in made:
        assert dataset[path.stem].timeline.labels == read_timeline(path).labels


@pytest.mark.slow
@pytest.mark.parametrize(("command", "folds"), [(FROM_TAGS, ["1", "2"]), (GOING_ON, ["1"])])
def test_a_run_is_known_again_and_keeps_its_scores(command, folds):
    """The model that `--init` names has seen all of fold 2, which is therefore left out."""
    before = read(Path(command.split()[-1], "results.json"))["folds"]
    after = printed(f"{command} --fold 2")["folds"]
    assert_holds(after, before)
    assert [*after] == folds
    assert Path(command.split()[-1], "report.html").is_file()


@pytest.mark.slow
def test_a_new_run_goes_on_from_one_that_went_on_and_holds_out_only_what_neither_saw():
    printed("train segment page --init runs/init --json -o runs/next")
    assert read("runs/next/run.json")["held_out"] == read("runs/init/run.json")["held_out"]


@pytest.mark.parametrize("name", VERSIONED)
def test_a_file_that_actline_alone_reads_states_its_version(name):
    """A run's other files go by the version of its `run.json`, and weights by `config.json`."""
    versions = [read(path)["format_version"] for path in STORED.rglob(name)]
    assert versions and all(isinstance(version, int) for version in versions)
