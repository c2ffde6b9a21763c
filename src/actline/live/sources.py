"""What `actline watch` follows: rows of numbers, a file or a stream."""

import io
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from actline.data.feature_rows import feature_rows
from actline.data.video_features import VideoFeatures
from actline.errors import InputError, notice
from actline.live.streams import Broadcast, is_stream
from actline.live.watcher import Update, Watcher
from actline.training.card import frames_of
from actline.video.pipeline import pipeline_for


def from_rows(watcher: Watcher, file: io.BufferedIOBase, name: str) -> Iterator[Update]:
    card = watcher._card
    assert card.feature_width is not None
    return map(watcher.feed, feature_rows(file, name, card.feature_width, card.feature_names))


def from_address(watcher: Watcher, source: str) -> Iterator[Update]:
    if is_stream(source):
        if watcher._card.extraction is None and "://" not in source:
            return _from_pipe(watcher, source)
        return _from_stream(watcher, Broadcast(source, watcher._fps))
    if not Path(source).exists():
        raise InputError(
            f"{source}: no such file. Give a video, a feature file, a stream's URL, webcam://0, "
            "or - for stdin."
        )
    return _from_file(watcher, Path(source))


def _from_pipe(watcher: Watcher, source: str) -> Iterator[Update]:
    with Path(source).open("rb") as file:
        yield from from_rows(watcher, file, source)


def _from_file(watcher: Watcher, path: Path) -> Iterator[Update]:
    recording = watcher._card.recording_of(path, watcher._fps)
    if isinstance(features := recording._features, VideoFeatures):
        pipeline = pipeline_for(features.extraction, watcher._device)
        with closing(pipeline.rows(features.video, 0, features.n_frames)) as batches:
            yield from (watcher.feed(row) for rows in batches for row in rows)
    else:
        yield from map(watcher.feed, frames_of(recording))


def _from_stream(watcher: Watcher, broadcast: Broadcast) -> Iterator[Update]:
    # The image model is loaded first, or the stream would wait for it.
    pipeline = pipeline_for(watcher._card.made_with_for(broadcast.name), watcher._device)
    describe, has_skipped = None, False
    with closing(broadcast.samples()) as samples:
        for sample, is_late in samples:
            if is_late:
                if not has_skipped:
                    notice(
                        f"This machine can't keep up with {broadcast.name}, so frames are skipped. "
                        "A GPU, or a model with a lower --sample-fps, would help."
                    )
                has_skipped = True
                continue
            describe = describe or pipeline.one_by_one(broadcast.orientation, broadcast.name)
            row = describe(sample)
            watcher._skip_to(int(sample.time * watcher._fps))
            yield watcher.feed(row)
