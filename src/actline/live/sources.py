"""What `actline watch` follows: rows of numbers, a file or a stream."""

import io
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from actline.data.feature_pipe import feature_rows
from actline.data.features import VideoFeatures
from actline.data.model_input import open_input, read_frames
from actline.data.stream_spec import StreamSpec
from actline.errors import InputError, notice
from actline.extraction import extract_one
from actline.live.streams import Broadcast, is_stream
from actline.live.watcher import Update, Watcher
from actline.video.pipeline import load_pipeline


def until_finished(watcher: Watcher, updates: Iterator[Update]) -> Iterator[Update]:
    yield from updates
    yield from filter(None, [watcher.finish()])


def from_rows(watcher: Watcher, file: io.BufferedIOBase, name: str) -> Iterator[Update]:
    spec, *others = watcher.metadata.stream_specs
    if others or spec.width is None:  # the rows are then the streams' features, side by side
        spec = StreamSpec(width=watcher.metadata.feature_width)
    return map(watcher.feed, feature_rows(file, name, spec, watcher.fps))


def from_address(watcher: Watcher, source: str) -> Iterator[Update]:
    if is_stream(source):
        if watcher.metadata.extraction is None and "://" not in source:
            return _from_pipe(watcher, source)
        return _from_stream(watcher, Broadcast(source, watcher.fps))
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
    recording = open_input(watcher.metadata, path, watcher.fps)
    if isinstance(features := recording.feature_source, VideoFeatures):
        pipeline = load_pipeline(features.extraction, watcher.device)
        with closing(pipeline.rows(features.video, 0, features.n_frames)) as batches:
            yield from (watcher.feed(row) for rows in batches for row in rows)
    else:
        extract_one(features, watcher.device)
        yield from map(watcher.feed_input, read_frames(recording))


def _from_stream(watcher: Watcher, broadcast: Broadcast) -> Iterator[Update]:
    watcher.metadata.check_one_stream(broadcast.name)
    # The image model is loaded first, or the stream would wait for it.
    pipeline = load_pipeline(watcher.metadata.require_extraction(broadcast.name), watcher.device)
    describe, has_skipped = None, False
    with closing(broadcast.samples()) as samples:
        for sample, is_late in samples:
            if is_late:
                if not has_skipped:
                    notice(
                        f"This machine can't keep up with {broadcast.name}, so frames are skipped. "
                        "A GPU, or a model with a lower `sample_fps`, would help."
                    )
                has_skipped = True
                continue
            describe = describe or pipeline.one_by_one(broadcast.orientation, broadcast.name)
            row = describe(sample)
            watcher.skip_to(int(sample.time * watcher.fps))
            yield watcher.feed(row)
