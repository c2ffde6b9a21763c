"""The manual's examples run, and its links lead somewhere."""

import inspect
import re
import shlex
import shutil
from pathlib import Path

import pytest
import torch

import actline as library
from clips import write_steps, write_video_dataset
from helpers import TINY_TCN, kitchen, write_dataset

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert found
    return found


@pytest.fixture(scope="module")
def after_readme(actline, tmp_path_factory):
    """The folder that the README's commands leave, and each one's result."""
    folder = tmp_path_factory.mktemp("readme")
    lines = [line for line in blocks("README.md", "sh")[1].split("\n") if line[:8] == "actline "]
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        return folder, [actline(*shlex.split(line)[1:]) for line in lines]


def test_the_readmes_commands_run(after_readme):
    _, results = after_readme
    assert len(results) >= 5 and [r.err for r in results if r.status] == []


def test_the_demo_shows_both_models_above_their_baselines(actline, after_readme):
    folder, (demo, *_) = after_readme
    assert all(
        word in demo.out for word in ("Timeline of tea-40.mp4", "Forecast of", "MoC", "synthetic")
    )
    again = actline("demo", "-o", folder / "demo", "--json").json
    for task, figure in (("segment", "accuracy"), ("forecast", "moc_mean")):
        results = again["results"][task]
        assert results["mean"][figure] > results["baseline"]["mean"][figure] + 10
    actline("demo", "-o", folder).assert_refused("not an empty folder")


def test_the_python_examples_run(after_readme, tmp_path, monkeypatch):
    shutil.copytree(after_readme[0] / "demo" / "data", tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks("docs/python.md", "python")), {})
    assert library.read_timeline("tea-40.csv").duration > 60


def test_the_example_settings_are_accepted(actline, after_readme, tmp_path):
    data = after_readme[0] / "demo" / "data"
    sweep = blocks("docs/sweeps.md", "toml")[0]  # the demo has 2 fps, and one fold
    (tmp_path / "sweep.toml").write_text(sweep.replace("30", "2").replace("fold = 2", "fold = 1"))
    planned = actline(
        "sweep", tmp_path / "sweep.toml", "--data", data, "-o", tmp_path / "s", "--dry-run"
    )
    assert "6 to train" in planned.out
    (tmp_path / "config.toml").write_text(blocks("docs/commands.md", "toml")[0])
    flags = ["--config", tmp_path / "config.toml", "--epochs", 1, "-o", tmp_path / "run"]
    assert actline("train", "segment", data, *flags).status == 0
    assert library.load(tmp_path / "run").settings["loss_options"]["tau"] == 0.7


def test_the_commands_that_give_answers_run(actline, after_readme, tmp_path, monkeypatch):
    monkeypatch.chdir(after_readme[0])
    for line in blocks("docs/answers.md", "sh")[0].splitlines():
        assert (result := actline(*shlex.split(line)[1:])).status == 0, result.err
    (tmp_path / "p.toml").write_text(blocks("docs/answers.md", "toml")[0])
    assert (
        "“incise” was skipped"
        in actline("check", "tea-40.csv", "--against", tmp_path / "p.toml").out
    )


def test_the_example_dataset_options_are_accepted(tmp_path):
    made = {f"user{n}-{take}": pair for n in range(5) for take, pair in kitchen(2).items()}
    write_dataset(tmp_path, made, splits=False)
    (tmp_path / "actline.toml").write_text(blocks("docs/datasets.md", "toml")[0])
    train, test = library.Dataset.open(tmp_path).fold(1)
    assert train.fps == 50
    assert not {r.id[:5] for r in train} & {r.id[:5] for r in test}


def test_the_import_example_runs(actline, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_dataset(Path("data/50salads"))
    torch.save(library.MSTCN(6, 4, **TINY_TCN).state_dict(), "epoch-50.model")
    [line] = blocks("docs/commands.md", "sh")
    assert actline(*shlex.split(line)[1:]).status == 0
    assert library.load("model").settings["stride"] == 2


def test_the_report_examples_run(actline, after_readme, monkeypatch):
    monkeypatch.chdir(after_readme[0])
    for line in blocks("docs/report.md", "sh")[0].splitlines():
        result = actline(*shlex.split(line)[1:])
        assert result.status == 0, result.err
    assert Path("paper/differences.pdf").exists()
    assert "synthetic" in Path("demo/segment/report.html").read_text()
    assert all(
        "demo/data/videos/tea-" in Path(p).read_text() for p in ("comparison.html", "new.html")
    )


def test_the_video_guides_commands_run(actline, tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_video_dataset(Path("kitchen"), 3)
    write_steps(Path("new.mp4"), (2, 3, 2))
    small = {"train segment": tiny["segment"], "train forecast": ["--epochs", 1]}
    for line in "".join(blocks("docs/videos.md", "sh")[1:]).splitlines():
        words = shlex.split(line)[1:]
        result = actline(*words, *small.get(" ".join(words[:2]), ()))
        assert result.status == 0, result.err
    assert library.read_timeline("new.eaf").duration == 7


def test_the_live_guides_examples_run(actline, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_video_dataset(Path("kitchen"), 3)
    write_steps(Path("new.mp4"), (2, 3, 2))
    for line in "".join(blocks("docs/live.md", "sh")).splitlines():
        words = shlex.split(line)[1:]
        result = actline(*words, *(["--epochs", 1, "--fold", "none"] if "train" in words else ()))
        assert result.status == 0, result.err
    exec(blocks("docs/live.md", "python")[0], {})
    assert "Candidate" in capsys.readouterr().out and Path("live.segmenter.onnx").exists()


def test_the_format_examples_run(actline, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("steps.csv").write_text(blocks("docs/formats.md", "csv")[0])
    for line in blocks("docs/formats.md", "sh")[0].splitlines():
        assert actline(*shlex.split(line)[1:]).status == 0
    assert Path("steps.txt").read_text().count("add sugar") == 2
    Path("tea.json").write_text(blocks("docs/formats.md", "json")[0])
    assert library.read_timeline("tea.json").duration == 12


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


def test_every_public_name_is_in_the_manual():
    described = set(re.findall(r"`(?:actline\.)?(\w+)[`(]", (ROOT / "docs/python.md").read_text()))
    assert set(library.__all__) - described == set()


@pytest.mark.parametrize("module", [library, library.metrics], ids=lambda module: module.__name__)
def test_every_public_name_has_a_docstring_that_names_its_arguments(module):
    missing = []
    for name in set(module.__all__) - {"metrics"}:
        thing = getattr(module, name)
        if inspect.isclass(thing) and issubclass(thing, Exception):
            assert thing.__doc__
            continue
        described = re.findall(r"^ +\**(\w+): ", thing.__doc__ or "", re.MULTILINE)
        missing += [
            f"{name}: {p}" for p in inspect.signature(thing).parameters if p not in described
        ]
    assert not missing
