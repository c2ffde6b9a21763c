"""Runs an extractor over a video, into the cache."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Generator, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from actline.errors import InputError
from actline.prefetch import prefetch
from actline.video import builtin
from actline.video.cache import Entry, append
from actline.video.decoding import Pixels, Resizer, Sample, samples
from actline.video.extractors import Extraction
from actline.video.probe import Orientation, Video

if TYPE_CHECKING:
    from actline.video.image_model import ImageModel

T = TypeVar("T")

Prepared = tuple[NDArray[Any], Pixels | None]  # built-in features, and any picture for the model

# What a picture shows changes more slowly than its motion. The default rate gives a short step
# three frames, so the image model still sees each step. At a low rate it sees every frame.
_FAST_STRIDE, _LONGEST_UNSEEN_S = 3, 0.6


class Pipeline:
    """A row is the image model's features, if there is one, and then the built-in extractor's.

    The image model sees every `stride`-th frame, and the frames that follow repeat what it said.
    """

    def __init__(self, extraction: Extraction, device: str) -> None:
        self._fps, self._crop = extraction.sample_fps, extraction.crop
        self._name = extraction.extractor
        self.model: ImageModel | None = None
        if (files := extraction.model_files()) is not None:
            from actline.video import image_model

            self.model = image_model.ImageModel(self._name, files, device, extraction.detail)
        self.width = builtin.WIDTH + (self.model.width if self.model else 0)
        longest = _FAST_STRIDE if extraction.detail == "fast" else 1
        self.stride = max(min(longest, int(_LONGEST_UNSEEN_S * self._fps)), 1)
        # On a CPU, a larger batch only falls out of its caches.
        on_cpu = 8 if extraction.detail == "fast" else 4
        self.batch_size = self.stride * (on_cpu if self.model and device == "cpu" else 32)

    def fill(self, entry: Entry, video: Video, stop: int, report: Callable[[int], None]) -> None:
        """Extract what is missing of the first `stop` frames. `report` hears of each batch."""
        with entry.lock():
            if (start := entry.n_done()) >= stop:
                return
            with (
                entry.open_to_append(self.width) as file,
                contextlib.closing(self.rows(video, start, stop)) as batches,
            ):
                for rows in batches:
                    append(file, rows)
                    report(len(rows))

    def rows(self, video: Video, start: int, stop: int) -> Generator[NDArray[Any], None, None]:
        """The features of frames `start` to `stop`, a batch at a time."""
        first = max(start // self.stride - 1, 0) * self.stride  # change needs the picture before
        known, complete = start - first, self._completer(str(video.path))
        # Decoding, scaling and the model each have a thread.
        with contextlib.closing(prefetch(samples(video, self._fps, first, stop))) as decoded:
            prepared = map(self._preparer(video.orientation), decoded)
            with contextlib.closing(prefetch(_batches(prepared, self.batch_size))) as batches:
                for batch in batches:
                    yield complete(batch)[known:]
                    known = 0

    def one_by_one(self, orientation: Orientation, name: str) -> Callable[[Sample], NDArray[Any]]:
        """For a live source, whose samples can't wait for a batch. They must come in order."""
        prepare, complete = self._preparer(orientation), self._completer(name)
        return lambda sample: complete([prepare(sample)])[0]

    def _preparer(self, orientation: Orientation) -> Callable[[Sample], Prepared]:
        describe = builtin.Describer(orientation, self._crop)
        resize = self.model and Resizer(orientation, self.model.side, self._crop)
        last_shown = None

        def prepare(sample: Sample) -> Prepared:
            nonlocal last_shown
            # By the clock and not by a count, since a live source may skip frames.
            due = int(sample.time * self._fps) // self.stride
            is_shown, last_shown = due != last_shown, due
            return describe(sample), resize(sample.picture) if resize and is_shown else None

        return prepare

    def _completer(self, name: str) -> Callable[[list[Prepared]], NDArray[Any]]:
        before = None
        seen = np.zeros((1, self.width - builtin.WIDTH), dtype=np.float32)

        def complete(batch: list[Prepared]) -> NDArray[Any]:
            nonlocal before, seen
            rows, seen = np.stack([row for row, _ in batch]), seen[-1:]
            pictures = [picture for _, picture in batch if picture is not None]
            if self.model and pictures:
                described, before = self.model.describe(np.stack(pictures), before)
                seen = np.concatenate([seen, described])
            if not np.isfinite(seen).all():
                raise InputError(
                    f"The extractor {self._name} gives NaN or infinite values for {name}. "
                    "Choose another extractor or `device`."
                )
            latest = np.cumsum([picture is not None for _, picture in batch])
            return np.concatenate([seen[latest], rows], axis=1)

        return complete


@functools.lru_cache(maxsize=1)
def load_pipeline(extraction: Extraction, device: str) -> Pipeline:
    """The last one is kept, so that predicting video after video loads the image model once."""
    return Pipeline(extraction, device)


def _batches(items: Iterator[T], size: int) -> Iterator[list[T]]:
    while batch := list(itertools.islice(items, size)):
        yield batch
