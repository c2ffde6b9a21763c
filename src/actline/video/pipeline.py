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

Prepared = tuple[NDArray[Any], Pixels | None]  # built-in features, and the image model's input


class Pipeline:
    """A row is the image model's features, if there is one, and then the built-in extractor's."""

    def __init__(self, extraction: Extraction, device: str) -> None:
        self._fps = extraction.sample_fps
        self._name = extraction.extractor
        self.model: ImageModel | None = None
        if (files := extraction.model_files()) is not None:
            from actline.video import image_model

            self.model = image_model.ImageModel(extraction.extractor, files, device)
        self.width = builtin.WIDTH + (self.model.width if self.model else 0)
        # On a CPU, a larger batch only falls out of its caches.
        self.batch_size = 4 if self.model and device == "cpu" else 32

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
        known = min(start, 1)  # motion needs the frame before
        prepared = map(
            self._preparer(video.orientation), samples(video, self._fps, start - known, stop)
        )
        complete = self._completer(str(video.path))
        for batch in prefetch(_batches(prepared, self.batch_size)):
            yield complete(batch)[known:]
            known = 0

    def one_by_one(self, orientation: Orientation, name: str) -> Callable[[Sample], NDArray[Any]]:
        """For a live source, whose samples can't wait for a batch. They must come in order."""
        prepare, complete = self._preparer(orientation), self._completer(name)
        return lambda sample: complete([prepare(sample)])[0]

    def _preparer(self, orientation: Orientation) -> Callable[[Sample], Prepared]:
        describe = builtin.Describer(orientation)
        resize = self.model and Resizer(orientation, self.model.side)
        return lambda sample: (describe(sample), resize(sample.picture) if resize else None)

    def _completer(self, name: str) -> Callable[[list[Prepared]], NDArray[Any]]:
        before = None

        def complete(batch: list[Prepared]) -> NDArray[Any]:
            nonlocal before
            rows = np.stack([row for row, _ in batch])
            if self.model is None:
                return rows
            pixels = np.stack([picture for _, picture in batch if picture is not None])
            seen, before = self.model.describe(pixels, before)
            if not np.isfinite(seen).all():
                raise InputError(
                    f"The extractor {self._name} gives NaN or infinite values for {name}. "
                    "Choose another extractor or `device`."
                )
            return np.concatenate([seen, rows], axis=1)

        return complete


@functools.lru_cache(maxsize=1)
def load_pipeline(extraction: Extraction, device: str) -> Pipeline:
    """The last one is kept, so that predicting video after video loads the image model once."""
    return Pipeline(extraction, device)


def _batches(items: Iterator[T], size: int) -> Iterator[list[T]]:
    while batch := list(itertools.islice(items, size)):
        yield batch
