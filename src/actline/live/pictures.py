"""Features of pictures that come one at a time, equal to those of the same video in a file."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from actline.errors import InputError
from actline.extras import require
from actline.limits import MAX_PAUSE_S
from actline.settings import checked_value
from actline.video.decoding import Picture, Sampler
from actline.video.extractors import Extraction
from actline.video.pipeline import pipeline_for
from actline.video.probe import Orientation


class Camera:
    """Time counts from the first picture."""

    def __init__(self, extraction: Extraction, device: str) -> None:
        require("av", "Reading pictures")
        self._describe = pipeline_for(extraction, device).one_by_one(Orientation(), "the pictures")
        self._sampler = Sampler(extraction.sample_fps)
        self._first: float | None = None
        self._last = 0.0

    def rows(self, picture: ArrayLike, time: float) -> Iterator[NDArray[Any]]:
        import av

        pixels, time = np.ascontiguousarray(picture), checked_value(time, float, "time")
        if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,) or not pixels.size:
            raise InputError(
                f"A picture must be RGB bytes, uint8 of the shape (rows, columns, 3), not "
                f"{pixels.dtype} of the shape {pixels.shape}."
            )
        if self._first is None:
            self._first = time
        elif not self._last <= time <= self._last + MAX_PAUSE_S:
            raise InputError(
                f"A picture at {time:g} s follows one at {self._last:g} s. Give times in seconds, "
                "rising, and less than an hour apart."
            )
        self._last = time
        # A copy, since a camera's driver fills the same array again.
        frame = av.VideoFrame.from_ndarray(pixels.copy(), format="rgb24")
        return map(self._describe, self._sampler.until(Picture(time - self._first, frame)))
