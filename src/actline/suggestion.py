"""Says which recordings and moments to label next. Without a model it needs no torch."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from actline.data.dataset import Dataset, read_dataset, refuse_options
from actline.data.features import VideoFeatures
from actline.data.model_input import open_input, read_frames
from actline.data.recording import Recording, tag_frame
from actline.errors import InputError, notice
from actline.extraction import extract_needed
from actline.files import StrPath, user_path
from actline.labelling import choosing
from actline.labelling.tokens import describe_briefly
from actline.progress import Listener, report_to, track_recordings
from actline.settings import Count, check_value
from actline.timeline import frame_at
from actline.video.extractors import BUILTIN, Extraction

if TYPE_CHECKING:
    from actline.forecast.forecaster import Forecaster
    from actline.segment.inference import FittedSegmenter
    from actline.segment.segmenter import Segmenter

_TOKENS_IN_A_RECORDING, _MOST_TOKENS = 2000, 200_000


def suggest(
    data: Dataset | StrPath,
    model: "Segmenter | Forecaster | StrPath | None" = None,
    n: int = 10,
    *,
    fold: int | None = None,
    device: str = "auto",
    progress: Listener = False,
    **options: Any,
) -> dict[str, Any]:
    """Say which recordings and moments are most worth labelling next.

    This is `actline suggest`. With a model, it favours the steps that have few labels and the
    moments that the model doubts. Without one, it picks varied recordings and proposes where their
    steps change; it then reads videos with the built-in extractor, and needs no PyTorch.

    Args:
        data: A `Dataset`, or a dataset folder.
        model: A trained segmenter, a forecaster that holds one, or the folder of either.
        n: The most recordings to give, and the most moments.
        fold: Which fold's model to take from a run.
        device: Where a model that is loaded here runs.
        progress: Whether to show progress on stderr, or a function that takes a `Progress`.
        **options: How to read a dataset folder, as for `Dataset.open`.

    Returns:
        What `actline suggest --json` prints, best first. Each of `recordings` has an `id`; those
        with no label at all come first, and those that are fully labelled are left out. Each of
        `moments` has a `recording`, a `time` in seconds, and a `reason`: "change", "rare" or
        "doubtful". With a model it also has the likeliest `label` and its `probability`.

    Example:
        `actline.suggest("kitchen", "steps", n=3)["recordings"][0]["id"]`
    """
    n = check_value(n, Count, "`n`")
    if isinstance(data, Dataset):
        refuse_options(data, options)
    with report_to(progress):
        if model is None:
            if fold is not None:
                raise InputError("`fold` chooses among the models of a run. Give a `model` too.")
            dataset = data if isinstance(data, Dataset) else read_dataset(user_path(data), options)
            return _suggest_by_variety(_select_readable(dataset), n)
        from actline.runs.evaluate import open_as_trained

        segmenter = _open_segmenter(model, fold, device)
        if not isinstance(data, Dataset):
            data = open_as_trained(user_path(data), segmenter.metadata, options)
        return _suggest_by_doubt(data, segmenter, n)


def _open_segmenter(
    model: "Segmenter | Forecaster | StrPath", fold: int | None, device: str
) -> "FittedSegmenter":
    from actline.runs.load import open_model
    from actline.segment.inference import FittedSegmenter

    fitted = open_model(model, fold=fold, device=device).fitted
    segmenter = fitted if isinstance(fitted, FittedSegmenter) else fitted.segmenter
    if segmenter is None:
        raise InputError("This forecaster holds no segmenter. Give a run of `train segment`.")
    return segmenter


def _select_readable(dataset: Dataset) -> Dataset:
    if not dataset.has_features:
        dataset.check_features()  # which says what is missing
    if dataset.fps is None:
        notice("No frame rate is known, so times count frames. State it with `fps`.")
    return dataset.select(lambda recording: recording.feature_source is not None)


def _find_open(recording: Recording, reach: int = 0) -> NDArray[np.bool_]:
    """Say of each frame whether it has neither a label nor a tag within `reach`."""
    is_open = recording.frame_labels(recording.label_names) < 0
    for start, end in recording.feature_source.holes if recording.feature_source else ():
        is_open[frame_at(start, recording.rate) : frame_at(end, recording.rate)] = False
    for frame in (tag_frame(tag, recording) for tag in recording.tags):
        is_open[max(frame - reach, 0) : frame + reach + 1] = False
    return is_open


def _rank(wanting: Sequence[Recording], amounts: NDArray[Any], known: Any, n: int) -> list[int]:
    """Give the positions of the `n` best, with the recordings that have no label first."""
    is_begun, ranked = np.array([bool(r.label_names) for r in wanting]), list[int]()
    for group in (np.flatnonzero(~is_begun), np.flatnonzero(is_begun)):
        if len(group):
            ranked += group[choosing.choose_recordings(amounts[group], known, n)].tolist()
    return ranked[:n]


def _suggest_by_variety(dataset: Dataset, n: int) -> dict[str, Any]:
    wanted = {r.id for r in dataset if _find_open(r).any()}
    if not wanted:
        return {"recordings": [], "moments": []}
    seen = dataset.with_recordings(map(_read_cheaply, dataset))
    seen = extract_needed(seen, seen, "cpu")
    seen.check_features()
    lengths = [recording.n_frames for recording in seen]
    pool = math.ceil(max(np.median(lengths) / _TOKENS_IN_A_RECORDING, sum(lengths) / _MOST_TOKENS))
    rows = dict(
        zip((r.id for r in seen), describe_briefly(map(read_frames, seen), pool), strict=True)
    )
    shares = dict(zip(rows, choosing.count_kinds([*rows.values()]), strict=True))
    wanting = [r for r in dataset if r.id in wanted and r.id in rows]
    known = sum(shares[r.id] for r in dataset if r.label_names and r.id in rows)
    ranked = [
        wanting[i] for i in _rank(wanting, np.array([shares[r.id] for r in wanting]), known, n)
    ]

    def list_changes(recording: Recording) -> list[dict[str, Any]]:
        is_open, frames = _find_open(recording), choosing.find_changes(rows[recording.id])
        return [
            {"recording": recording.id, "time": frame / recording.rate, "reason": "change"}
            for frame in (pool * token for token in frames)
            if frame < len(is_open) and is_open[frame]
        ]

    in_turns = itertools.chain.from_iterable(itertools.zip_longest(*map(list_changes, ranked)))
    return {"recordings": [{"id": r.id} for r in ranked], "moments": [*filter(None, in_turns)][:n]}


def _read_cheaply(recording: Recording) -> Recording:
    """Give a filmed recording the built-in extractor's features, which need no image model."""
    for own in recording.feature_source.videos if recording.feature_source else ():
        made = Extraction(
            extractor=BUILTIN, sample_fps=own.extraction.sample_fps, crop=own.extraction.crop
        )
        return Recording(recording.id, VideoFeatures(own.video, made), fps=made.sample_fps)
    return recording


def _suggest_by_doubt(dataset: Dataset, segmenter: "FittedSegmenter", n: int) -> dict[str, Any]:
    metadata, classes = segmenter.metadata, segmenter.metadata.classes
    wanting = [r for r in _select_readable(dataset) if _find_open(r).any()]
    inputs = dataset.with_recordings(open_input(metadata, r, None) for r in wanting)
    inputs = extract_needed(inputs, inputs, str(segmenter.device))
    if not inputs:
        return {"recordings": [], "moments": []}
    readable = {recording.id for recording in inputs}
    wanting = [recording for recording in wanting if recording.id in readable]
    counts = Counter(one.label for r in dataset for one in (*(r.label_timeline or ()), *r.tags))
    steps = np.array([counts[name] for name in classes])
    typical = float(segmenter.state.priors.typical_duration) * segmenter.settings.stride
    reach = max(1, round(typical / 2))
    durations = (
        np.exp(segmenter.state.priors.log_duration.cpu().numpy()) * segmenter.settings.stride
    )

    amounts, candidates, guesses = [], [], []
    for recording, read in zip(wanting, track_recordings("Reading", inputs), strict=True):
        chances = segmenter.predict_probabilities(read)
        is_open = _find_open(recording, reach)[: len(chances)]
        amounts.append(
            choosing.weigh_by_doubt(chances[is_open]).sum(axis=0) / durations.clip(reach)
        )
        candidates.append(choosing.list_candidates(chances, is_open, steps, reach))
        guesses.append(
            dict(zip(candidates[-1].frames, chances[candidates[-1].frames], strict=True))
        )

    def describe(index: int, frame: int) -> dict[str, Any]:
        chances = guesses[index][frame]
        is_rare = steps[chances.argmax()] < np.median(steps) and chances.max() > 0.5
        return {
            "recording": wanting[index].id,
            "time": (frame + 0.5) / inputs[index].rate,
            "reason": "rare" if is_rare else "doubtful",
            "label": classes[chances.argmax()],
            "probability": float(chances.max()),
        }

    return {
        "recordings": [{"id": wanting[i].id} for i in _rank(wanting, np.array(amounts), steps, n)],
        "moments": list(itertools.starmap(describe, choosing.choose_moments(candidates, steps, n))),
    }
