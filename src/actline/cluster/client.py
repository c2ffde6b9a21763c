"""Hands tasks to a Dask scheduler, and tells the user what becomes of them."""

import contextlib
import logging
import os
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Any

import cloudpickle
from distributed import Client, KilledWorker, as_completed

from actline._version import __version__
from actline.cluster import Cluster, ClusterLost, Common, Result, Task, describe_error
from actline.cluster.worker import Assignment, perform
from actline.errors import ActlineError, InputError, log
from actline.video.cache import cache_folder

_MINUTES_WITHOUT_WORKERS = 5.0  # time enough for one that died to be started again
_SECONDS_BETWEEN_COUNTS, _SECONDS_BETWEEN_LOOKS = 1, 0.02


@contextlib.contextmanager
def connect(address: str) -> Iterator[Cluster]:
    """When the block ends, the workers drop whatever it left them doing."""
    try:
        client = Client(address, set_as_default=False)
    except Exception:  # of many kinds, by what does or doesn't answer
        raise InputError(
            f"No Dask scheduler answers at {address}. Check the address, and that the scheduler "
            "is running with this version of Dask. Or use `workers=N`."
        ) from None
    with contextlib.closing(client), contextlib.ExitStack() as clean_up:
        yield _Connection(client, address, clean_up)


@contextlib.contextmanager
def without_dasks_log() -> Iterator[None]:
    """It is full of tracebacks for what is handled here, such as a worker's death."""
    names = ("distributed", "distributed.client", "tornado")
    levels = {logger: logger.level for logger in map(logging.getLogger, names)}
    for logger in levels:
        logger.setLevel(logging.CRITICAL + 1)
    try:
        yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)


class _Connection:
    def __init__(self, client: Client, address: str, clean_up: contextlib.ExitStack) -> None:
        self._client, self._address, self._clean_up = client, address, clean_up
        self._had_workers = False
        self._deserted_at: float | None = None  # since when it has had none

    def run(
        self, work: Callable[[Common, Task], Result], common: Common, tasks: Mapping[str, Task]
    ) -> Iterator[tuple[str, Result | Exception]]:
        assignment = self._assign(work, common)
        if not self._check_workers() and not self._had_workers:
            log.info("Waiting for workers to join %s", self._address)
        suspects = []
        for name, outcome in self._outcomes(assignment, tasks):
            if isinstance(outcome, KilledWorker):
                suspects.append(name)
            else:
                yield name, outcome
        # Dask also blames the tasks that only waited on a worker that died, so each is tried alone.
        for name in suspects:
            [(_, outcome)] = self._outcomes(assignment, {name: tasks[name]})
            if isinstance(outcome, KilledWorker):
                outcome = ActlineError(
                    "Each worker that took it died, perhaps for want of memory. Give the workers "
                    "more, or use fewer."
                )
            yield name, outcome

    def _assign(self, work: Callable[..., Any], common: object) -> str:
        """A plugin reaches each worker once, those that join later too. Gives its name."""
        name = f"actline-{uuid.uuid4().hex}"
        environment = {
            "ACTLINE_CACHE": str(cache_folder().parent),
            "ACTLINE_PRECISION": os.environ.get("ACTLINE_PRECISION", ""),
        }
        pickled = cloudpickle.dumps((work, common))
        self._client.subscribe_topic(name, _repeat)
        self._clean_up.callback(self._withdraw, name)
        try:
            assignment = Assignment(__version__, Path.cwd(), environment, pickled)
            self._client.register_plugin(assignment, name=name)
        except Exception as error:
            raise ActlineError(
                f"The cluster at {self._address} can't take the work ({describe_error(error)}). "
                "Start its scheduler and workers from the Python environment of this command."
            ) from None
        return name

    def _withdraw(self, assignment: str) -> None:
        if self._client.status == "running":
            with contextlib.suppress(Exception):  # a worker or the scheduler may be gone
                self._client.unregister_worker_plugin(assignment)

    def _outcomes(self, assignment: str, tasks: Mapping[str, object]) -> Iterator[tuple[str, Any]]:
        names = {}
        try:
            for place, (name, task) in enumerate(tasks.items()):
                # As bytes, so that the scheduler needn't import torch to pass it on.
                given = assignment, name, cloudpickle.dumps(task)
                names[self._client.submit(perform, *given, pure=False, priority=-place)] = name
        except (CancelledError, OSError):
            raise self._scheduler_lost() from None
        # Results are fetched in the background, since that too waits for ever without a worker.
        ended = as_completed(names, loop=self._client.loop, with_results=True, raise_errors=False)
        while not ended.is_empty():
            self._wait_until(ended.has_ready)
            future, outcome = next(ended)
            if isinstance(outcome, CancelledError):
                raise self._scheduler_lost()
            if future.status == "error":
                _, outcome, _ = outcome
                if not isinstance(outcome, KilledWorker):
                    raise outcome
            self._had_workers = True
            yield names[future], outcome

    def _wait_until(self, is_ready: Callable[[], bool]) -> None:
        counted_at = time.monotonic()
        while not is_ready():
            time.sleep(_SECONDS_BETWEEN_LOOKS)
            if time.monotonic() - counted_at >= _SECONDS_BETWEEN_COUNTS:
                self._check_workers()
                counted_at = time.monotonic()

    def _check_workers(self) -> bool:
        """Whether there are any. The first is awaited without limit, as its job may be queued."""
        try:
            has_workers = bool(self._client.nthreads())
        except Exception:  # of many kinds, by how far the client has got in closing
            raise self._scheduler_lost() from None
        if has_workers:
            self._had_workers, self._deserted_at = True, None
        elif self._deserted_at is not None:
            if time.monotonic() - self._deserted_at >= 60 * _MINUTES_WITHOUT_WORKERS:
                raise ClusterLost(
                    f"The cluster at {self._address} has no workers left, perhaps because their "
                    "jobs ran out of time. Finished work and checkpoints are kept. Start new "
                    "workers, and run the same command again to go on."
                )
        elif self._had_workers:
            self._deserted_at = time.monotonic()
            log.info(
                "The last worker has gone. Waiting %g min for another", _MINUTES_WITHOUT_WORKERS
            )
        return has_workers

    def _scheduler_lost(self) -> ClusterLost:
        return ClusterLost(
            f"The scheduler at {self._address} was lost, or dropped the work. Once it runs "
            "again, the same command goes on."
        )


def _repeat(event: tuple[float, tuple[int, str]]) -> None:
    """A line that a worker has said."""
    _, (level, line) = event
    log.log(level, "%s", line)
