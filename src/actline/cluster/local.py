"""A cluster of processes on this machine, which listens on 127.0.0.1 alone."""

import contextlib
import logging
import os
import signal
import tempfile
from collections.abc import Iterator
from multiprocessing import resource_tracker
from typing import Any

import dask.config
from dask.system import CPU_COUNT
from distributed import Nanny, Scheduler, SpecCluster

from actline.errors import InputError, format_count, log

_HOST = "127.0.0.1"
_MOST_WORKERS_A_CORE = 4
_SECONDS_TO_CLOSE = 20
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


@contextlib.contextmanager
def local_cluster(n_workers: int, n_gpus: int) -> Iterator[str]:
    """Gives the scheduler's address. No worker outlives the block, or this process."""
    if n_workers > _MOST_WORKERS_A_CORE * CPU_COUNT:
        raise InputError(
            f"`workers={n_workers}` is too many for {format_count(CPU_COUNT, 'core')}. "
            "Ask for one for each GPU, or at most one for each core."
        )
    threads = threads_each(n_workers)
    log.info(
        "Starting %s with %s each",
        format_count(n_workers, "worker"),
        format_count(threads, "thread"),
    )
    config = {
        # In place of Dask's own, which allow one thread and make malloc give memory back eagerly.
        "distributed.nanny.pre-spawn-environ": dict.fromkeys(_THREAD_VARIABLES, threads),
        "distributed.scheduler.http.routes": [],
        "distributed.worker.http.routes": [],
        "distributed.worker.profile.enabled": False,
    }
    with contextlib.ExitStack() as stack:
        stack.enter_context(_environment_restored())
        stack.enter_context(dask.config.set(config))
        scratch = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        worker = {
            "host": _HOST,
            "nthreads": 1,  # one task at a time
            "memory_limit": 0,  # Dask would count the mapped feature files, and kill the worker
            "local_directory": scratch,
            "silence_logs": logging.CRITICAL,
        }
        workers: dict[Any, Any] = {
            index: {"cls": Nanny, "options": worker | {"env": gpu_of(index, n_gpus)}}
            for index in range(n_workers)
        }
        scheduler = {
            "host": _HOST,
            "port": 0,
            "dashboard": False,
            "dashboard_address": f"{_HOST}:0",
        }
        with _children_deaf_to_ctrl_c():
            cluster = SpecCluster(workers, {"cls": Scheduler, "options": scheduler})
            stack.callback(_close, cluster)
        yield cluster.scheduler_address


def _close(cluster: SpecCluster) -> None:
    """A worker that is just restarting can keep Dask waiting, for ever in older versions."""
    nannies = list(cluster.workers.values())
    try:
        cluster.close(timeout=_SECONDS_TO_CLOSE)
    except TimeoutError:
        for pid in filter(None, (nanny.pid for nanny in nannies)):
            with contextlib.suppress(OSError):  # it has ended meanwhile
                os.kill(pid, getattr(signal, "SIGKILL", signal.SIGTERM))


def threads_each(n_workers: int) -> int:
    """A share of the cores, unless the user has chosen, as weights depend on the number."""
    chosen = os.environ.get("OMP_NUM_THREADS", "")
    return max(int(chosen) if chosen.isdecimal() else CPU_COUNT // n_workers, 1)


def gpu_of(worker: int, n_gpus: int) -> dict[str, str]:
    """The environment in which a worker sees one of this process's GPUs."""
    if not n_gpus:
        return {}
    index, visible = worker % n_gpus, os.environ.get("CUDA_VISIBLE_DEVICES")
    return {"CUDA_VISIBLE_DEVICES": visible.split(",")[index].strip() if visible else str(index)}


@contextlib.contextmanager
def _environment_restored() -> Iterator[None]:
    """Dask hands variables to its workers by setting them in this process."""
    before = set(os.environ)
    try:
        yield
    finally:
        for name in set(os.environ) - before:
            del os.environ[name]


@contextlib.contextmanager
def _children_deaf_to_ctrl_c() -> Iterator[None]:
    """A terminal sends it to every worker too, and each would print a traceback.

    The threads started in the block inherit the mask, and so do the processes that they start.
    """
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    resource_tracker.ensure_running()  # starting it later would lift the mask
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
