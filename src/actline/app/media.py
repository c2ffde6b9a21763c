"""What the page shows of a recording: a video that browsers play, or else its signals."""

import hashlib
import threading
from pathlib import Path
from typing import Any

import numpy as np

from actline.app.worker import Job, explain
from actline.data.features import Features
from actline.errors import Cancelled
from actline.progress import Progress, report_to
from actline.video.cache import cache_folder
from actline.video.encoding import copy_video, is_playable
from actline.video.probe import probe

_MOST_SIGNALS, _MOST_ROWS, _N_BINS = 8, 200_000, 1000
_LATEST_ORIGIN_S = 0.02  # browsers differ on the time of a video whose clock starts later


class Copies:
    """Playable copies in the cache. Each is made in a thread, unless the page moves on."""

    def __init__(self) -> None:
        self._jobs: dict[Path, Job] = {}
        self._threads: list[threading.Thread] = []
        self._lock = threading.Lock()

    def find(self, video: Path, *, must_copy: bool = False) -> Path | None:
        """Give the file to play, if there is one yet. Only a real video is ever given."""
        if (copy := _name_copy(video)).is_file():
            return copy
        is_fit = abs(probe(video).origin) <= _LATEST_ORIGIN_S and is_playable(video)
        return video if is_fit and not must_copy else None

    def prepare(self, video: Path, *, must_copy: bool = False) -> Job:
        """Give the job that makes a video playable, and start it if need be."""
        with self._lock:
            job = self._jobs.get(copy := _name_copy(video))
            for other in self._jobs.values():
                if other is not job and other.state == "running" and other.is_forgotten:
                    other.state = "cancelled"
            if job is not None and job.state in ("running", "failed"):
                return self._jobs.pop(copy) if job.state == "failed" else job
            if self.find(video, must_copy=must_copy):
                return Job("done")
            job = self._jobs[copy] = Job()
            self._threads.append(threading.Thread(target=_copy, args=(video, copy, job)))
            self._threads[-1].start()
            return job

    def close(self) -> None:
        for job in self._jobs.values():
            job.state = "cancelled"
        for thread in self._threads:
            thread.join()


def _name_copy(video: Path) -> Path:
    """By its place and age, since reading all of a long video would keep the page waiting."""
    status = video.stat()
    key = ascii((video.resolve(), status.st_size, status.st_mtime_ns))
    return cache_folder() / "playable" / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.mp4"


def _copy(video: Path, copy: Path, job: Job) -> None:
    def note(progress: Progress) -> None:
        if job.state != "running":
            raise Cancelled
        job.share = min(progress.done / max(progress.total, 1), 1)

    try:
        with report_to(note):
            copy_video(probe(video), copy)
        job.state = "done"
    except Cancelled:
        job.state = "cancelled"
    except Exception as error:
        job.fail(f"No playable copy could be made. {explain(error)}")


def outline_signals(features: Features, start: float, end: float) -> dict[str, Any]:
    """Give the least and most of a few columns, in equal parts of a stretch of a recording.

    `start` and `end` are shares of its length. Each column is scaled to its whole range, 0 to 100.
    """
    source = features.as_read
    frames = source.frames()
    n_frames, width = frames.shape
    columns = np.linspace(0, width - 1, min(width, _MOST_SIGNALS)).round().astype(int)

    def sample(first: int, last: int) -> Any:
        stride = max((last - first) // _MOST_ROWS, 1)
        return np.nan_to_num(frames[first:last:stride, columns].astype(np.float64))

    whole = sample(0, n_frames)
    first = min(max(int(start * n_frames), 0), n_frames - 1)
    last = min(max(int(np.ceil(end * n_frames)), first + 1), n_frames)
    shown = 100 * (sample(first, last) - whole.min(0)) / np.maximum(np.ptp(whole, axis=0), 1e-12)
    edges = np.linspace(0, len(shown), min(len(shown), _N_BINS), endpoint=False).astype(int)
    least, most = (f.reduceat(shown, edges).clip(0, 100).round(1) for f in (np.minimum, np.maximum))
    return {
        "start": first / n_frames,
        "end": last / n_frames,
        "width": width,
        "signals": [
            {
                "name": source.columns[column] if source.columns else f"column {column + 1}",
                "least": least[:, index].tolist(),
                "most": most[:, index].tolist(),
            }
            for index, column in enumerate(columns.tolist())
        ],
    }
