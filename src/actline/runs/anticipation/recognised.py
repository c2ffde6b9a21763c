"""What a recogniser made of the observed parts: input at test time, and never for training."""

import hashlib
from collections.abc import Collection, Sequence
from pathlib import Path

from actline.data.lengths import TOLERATED_FRAMES, length_mismatch
from actline.data.recording import Recording
from actline.errors import InputError, listed, notice
from actline.formats.frame_spans import read_spans
from actline.metrics.anticipation import window
from actline.timeline import Segment, Timeline


class Recognised:
    """A folder with an `observed-0.2.csv` (video,start_frame,end_frame,label) for each fraction."""

    def __init__(self, folder: Path, fractions: Sequence[float]) -> None:
        self._paths = {o: folder / f"observed-{o:g}.csv" for o in fractions}
        self._spans = {o: read_spans(path) for o, path in self._paths.items()}
        self.fingerprint = hashlib.sha256(repr(self._spans).encode()).hexdigest()[:32]

    def report_unknown(self, classes: Collection[str]) -> None:
        for observe, by_recording in self._spans.items():
            labels = {span.label for spans in by_recording.values() for span in spans}
            if unknown := sorted(labels - set(classes)):
                notice(
                    f"{self._paths[observe]} has labels that the model lacks: {listed(unknown)}."
                )

    def timeline(self, recording: Recording, observe: float) -> Timeline:
        n_observed, _ = window(recording._n_label_frames, observe, 0)
        if n_observed == 0:  # too short for a recogniser to have said anything
            return Timeline(())
        path, rate = self._paths[observe], recording._rate
        spans = self._spans[observe].get(recording.id)
        if spans is None:
            raise InputError(f"{path} has no rows for {recording.id}. Add each test recording.")
        if abs(spans[-1].end - n_observed) > TOLERATED_FRAMES:
            raise length_mismatch(
                f"{recording.id} in {path}", spans[-1].end, "its observed part", n_observed
            )
        spans = [*spans[:-1], spans[-1]._replace(end=max(spans[-1].end, n_observed))]
        segments = (Segment(span.start / rate, span.end / rate, span.label) for span in spans)
        return Timeline(segments).until(n_observed / rate)
