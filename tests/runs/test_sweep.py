import csv
import errno
import json
import os
import statistics

import filelock
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.optim.optimizer import register_optimizer_step_post_hook

from actline import files
from actline.errors import log
from actline.run_folder import RunFolder
from actline.segment.inference import Inference
from actline.segment.segmenter import PreparedSegmenter
from helpers import weights_digest, write_dataset, write_lines

COMMON = """
data = "data"
[settings]
model = "mstcn"
epochs = 2
model_options = { n_stages = 2, n_layers = 3, width = 8 }
"""


@pytest.fixture
def folder(tmp_path):
    write_dataset(tmp_path / "data")
    return tmp_path


@pytest.fixture
def fits(monkeypatch):
    """The loss of each model that gets trained."""
    trained, fit = [], PreparedSegmenter.fit

    def counting(prepared, trainer):
        trained.append(prepared.settings.loss)
        return fit(prepared, trainer)

    monkeypatch.setattr(PreparedSegmenter, "fit", counting)
    return trained


def command_for(folder, *parts):
    return ["sweep", write_lines(folder / "table.toml", parts), "-o", folder / "out"]


@pytest.mark.slow
def test_a_grid_shares_models_resumes_and_ends_in_a_table(actline, tiny, folder, fits):
    grid = '[grid]\nloss = ["ce", "focal"]\ndecoder = ["argmax", "ncm"]'
    command = command_for(folder, "seeds = [0, 1]\ndevelopment_fold = 2", COMMON, grid)
    assert "8 to train" in actline(*command, "--dry-run").out
    assert not (folder / "out").exists()

    table = actline(*command, "--json").json
    assert sorted(fits) == ["ce"] * 4 + ["focal"] * 4
    again = actline(*command)
    assert len(fits) == 8 and "Per class, without fold 2" in again.out
    assert "0 to train, 0 to score, 8 done" in actline(*command, "--dry-run").out

    rows = {row["name"]: row for row in table["rows"]}
    assert len(rows) == 5 and rows["baseline: commonest class"]["runs"] == 4
    alone = []
    for seed in (0, 1):
        flags = ["--loss", "focal", "--decoder", "ncm", "--fold", "all", "--seed", seed, "--json"]
        run = ["train", "segment", folder / "data", *tiny["segment"], "-o", folder / f"run{seed}"]
        alone += [fold["edit"] for fold in actline(*run, *flags).json["folds"].values()]
    row = rows["loss=focal, decoder=ncm"]
    assert row["mean"]["edit"] == pytest.approx(statistics.mean(alone))
    assert (row["runs"], row["spread"]["edit"]) == (4, pytest.approx(statistics.stdev(alone)))
    assert row["mean"] != rows["loss=focal, decoder=argmax"]["mean"]
    assert "width 8, epochs 2" in (folder / "out" / "table.md").read_text()


def test_a_new_row_is_scored_from_the_model_that_is_there(actline, folder, fits):
    first = '[[rows]]\nname = "=<b>plain</b> | CE"'
    assert actline(*command_for(folder, "folds = [1]", COMMON, first)).status == 0
    second = '[[rows]]\ndecoder = "tau-norm"\ndecoder_options.tau = 0.5'
    command = command_for(folder, "folds = [1]", COMMON, first, second)
    assert "1 to score" in actline(*command, "--dry-run").out
    assert [row["runs"] for row in actline(*command, "--json").json["rows"]] == [1, 1, 1]
    assert fits == ["ce"]
    assert r"| =\<b\>plain\</b\> \| CE |" in (folder / "out" / "table.md").read_text()
    lines = list(csv.reader((folder / "out" / "table.csv").read_text().splitlines()))
    assert [line[0] for line in lines[1:3]] == ["'=<b>plain</b> | CE", "decoder=tau-norm, tau=0.5"]


def test_new_decoders_share_one_pass_of_the_network(actline, folder, monkeypatch):
    assert actline(*command_for(folder, "folds = [1]", COMMON)).status == 0
    reads, read = [], Inference.run
    monkeypatch.setattr("actline.segment.departures._MOST_OF_A_KIND", 0)  # edits are read too
    monkeypatch.setattr(Inference, "run", lambda *given: reads.append(1) or read(*given))
    grid = '[grid]\ndecoder = ["tau-norm", "ncm", "sncm", "viterbi"]'
    rows = actline(*command_for(folder, "folds = [1]", COMMON, grid), "--json").json["rows"]
    assert len(reads) == 2  # the test recordings

    [run] = (folder / "out" / "runs").iterdir()
    for row in rows[:-1]:
        alone = actline(
            "evaluate", run, folder / "data", "--decoder", row["settings"]["decoder"], "--json"
        )
        assert row["mean"]["accuracy"] == alone.json["accuracy"]


def test_a_failed_run_does_not_stop_the_rest(actline, folder):
    result = actline(*command_for(folder, COMMON, "[grid]\nlearning_rate = [1e30, 1e-3]"))
    assert result.status == 1 and "2 of 4 runs failed" in result.err
    runs = [line.split()[-1] for line in result.out.splitlines() if "learning_rate=" in line]
    assert runs[:2] == ["0", "2"]


def test_forecasts_are_swept_too(actline, folder):
    rows = '[[rows]]\nmodel = "persist"\n[[rows]]\nmodel = "lstm"\nmodel_options.width = 8'
    command = command_for(folder, 'task = "forecast"\ndata = "data"\nsettings.epochs = 1', rows)
    persist, lstm, baseline = actline(*command, "--json").json["rows"]
    assert persist["mean"] == baseline["mean"]
    assert (lstm["runs"], lstm["settings"]["supervision"]) == (2, "full")
    assert "0.3 → 0.5" in actline(*command).out


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        ("seed = 1", "", ["unknown setting 'seed'", "'seeds'"]),
        ("folds = [9]", "", ["no fold 9"]),
        ("development_fold = 3", "", ["development_fold is 3", "1, 2"]),
        ("", '[grid]\ndevice = ["tpu"]', ["no device 'tpu'"]),
        ("", '[grid]\nloss = ["ce", "focl"]', ["row 'loss=focl'", "did you mean 'focal'"]),
        ("", '[grid]\nloss = "ce"', ["grid.loss must be a list"]),
        ("", '[[rows]]\nname = "a"\n[[rows]]\nname = "a"', ["2 rows are called 'a'"]),
        ("", '[[rows]]\ndata = "nowhere"', ["nowhere does not exist"]),
        ("", "[grid]\n" + "".join(f"k{i} = [1, 2]\n" for i in range(40)), ["the most is"]),
    ],
)
def test_a_mistake_in_the_file_is_found_before_any_training(actline, folder, before, after, words):
    actline(*command_for(folder, before, COMMON, after)).assert_refused(*words)
    assert not (folder / "out").exists()


def test_runs_share_a_conditional_module_and_rows_spread_over_draws(actline, tiny, folder):
    top = 'task = "forecast"\ndata = "data"\nfolds = [1]\ndraws = [0, 1]'
    common = '[settings]\nmodel = "lstm"\nobserve = 0.3\nepochs = 2\nfull_fraction = 0.5'
    options = "model_options = { width = 16, n_snippets = 4 }"
    grid = '[grid]\nsupervision = ["pseudo", "linear"]'
    table = actline(*command_for(folder, top, common, options, grid), "--json").json
    assert [row["runs"] for row in table["rows"]] == [2, 2, 2]
    assert len(list((folder / "out" / "shared").glob("[!.]*"))) == 2  # one a draw, for four runs
    assert "actions.0.3.2" in table["rows"][0]["mean"]

    flags = ["--supervision", "linear", "--full-fraction", 0.5, "--observe", 0.3, "--draw", 1]
    actline("train", "forecast", folder / "data", *tiny["forecast"], *flags, "-o", folder / "alone")
    in_sweep = [weights_digest(run) for run in (folder / "out" / "runs").iterdir()]
    assert in_sweep.count(weights_digest(folder / "alone")) == 1


def test_a_rows_settings_hold_what_training_derived(actline, folder):
    settings = "[settings]\nepochs = 1\nmodel_options = { n_members = 1, n_layers = 1, width = 4 }"
    command = command_for(folder, 'data = "data"\nfolds = [1]', settings)
    options = actline(*command, "--json").json["rows"][0]["settings"]["model_options"]
    assert None not in options.values() and options["pool"] == 1


@pytest.mark.parametrize("line", ['data = "nowhere"', 'settings.data = "nowhere"'])
def test_the_data_flag_overrides_the_files_dataset_but_not_a_rows(actline, folder, line):
    flags = ["--data", folder / "data", "--dry-run"]
    assert "2 to train" in actline(*command_for(folder, line), *flags).out
    command = command_for(folder, line, '[[rows]]\ndata = "elsewhere"')
    actline(*command, *flags).assert_refused("elsewhere does not exist")


def test_recognised_labels_in_the_datasets_folder_move_with_it(actline, folder):
    top = 'task = "forecast"\ndata = "../old"'
    flags = ["--data", folder / "data", "--dry-run"]
    inside = command_for(folder, top, 'settings.observed_from = "../old/seen"')
    actline(*inside, *flags).assert_refused(folder / "data/seen/observed-0.2.csv")
    outside = command_for(folder, top, 'settings.observed_from = "seen"')
    actline(*outside, *flags).assert_refused(folder / "seen/observed-0.2.csv")


def test_a_sweep_never_writes_into_its_dataset(actline, folder):
    output = folder / "data" / "features" / "out"
    actline(*command_for(folder, COMMON)[:-1], output).assert_refused("part of the dataset")
    assert not output.exists()


def test_a_sweep_whose_runs_all_fail_shows_no_scores(actline, folder):
    result = actline(*command_for(folder, "folds = [1]", COMMON, "learning_rate = 1e30"))
    assert result.status == 1 and "No run has finished" in result.out
    assert "accuracy" not in result.out


def curve(folder, name):
    return [(e.step, e.value) for e in EventAccumulator(str(folder)).Reload().Scalars(name)]


@pytest.mark.parametrize(("line", "flags"), [("tensorboard = true", []), ("", ["--tensorboard"])])
def test_tensorboard_has_each_epoch_once_after_resuming(actline, folder, line, flags):
    command, updates = [*command_for(folder, "folds = [1]", COMMON, line), *flags], []

    def interrupt_the_second_epoch(*_):
        updates.append(1)
        if len(updates) == 9:
            raise KeyboardInterrupt

    with register_optimizer_step_post_hook(interrupt_the_second_epoch):
        assert "Stopped" in actline(*command).err
    [fold] = (folder / "out").glob("runs/*/fold-1")
    assert [step for step, _ in curve(fold / "tensorboard/segmenter", "loss")] == [1]

    row = actline(*command, "--json").json["rows"][0]
    epochs = json.loads((fold / "history.json").read_text())["epochs"]
    losses = [(epoch["epoch"], pytest.approx(epoch["loss"])) for epoch in epochs]
    assert len(losses) == 2 and curve(fold / "tensorboard/segmenter", "loss") == losses
    assert curve(fold / "tensorboard/test", "test/edit") == [
        (0, pytest.approx(row["mean"]["edit"]))
    ]


def test_a_full_disk_stops_the_sweep_at_once(actline, folder, monkeypatch):
    def full_disk(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    result = actline(*command_for(folder, COMMON))
    assert result.status == 1 and result.err.count("No space left") == 1
    assert "Make room" in result.err and "[2/2]" not in result.err


def test_a_sweep_and_a_train_command_keep_out_of_each_other(actline, tiny, folder):
    assert actline(*command_for(folder, "folds = [1]", COMMON)).status == 0
    [path] = (folder / "out" / "runs").iterdir()
    train = ["train", "segment", folder / "data", *tiny["segment"], "--fold", 2, "-o", path]
    with RunFolder(path).held(1):
        actline(*train).assert_refused("Another process")
    with RunFolder(path).held():
        assert "Another process" in actline(*command_for(folder, COMMON)).err
    assert not (path / "fold-2").exists()


def test_a_fold_is_trained_beside_another_whose_files_it_leaves_alone(actline, folder):
    assert actline(*command_for(folder, "folds = [1]", COMMON)).status == 0
    [path] = (folder / "out" / "runs").iterdir()
    with RunFolder(path).held(1):
        being_written = write_lines(path / "fold-1" / ".scores-a.json.1.partial", [])
        left_behind = write_lines(path / "fold-2" / ".history.json.1.partial", [])
        assert actline(*command_for(folder, COMMON)).status == 0
    assert being_written.exists() and not left_behind.exists()
    assert list(json.loads((path / "results.json").read_text())["folds"]) == ["1", "2"]


def test_a_second_sweep_waits_for_a_fold_and_finds_it_done(actline, folder, fits, monkeypatch):
    command = command_for(folder, "folds = [1]", COMMON)
    assert actline(*command).status == 0
    [fold] = (folder / "out").glob("runs/*/fold-1")
    unfinished = fold.rename(folder / "unfinished")
    first_sweep = filelock.FileLock(files.lock_file(fold))
    first_sweep.acquire()

    def finish_once_waited_for(record):
        if record.getMessage().startswith("Waiting for another process"):
            unfinished.rename(fold)
            first_sweep.release()
        return True

    monkeypatch.setattr(files, "_SECONDS_OF_SILENCE", 0)
    monkeypatch.setattr(log, "filters", [finish_once_waited_for])
    result = actline(*command)
    assert result.status == 0 and "already done" in result.err and len(fits) == 1
