"""Timing calls in this process, beside a matrix product that shows what the machine can do."""

import time
from collections.abc import Callable, Sequence

import torch

MATMUL_SIZE = 1536
MATMUL_FLOPS = 2 * MATMUL_SIZE**3

Job = Callable[[], object]


def seconds(calls: Sequence[Job], rounds: int) -> list[float]:
    """The least time of each call. It runs twice in a row, so that once it finds memory warm."""
    times = [[] for _ in calls]
    for _ in range(rounds):
        for call, its_times in zip(calls, times, strict=True):
            for _ in range(2):
                start = time.perf_counter()
                call()
                its_times.append(time.perf_counter() - start)
    return [min(its_times) for its_times in times]


def matmul() -> Job:
    a, out = torch.randn(2, MATMUL_SIZE, MATMUL_SIZE)
    return lambda: torch.mm(a, a, out=out)
