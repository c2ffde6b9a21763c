"""Runs an extractor over a video, into the cache."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from actline.errors import InputError
from actline.video import builtin
from actline.video.cache import Entry, append
from actline.video.decoding import Resizer, samples
from actline.video.extractors import Extraction
from actline.video.probe import Video

if TYPE_CHECKING:
    from actline.video.image_model import ImageModel

T = TypeVar("T")


class Pipeline:
    """A row is the image model's features, if there is one, and then the built-in extractor's."""

    def __init__(self, extraction: Extraction, device: str) -> None:
        self._fps = extraction.sample_fps
        self._name = extraction.extractor
        self.model: ImageModel | None = None
        if (folder := extraction.model_folder()) is not None:
            from actline.video import image_model

            self.model = image_model.ImageModel(extraction.extractor, folder, device)
        self.width = builtin.WIDTH + (self.model.width if self.model else 0)
        # On a CPU, a larger batch only falls out of its caches.
        self.batch_size = 4 if self.model and device == "cpu" else 32

    def fill(self, entry: Entry, video: Video, stop: int, report: Callable[[int], None]) -> None:
        """Extract what is missing of the first `stop` frames. `report` hears of each batch."""
        with entry.locked():
            if (start := entry.n_done()) >= stop:
                return
            with (
                entry.appending(self.width) as file,
                contextlib.closing(self.rows(video, start, stop)) as batches,
            ):
                for rows in batches:
                    append(file, rows)
                    report(len(rows))

    def rows(self, video: Video, start: int, stop: int) -> Generator[NDArray[Any], None, None]:
        """The features of frames `start` to `stop`, a batch at a time."""
        known = min(start, 1)  # motion needs the frame before
        before = None
        for rows, pixels in _ahead(self._batches(video, start - known, stop)):
            if self.model is not None:
                seen, before = self.model.describe(np.stack(pixels), before)
                if not np.isfinite(seen).all():
                    raise InputError(
                        f"The extractor {self._name} gives NaN or infinite values for "
                        f"{video.path}. Choose another extractor or --device."
                    )
                rows = np.concatenate([seen, rows], axis=1)
            yield rows[known:]
            known = 0

    def _batches(
        self, video: Video, start: int, stop: int
    ) -> Iterator[tuple[NDArray[Any], list[NDArray[np.uint8]]]]:
        """The built-in features, and small pictures for the image model."""
        describe = builtin.Describer(video.orientation)
        resize = self.model and Resizer(video.orientation, self.model.side)
        small = (
            (describe(sample), resize(sample.picture) if resize else None)
            for sample in samples(video, self._fps, start, stop)
        )
        while batch := list(itertools.islice(small, self.batch_size)):
            yield np.stack([row for row, _ in batch]), [p for _, p in batch if p is not None]


@functools.lru_cache(maxsize=1)
def pipeline_for(extraction: Extraction, device: str) -> Pipeline:
    """The last one is kept, so that predicting video after video loads the image model once."""
    return Pipeline(extraction, device)


def _ahead(items: Iterator[T]) -> Iterator[T]:
    """Another thread makes each item while the one before is used, so decoding costs no time."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(lambda: next(items, None))
        while (item := coming.result()) is not None:
            coming = thread.submit(lambda: next(items, None))
            yield item
