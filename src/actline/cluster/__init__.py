"""Work on a Dask cluster. Nothing imports Dask until workers are started."""

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Protocol, TypeVar

from actline.errors import ActlineError, InputError, notice
from actline.extras import require

Common = TypeVar("Common")
Task = TypeVar("Task")
Result = TypeVar("Result")

_ADDRESS = re.compile(r"(\w+://)?[^\s/]+:\d{1,5}")


class ClusterLost(ActlineError):
    """The scheduler or the last worker has gone, so no other task can be done either."""


class Cluster(Protocol):
    def run(
        self, work: Callable[[Common, Task], Result], common: Common, tasks: Mapping[str, Task]
    ) -> Iterator[tuple[str, Result | Exception]]:
        """Each task's name with its result or its error, as they end. `common` is sent once.

        A task whose worker dies starts again on another, so `work` must be safe to repeat.
        """


class Workers:
    """What `--workers` and `--scheduler` ask for."""

    def __init__(self, number: int | None, scheduler: str | None) -> None:
        if number is not None and scheduler is not None:
            raise InputError("`workers` starts a cluster, and `scheduler` joins one. Give one.")
        if number is not None and number < 1:
            raise InputError(f"`workers` must be 1 or more, not {number}.")
        if scheduler is not None and not _ADDRESS.fullmatch(scheduler):
            raise InputError(f"`scheduler` takes an address as tcp://HOST:8786, not {scheduler!r}.")
        if number or scheduler:
            try:
                require("distributed", "`workers`" if number else "`scheduler`")
            except InputError as error:
                notice(f"Working in sequence, since {error}")
                number = scheduler = None
        self._number, self._scheduler = number, scheduler

    @property
    def are_local(self) -> bool:
        return self._scheduler is None

    @contextlib.contextmanager
    def start(self, n_gpus: int) -> Iterator[Cluster | None]:
        """None for work in sequence. Local workers take the first `n_gpus` GPUs in turn."""
        if self._number is None and self._scheduler is None:
            yield None
            return
        from actline.cluster.client import connect, without_dasks_log
        from actline.cluster.local import local_cluster

        with contextlib.ExitStack() as stack:
            stack.enter_context(without_dasks_log())
            address = self._scheduler
            if address is None:
                assert self._number is not None
                address = stack.enter_context(local_cluster(self._number, n_gpus))
            yield stack.enter_context(connect(address))


NO_WORKERS = Workers(None, None)


def describe_error(error: Exception) -> str:
    """In one line, and with its kind if it is not one that actline expects."""
    known = isinstance(error, ActlineError | OSError)
    return str(error) if known else f"{type(error).__name__}: {error}"
