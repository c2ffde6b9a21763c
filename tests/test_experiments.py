"""The sweep files in experiments/ plan, and the examples of the guide to them run."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

import actline as library
from actline.runs.sweep import Spec
from actline.runs.train import Request
from experiments import golfdb_subsets, mistakes
from experiments.papers import try_out

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
GUIDE = (ROOT / "docs" / "research.md").read_text(encoding="utf-8")
SALADS = ROOT / "experiments" / "papers" / "segmentation-50salads-i3d.toml"


def each(sweeps):
    return pytest.mark.parametrize("sweep", sweeps, ids=lambda path: path.stem)


def examples(language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", GUIDE, re.DOTALL))


@each(sorted((ROOT / "experiments").glob("*.toml")))
def test_our_own_sweeps_expand_to_valid_settings(sweep):
    spec = Spec.read(sweep)
    rows = spec.expand(sweep, None)
    assert len(rows) >= max(len(spec.rows), 1)
    for row in rows:
        # These two name folders that the repository doesn't hold.
        own = {k: v for k, v in row.settings.items() if k not in ("observed_from", "segmenter")}
        assert Request(spec.task, row.data, own, where=row.name).job.kind == spec.task


@each(try_out.SWEEPS)
def test_a_papers_sweep_plans_as_many_runs_as_the_guide_says(actline, sweep, tmp_path):
    data = try_out.write_synthetic_data(sweep, tmp_path / "data")
    work = actline("sweep", sweep, "--data", data, "-o", tmp_path / "out", "--dry-run", "--json")
    [stated] = re.findall(rf"^\| `{sweep.name}` \|.*\| (\d+) \|$", GUIDE, re.MULTILINE)
    assert len(work.json["work"]) == int(stated)


@pytest.mark.parametrize(
    ("name", "n_recordings", "n_classes", "width"),
    [
        ("anticipation-50salads-i3d", 5, 19, 2048),
        ("anticipation-breakfast-fisher", 5, 48, 64),
        ("segmentation-assembly101-tsm", 8, 202, 2048),
    ],
)
def test_synthetic_data_has_the_real_width(name, n_recordings, n_classes, width, tmp_path):
    folder = try_out.write_synthetic_data(SALADS.with_stem(name), tmp_path)
    dataset = library.Dataset.open(folder)
    assert [recording.features.shape[1] for recording in dataset] == [width] * n_recordings
    assert len(dataset.classes) == n_classes


@each(try_out.SWEEPS)
def test_a_trial_changes_only_how_long_a_sweep_takes(sweep, tmp_path):
    path = try_out.write_shortened(sweep, tmp_path / sweep.name)
    whole, short = (Spec.read(p).expand(p, tmp_path) for p in (sweep, path))
    assert [row.settings for row in short] == [row.settings | {"epochs": 1} for row in whole]


@pytest.mark.parametrize(("name", "threshold"), [("breakfast", 50_000), ("50salads", 40_000)])
def test_the_tail_classes_are_those_under_the_papers_threshold(shared, name, threshold):
    frames = library.Dataset.open(shared / "data" / name).frame_counts()
    tail = sorted(label for label, count in frames.items() if count < threshold)
    sweeps = [try_out.read(path) for path in try_out.SWEEPS if name in path.stem]
    listed = [sweep["settings"]["tail"] for sweep in sweeps if "task" not in sweep]
    assert listed and all(classes == tail for classes in listed)


def test_each_fold_of_the_learning_curve_draws_its_own_training_clips(shared, tmp_path):
    source = shared / "data" / "golfdb"
    golfdb_subsets.main(source, tmp_path)
    with pytest.raises(SystemExit, match="has no splits"):
        golfdb_subsets.main(tmp_path / "nowhere", tmp_path)
    assert (tmp_path / "2" / "videos").is_dir()

    def listed(part, fold):
        folders = (tmp_path / "2", tmp_path / "6", tmp_path / "18", source)
        files = (folder / "splits" / f"{part}.split{fold}.bundle" for folder in folders)
        return [frozenset(file.read_text().split()) for file in files]

    for fold in range(1, 5):
        two, six, eighteen, whole = listed("train", fold)
        assert two < six < eighteen < whole and len(set(listed("test", fold))) == 1
    assert len({listed("train", fold)[0] for fold in range(1, 5)}) == 4


@pytest.fixture
def in_a_clone(tmp_path, monkeypatch):
    """With synthetic data under the names that the guide uses."""
    shutil.copytree(ROOT / "experiments", tmp_path / "experiments")
    data = try_out.write_synthetic_data(SALADS, tmp_path / "data" / "50salads-i3d")
    shutil.copytree(data, data.with_name("50salads-spatialcnn"))
    monkeypatch.chdir(tmp_path)


def test_the_guides_commands_run(actline, in_a_clone):
    quick = {"sweep": ["--dry-run"], "train": ["--epochs", 1]}
    signatures = []
    for line in examples("sh").splitlines():
        words = shlex.split(line)[1:]
        printed = actline(*words, *quick.get(words[0], ()), "--json").json
        signatures += [printed["signature"]] if words[0] in ("evaluate", "score") else []
    assert len(set(signatures)) == 2
    assert all(signature.replace("|", r"\|") in GUIDE for signature in signatures)


def test_the_guides_backbone_is_scored_on_every_fold(in_a_clone):
    names = {}
    exec(examples("python"), names)
    assert len(names["edits"]) == 5
    assert names["scores"]["signature"].replace("|", r"\|") in GUIDE


def test_the_citation_names_this_version():
    assert f"\nversion: {library.__version__}\n" in (ROOT / "CITATION.cff").read_text("utf-8")


def test_check_beats_the_precedence_rule_on_captaincook4d(shared):
    data = shared / "data" / "captaincook4d"
    scores = mistakes.score_cooking(data, [mistakes.split_fold(data, 1)], [0.5])
    (order, skipped), (baseline, _) = scores[0.5], scores["baselines"]
    assert order > baseline + 5 > 64 and skipped > 97
