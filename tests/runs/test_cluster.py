"""Sweeps and extraction on a real Dask scheduler, with worker processes on 127.0.0.1."""

import asyncio
import functools
import itertools
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import dask
import numpy as np
import psutil
import pytest
import torch
from distributed import Client, LocalCluster
from torch.optim.optimizer import register_optimizer_step_post_hook

from actline import Segmenter, extras
from actline.cluster import Workers, local
from actline.data.features import Features
from actline.errors import InputError
from actline.progress import track
from clips import damage, wandering, write_clip, write_video_dataset
from helpers import TINY_MODELS, weights_digest, write_dataset, write_lines

pytestmark = pytest.mark.slow

SWEEP = """
data = "data"
seeds = [0, 1]
[settings]
model = "mstcn"
epochs = {epochs}
model_options = {{ n_stages = 2, n_layers = 3, width = 8 }}
[grid]
decoder = ["argmax", "ncm"]
"""


@pytest.fixture(scope="module")
def client():
    """Of two workers that are started elsewhere, with as many threads as this process."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS"):
            patch.setenv(name, "1")
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        with local.local_cluster(2, 0) as address, Client(address, set_as_default=False) as client:
            yield client
        torch.set_num_threads(threads)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder, which is not the workers'."""
    write_dataset(tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def sweep(output, epochs=2):
    return ["sweep", write_lines(Path("table.toml"), [SWEEP.format(epochs=epochs)]), "-o", output]


def eventually(find):
    deadline = time.monotonic() + 300  # only so that a failure can't hang the suite
    while not (found := find()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


def checkpoints(output):
    paths = (Path(place, name) for place, _, names in os.walk(output) for name in names)
    return [path for path in paths if path.name == "segmenter.safetensors"]


def test_a_killed_worker_changes_nothing_in_the_table(actline, client, folder):
    def die_in_the_second_epoch():
        updates = itertools.count(1)
        register_optimizer_step_post_hook(lambda *_: next(updates) < 9 or psutil.Process().kill())

    pids = client.run(os.getpid)
    doomed = min(pids)
    client.run(die_in_the_second_epoch, workers=[doomed])
    result = actline(*sweep("cluster"), "--scheduler", client.scheduler.address, "--json")
    assert len(pids) == 2 and not psutil.pid_exists(pids[doomed])
    assert re.search(r"\[\d/4\] fold \d: segmenter: resuming after epoch", result.err)
    assert "Traceback" not in result.err

    assert result.json == actline(*sweep("alone"), "--json").json
    assert [row["runs"] for row in result.json["rows"]] == [4, 4, 4]
    assert weights_digest(folder / "cluster") == weights_digest(folder / "alone")
    for name in ("table.md", "table.csv", "runs/*/results.json", "runs/*/run.json"):
        ours, theirs = (sorted(Path(side).glob(name)) for side in ("cluster", "alone"))
        read = json.loads if name.endswith("json") else str
        assert ours and [read(p.read_text()) for p in ours] == [read(p.read_text()) for p in theirs]


def test_workers_do_not_read_the_features_again_for_their_checksums(actline, client, folder):
    def rename(old, new):
        setattr(Features, new, getattr(Features, old))
        delattr(Features, old)

    client.wait_for_workers(2)
    client.run(rename, "_blocks", "_hidden")
    result = actline(*sweep("out", 1), "--scheduler", client.scheduler.address)
    client.run(rename, "_hidden", "_blocks")
    assert result.status == 0, result.err


def test_failures_are_noted_as_in_sequence(actline, client, folder):
    lines = ["folds = [1]", SWEEP.format(epochs=2), "learning_rate = [1e30, 1e-3]"]
    command = ["sweep", write_lines(Path("table.toml"), lines), "--json", "-o"]
    result = actline(*command, "cluster", "--scheduler", client.scheduler.address)
    assert result.status == 1 and "2 of 4 runs failed" in result.err
    assert result.out == actline(*command, "alone").out


def test_runs_that_share_a_phase_or_a_segmenter_train_it_once(actline, client, folder, monkeypatch):
    tiny = TINY_MODELS["ensemble"]

    def hold_tiny_segmenters(change=setattr):
        change(
            Segmenter, "__init__", functools.partialmethod(Segmenter.__init__, model_options=tiny)
        )

    client.wait_for_workers(2)
    client.run(hold_tiny_segmenters)
    hold_tiny_segmenters(monkeypatch.setattr)
    lines = [
        'task = "forecast"\ndata = "data"\nfolds = [1]',
        '[settings]\nmodel = "lstm"\nobserve = 0.3\nepochs = 1\nfull_fraction = 0.5',
        "model_options = { width = 16, n_snippets = 4 }",
        '[[rows]]\nsupervision = "segmenter"',
        '[[rows]]\nsupervision = "segmenter"\nattention = true',
        '[[rows]]\nsupervision = "pseudo"\n[[rows]]\nsupervision = "linear"',
    ]
    command = ["sweep", write_lines(Path("table.toml"), lines), "--json", "-o"]
    result = actline(*command, "cluster", "--scheduler", client.scheduler.address)
    alone = actline(*command, "alone")
    assert result.json == alone.json
    for trained in ("segmenter: epoch 1/1", "conditional: epoch 1/1"):
        assert result.err.count(trained) == alone.err.count(trained) == 1


def test_videos_are_extracted_into_the_users_cache(actline, client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = write_video_dataset(Path("data"))
    damage(write_clip(data / "videos/v1.mp4", wandering(80)))
    on_cluster = ["--scheduler", client.scheduler.address]
    for name, flags in (("cluster", on_cluster), ("alone", [])):
        monkeypatch.setenv("ACTLINE_CACHE", f"cache-{name}")
        result = actline("extract", data, "-o", name, *flags)
        assert result.status == 2 and "1 video could not be read: v1" in result.err
    files = sorted(Path("cluster").glob("*.npy"))
    assert len(files) == 4
    for file in files:
        np.testing.assert_array_equal(np.load(file), np.load(Path("alone", file.name)))

    monkeypatch.setenv("ACTLINE_CACHE", "cache-sweep")
    lines = ["folds = [1]", SWEEP.format(epochs=1)]
    result = actline("sweep", write_lines(Path("table.toml"), lines), "-o", "out", *on_cluster)
    assert len(re.findall(r"Extracting \d+ frames", result.err)) == 1
    assert len(list(Path("out").glob("runs/*/fold-*/scores.json"))) == 2


def test_tasks_get_the_users_environment_and_errors_come_back(client, monkeypatch):
    def work(name, task):
        if task == "refuse":
            raise InputError("Refused.")
        return {"read": os.environ[name]}[task]

    monkeypatch.setenv("ACTLINE_PRECISION", "full")
    with Workers(None, client.scheduler.address).start(0) as cluster:
        tasks = {task: task for task in ("read", "refuse", "bug")}
        outcomes = dict(cluster.run(work, "ACTLINE_PRECISION", tasks))
    assert outcomes["read"] == "full" and isinstance(outcomes["refuse"], InputError)
    assert str(outcomes["bug"]) == "KeyError: 'bug'"


def test_workers_drop_the_tasks_of_a_command_that_has_stopped(client, tmp_path):
    def work(folder, task):
        if task == "short":
            while not (folder / "begun").exists():
                time.sleep(0.01)
            return
        try:
            (folder / "begun").touch()
            with track("endless", 1, "recording") as report:
                while True:
                    report(0, None)
                    time.sleep(0.01)
        finally:
            (folder / "unwound").touch()

    client.wait_for_workers(2)
    with Workers(None, client.scheduler.address).start(0) as cluster:
        outcomes = cluster.run(work, tmp_path, {"endless": "endless", "short": "short"})
        assert next(outcomes) == ("short", None)
    eventually((tmp_path / "unwound").exists)


def test_a_task_that_keeps_killing_workers_fails_alone():
    def work(fatal, task):
        return os._exit(1) if task == fatal else task

    config = {"distributed.scheduler.allowed-failures": 0}
    with dask.config.set(config), Workers(1, None).start(0) as cluster:
        outcomes = dict(cluster.run(work, 0, {"fatal": 0, "waiting": 1}))
    assert outcomes["waiting"] == 1 and "Each worker that took it died" in str(outcomes["fatal"])


@pytest.mark.parametrize("write", [write_dataset, write_video_dataset])
def test_a_sweep_ends_once_its_last_worker_has_gone(actline, tmp_path, monkeypatch, write):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("actline.cluster.client._MINUTES_WITHOUT_WORKERS", 0)
    write(tmp_path / "data")
    command = ["sweep", write_lines(Path("t.toml"), ["folds = [1]", SWEEP.format(epochs=1)])]
    with in_this_process() as cluster:
        instead_of_a_task(cluster.workers[0], close=cluster.workers[0])
        result = actline(*command, "-o", "out", "--scheduler", cluster.scheduler_address)
    assert result.status == 1 and "Traceback" not in result.err
    assert result.err.count("The last worker has gone") == 1
    assert "no workers left" in result.err and "same command again" in result.err
    assert actline(*command, "-o", "out", "--json").json["rows"][0]["runs"] == 2


def test_a_sweep_ends_when_its_scheduler_is_lost(actline, folder):
    with in_this_process() as cluster, dask.config.set({"distributed.comm.timeouts.connect": "1s"}):
        instead_of_a_task(cluster.workers[0], close=cluster.scheduler)
        result = actline(*sweep("out"), "--scheduler", cluster.scheduler_address)
    assert result.status == 1 and "was lost" in result.err


def instead_of_a_task(worker, close):
    async def execute(*arguments, **options):
        worker.loop.add_callback(close.close)
        await asyncio.Event().wait()

    worker.execute = execute


def in_this_process():
    return LocalCluster(
        n_workers=1,
        processes=False,
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
    )


@pytest.mark.skipif(not hasattr(os, "killpg"), reason="needs process groups")
def test_local_workers_listen_on_loopback_and_end_with_ctrl_c(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_dataset(tmp_path / "data")
    command = [sys.executable, "-m", "actline", *sweep("out", 100_000), "--workers", "1"]
    # A shell's background job ignores Ctrl-C, and its children would too.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = psutil.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True)
    signal.signal(signal.SIGINT, before)
    try:
        eventually(lambda: checkpoints("out") or process.poll() is not None)
        children = process.children(recursive=True)
        sockets = [c for p in (process, *children) for c in p.net_connections()]
        assert {c.laddr.ip for c in sockets} == {"127.0.0.1"}
        os.killpg(process.pid, signal.SIGINT)  # as a terminal does
        lines = process.communicate(timeout=300)[1].splitlines()
    finally:
        if process.poll() is None:
            process.kill()
    assert process.returncode == 1
    assert [line for line in lines[1:] if not line.startswith("[")] == [
        "Stopped. Run the same command again to go on."
    ]
    eventually(lambda: not any(map(is_alive, children)))
    assert not list(tmp_path.rglob("*.partial"))


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_each_local_worker_gets_a_gpu_or_its_share_of_the_cores(monkeypatch):
    monkeypatch.setattr(local, "CPU_COUNT", 16)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert [local.threads_each(n) for n in (1, 3, 20)] == [16, 5, 1]
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert local.threads_each(3) == 2
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    assert [local.gpu_of(n, 2)["CUDA_VISIBLE_DEVICES"] for n in range(3)] == ["4", "6", "4"]
    assert local.gpu_of(0, 0) == {}


def test_without_the_extra_the_work_runs_in_sequence(actline, folder, monkeypatch):
    monkeypatch.setattr(extras, "has", lambda library: library != "distributed")
    result = actline(*sweep("out"), "--workers", 2, "--json")
    assert 'pip install ".[cluster]"' in result.err and result.json["rows"][0]["runs"] == 4


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--workers", 0], "1 or more"),
        (["--workers", 100_000], "too many"),
        (["--scheduler", "8786"], "tcp://HOST:8786"),
        (["--workers", 2, "--scheduler", "tcp://127.0.0.1:1"], "Give one"),
    ],
)
def test_bad_flags(actline, folder, flags, words):
    actline(*sweep("out"), *flags).assert_refused(words)
    assert not (folder / "out").exists()


def test_a_scheduler_that_does_not_answer(actline, folder):
    with socket.socket() as closed, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        actline(*sweep("out"), "--scheduler", address).assert_refused("No Dask scheduler", address)
