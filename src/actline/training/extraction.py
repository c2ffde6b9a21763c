"""Extracts the features that videos still lack, before a model reads them."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable

from actline.cluster import Cluster
from actline.data.dataset import Dataset
from actline.data.features import Features
from actline.data.footage import report_broken
from actline.data.recording import Recording
from actline.data.video_features import VideoFeatures
from actline.errors import ActlineError, InputError, counted, log
from actline.files import blamed_on
from actline.training.devices import pick_device
from actline.video.extractors import Extraction
from actline.video.pipeline import pipeline_for
from actline.video.probe import BrokenVideo

Say = Callable[[str], None]

_SECONDS_TO_MEASURE, _SECONDS_BETWEEN_LINES = 3, 30


def _logged(line: str) -> None:
    log.info("%s", line)


def extract(
    files: Iterable[Features | None],
    device: str,
    say: Say = _logged,
    cluster: Cluster | None = None,
) -> dict[str, BrokenVideo]:
    """Gives what is wrong with each video that failed, by its path. The others go on."""
    left: dict[Extraction, list[VideoFeatures]] = defaultdict(list)
    for features in files:
        if isinstance(features, VideoFeatures) and features.n_missing:
            left[features.extraction].append(features)
    broken: dict[str, BrokenVideo] = {}
    for extraction, videos in left.items():
        n_frames = sum(features.n_missing for features in videos)
        work = f"{counted(n_frames, 'frame')} of {counted(len(videos), 'video')} with {extraction}"
        if cluster is not None:
            say(f"Extracting {work}")
            broken |= _on_workers(cluster, videos, device, _Progress(n_frames, say))
            continue
        width = pipeline_for(extraction, str(pick_device(device))).width
        say(f"Extracting {work}, {_size(4 * n_frames * width)} of features")
        progress = _Progress(n_frames, say)
        for features in videos:
            if error := _fill(device, features, progress.add):
                broken[features.name] = error
                progress.total -= features.n_missing
    return broken


def _fill(
    device: str, features: VideoFeatures, report: Callable[[int], None] = lambda n_frames: None
) -> BrokenVideo | None:
    pipeline = pipeline_for(features.extraction, str(pick_device(device)))
    try:
        pipeline.fill(features.entry, features.video, features.n_frames, report)
    except BrokenVideo as error:
        return error
    except OSError:
        with blamed_on(features.entry.path):
            raise
    return None


def _fill_on_worker(device: str, features: VideoFeatures) -> BrokenVideo | None:
    if not features.video.path.exists():  # or it would pass for a broken one, and be left out
        raise InputError(
            f"A worker can't see {features.name}. Keep the videos on a file system that the "
            "workers have too, at the same path."
        )
    return _fill(device, features)


def _on_workers(
    cluster: Cluster, videos: list[VideoFeatures], device: str, progress: "_Progress"
) -> dict[str, BrokenVideo]:
    missing = {features.name: features.n_missing for features in videos}
    # The longest first, so that no worker is left alone with one at the end.
    tasks = {features.name: features for features in sorted(videos, key=lambda f: -missing[f.name])}
    broken = {}
    for name, outcome in cluster.run(_fill_on_worker, device, tasks):
        if isinstance(outcome, BrokenVideo):
            broken[name] = outcome
            progress.total -= missing[name]
        elif isinstance(outcome, InputError | OSError):
            raise outcome
        elif outcome is not None:
            raise ActlineError(f"Extracting {name} failed: {outcome}")
        elif tasks[name].entry.path.exists():
            progress.add(missing[name])
        else:
            raise InputError(
                f"The workers' cache is not this machine's: {tasks[name].entry.path} is missing "
                "here. Name a folder that all share in the environment variable ACTLINE_CACHE."
            )
    return {name: broken[name] for name in missing if name in broken}


def extract_one(features: Features | None, device: str) -> None:
    for error in extract([features], device).values():
        raise error


def with_features(
    dataset: Dataset,
    needed: Iterable[Recording],
    device: str,
    say: Say = _logged,
    cluster: Cluster | None = None,
) -> Dataset:
    """The dataset once the `needed` recordings have features, less those whose video is broken."""
    needed = list(needed)
    broken = extract((recording._features for recording in needed), device, say, cluster)
    if not broken:
        return dataset
    report_broken([str(error) for error in broken.values()])
    if len(broken) == len(needed):
        raise InputError(f"{dataset._name} has no video that can be read. Replace them.")
    return dataset._without({r.id for r in needed if r._features and r._features.name in broken})


class _Progress:
    """Says how long the work will take as soon as it has a pace, and then now and again."""

    def __init__(self, total: int, say: Say) -> None:
        self.total, self._done, self._say = total, 0, say
        self._started = time.monotonic()
        self._last_line: float | None = None

    def add(self, n_frames: int) -> None:
        self._done += n_frames
        now, share = time.monotonic(), self._done / max(self.total, 1)
        elapsed = now - self._started
        whole = elapsed / max(share, 1e-9)
        if self._last_line is None:
            if elapsed >= _SECONDS_TO_MEASURE or share >= 0.1:
                self._last_line = now
                self._say(f"It will take about {_duration(whole)}")
        elif now - self._last_line >= _SECONDS_BETWEEN_LINES and share < 1:
            self._last_line = now
            self._say(f"Extracting: {share:.0%}, about {_duration(whole - elapsed)} left")


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def _size(n_bytes: int) -> str:
    return f"{max(n_bytes / 1e6, 0.1):.1f} MB" if n_bytes < 1e9 else f"{n_bytes / 1e9:.1f} GB"
