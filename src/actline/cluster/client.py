"""Hands tasks to a Dask scheduler, and tells the user what becomes of them."""

import contextlib
import logging
import os
import uuid
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Any

import cloudpickle
from distributed import Client, KilledWorker, as_completed

from actline._version import __version__
from actline.cluster import Cluster, Common, Result, Task, described
from actline.cluster.worker import Assignment, perform
from actline.errors import ActlineError, InputError, log
from actline.video.cache import cache_folder


@contextlib.contextmanager
def connected(address: str) -> Iterator[Cluster]:
    """When the block ends, the workers drop whatever it left them doing."""
    try:
        client = Client(address, set_as_default=False)
    except Exception:  # of many kinds, by what does or doesn't answer
        raise InputError(
            f"No Dask scheduler answers at {address}. Check the address, and that the scheduler "
            "is running with this version of Dask. Or use --workers N."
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

    def run(
        self, work: Callable[[Common, Task], Result], common: Common, tasks: Mapping[str, Task]
    ) -> Iterator[tuple[str, Result | Exception]]:
        assignment = self._assign(work, common)
        if not self._client.nthreads():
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
                f"The cluster at {self._address} can't take the work ({described(error)}). "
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
            for future in as_completed(names, loop=self._client.loop):
                try:
                    outcome = future.result()
                except KilledWorker as error:
                    outcome = error
                yield names[future], outcome
        except (CancelledError, OSError):
            raise ActlineError(
                f"The scheduler at {self._address} was lost, or dropped the work. Once it runs "
                "again, the same command goes on."
            ) from None


def _repeat(event: tuple[float, tuple[int, str]]) -> None:
    """A line that a worker has said."""
    _, (level, line) = event
    log.log(level, "%s", line)
