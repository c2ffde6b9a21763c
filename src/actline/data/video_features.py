"""A video's features, which lie in the cache once they have been extracted."""

import zlib
from pathlib import Path
from typing import Any, Self

from numpy.typing import NDArray

from actline.data.features import Features
from actline.errors import InputError
from actline.video.cache import Entry
from actline.video.extractors import Extraction
from actline.video.probe import Video


class VideoFeatures(Features):
    """Its length is known at once. Nothing here extracts: `training.extraction` does."""

    extraction: Extraction

    def __init__(self, video: Video, extraction: Extraction, n_frames: int | None = None) -> None:
        self.video, self.extraction = video, extraction
        self.path: Path | None = None
        self.name, self.time_first = str(video.path), True
        self._n_frames = n_frames or video.n_frames(extraction.sample_fps)
        self._entry: Entry | None = None

    @property
    def entry(self) -> Entry:
        if self._entry is None:
            self.extraction = made = self.extraction.pinned()
            self._entry = Entry(made.key(self.video.path), self.video.n_frames(made.sample_fps))
        return self._entry

    @property
    def n_missing(self) -> int:
        return max(self._n_frames - self.entry.n_done(), 0)

    @property
    def n_frames(self) -> int:
        return self._n_frames

    @property
    def stored_shape(self) -> tuple[int, int]:
        return self._stored().shape

    @property
    def checksum(self) -> int:
        """Of what the features are made from, so that it needs no extraction."""
        return zlib.crc32(self.entry.path.name.encode())

    def check(self) -> None:
        self._stored()

    def first(self, n_frames: int) -> Self:
        return type(self)(self.video, self.extraction, min(n_frames, self._n_frames))

    def _stored(self) -> NDArray[Any]:
        if self.n_missing:
            raise InputError(
                f"The features of {self.name} haven't been extracted. Training and predicting do "
                f"that, and so does `actline extract DATA {self.extraction.flags}`."
            )
        return self.entry.rows(self._n_frames)
