"""Predictions as the MS-TCN code and its descendants save them: all frames on one line."""

import re
from pathlib import Path

from actline.formats.annotation import Annotation
from actline.timeline import Timeline

_FRAMES = re.compile(r"^### Frame level recognition: ###\s*(.*)", re.MULTILINE)


def recognises(text: str) -> bool:
    return text.lstrip().startswith("###") and _FRAMES.search(text) is not None


def read(path: Path, text: str, fps: float) -> Annotation:
    labels = _FRAMES.findall(text)[0].split()
    return Annotation(Timeline.from_frames(labels, fps), per_frame=True, path=path)
