"""The time and the peak memory of a fresh Python process."""

import contextlib
import os
import re
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import NamedTuple

SECONDS_BETWEEN_LOOKS = 0.01


class Cost(NamedTuple):
    """Memory is in bytes, and 0 where there is no /proc to read it from."""

    seconds: float
    anonymous: int  # shared memory included
    resident: int


def python(*arguments: object, **environment: str) -> Cost:
    command = [sys.executable, *map(str, arguments)]
    peaks, ended = [0, 0], threading.Event()

    def watch(status: Path) -> None:
        while not ended.wait(SECONDS_BETWEEN_LOOKS):
            with contextlib.suppress(OSError, KeyError):  # it has just ended
                peaks[:] = map(max, peaks, _memory(status.read_text()))

    started = time.perf_counter()
    with subprocess.Popen(
        command,
        env=os.environ | environment,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        watcher = threading.Thread(target=watch, args=[Path(f"/proc/{process.pid}/status")])
        watcher.start()
        try:
            _, said = process.communicate()
            taken = time.perf_counter() - started
        finally:
            ended.set()
            watcher.join()
            process.kill()
    if process.returncode:
        raise SystemExit(f"{' '.join(command)} ended with status {process.returncode}:\n{said}")
    return Cost(taken, *peaks)


def actline(*arguments: object, **environment: str) -> Cost:
    return python("-m", "actline", *arguments, **environment)


def _memory(status: str) -> tuple[int, int]:
    """Not from getrusage, in which a child's peak starts from what its parent holds."""
    sizes = {name: 1024 * int(kb) for name, kb in re.findall(r"(\w+):\s+(\d+) kB", status)}
    return sizes["RssAnon"] + sizes["RssShmem"], sizes["VmHWM"]
