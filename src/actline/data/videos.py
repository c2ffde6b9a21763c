"""A dataset's videos: finding them, and lining its annotations up with them."""

import dataclasses
import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from actline.data.features import VideoFeatures
from actline.data.label_files import files_by_id
from actline.data.lengths import TOLERATED_FRAMES, LabelFrames
from actline.data.options import DataOptions
from actline.errors import Faults, InputError, format_count, format_list, notice, suggest_spelling
from actline.extras import require
from actline.files import read_versioned, visible_files, write_json
from actline.formats.annotation import UNSTATED_FPS, Annotation
from actline.limits import MIN_SAMPLE_FPS
from actline.timeline import (
    Segment,
    Tag,
    Timeline,
    frame_at,
    frame_count,
    rate_needed,
    with_gaps_labelled,
)
from actline.video.extractors import BUILTIN, DEFAULT_EXTRACTOR, Extraction
from actline.video.probe import BrokenVideo, Video, is_video, picture_edges, probe, report_hdr

# --- Which video files a dataset has, and whether its features come from them.


RECORD = "extraction.json"  # in a folder of features that `extract -o` wrote
FORMAT_VERSION = 1


def find_videos(root: Path, faults: Faults | None = None) -> dict[str, Path]:
    files = visible_files(root / "videos") if (root / "videos").is_dir() else []
    return files_by_id(filter(is_video, files), faults=faults)


def recorded_extraction(folder: Path) -> Extraction | None:
    """How the features in a folder were made, if actline made them."""
    if not (folder / RECORD).is_file():
        return None
    document = read_versioned(folder / RECORD, FORMAT_VERSION)
    del document["format_version"]
    return Extraction.from_document(document, str(folder / RECORD))


def record_extraction(folder: Path, extraction: Extraction) -> None:
    write_json(folder / RECORD, {"format_version": FORMAT_VERSION} | dataclasses.asdict(extraction))


def uses_feature_files(root: Path, videos: Collection[str], options: DataOptions) -> bool:
    """The files in features/ come first, unless the options ask for features made another way."""
    if not (asked := options.of_videos):
        return True
    made = recorded_extraction(root / "features")
    if made is not None and made.options | asked == made.options:
        return True
    if made is not None and not videos:
        raise InputError(
            f"The features of {root} were made with {made}, and it has no videos to make others "
            f"from. Put them in videos/, or leave out `{'` and `'.join(asked)}`."
        )
    return False


# --- Lines a dataset's annotations up with its videos, at one rate.


_OVERRUN_S = 0.5  # annotation tools show a file to the end of its sound, which may be later
_OTHER_CUT_S = 2.0
_SAME_RATE = 0.002  # 30 passes for 29.97


@dataclass(frozen=True)
class Footage:
    extraction: Extraction
    features: dict[str, VideoFeatures]
    annotations: dict[str, Annotation]  # all in seconds
    label_frames: dict[str, LabelFrames] = field(default_factory=dict)
    broken: dict[str, str] = field(default_factory=dict)  # what is wrong with each such video
    others: dict[Path, Video] = field(default_factory=dict)  # of further cameras

    @property
    def videos(self) -> dict[Path, Video]:
        return {f.video.path: f.video for f in self.features.values()} | self.others


def read_footage(
    paths: Mapping[str, Path],
    annotations: Mapping[str, Annotation],
    options: DataOptions,
    faults: Faults,
    *,
    recorded: Extraction | None = None,
    extracted: Collection[str] = (),
    tags: Iterable[Sequence[Tag]] = (),
) -> Footage:
    """The `extracted` recordings have feature files, made as `recorded` says, as the rest are.

    `tags` are each recording's in tags.csv.
    """
    by_own_frames = {n for n, a in annotations.items() if not a.in_seconds and not options.fps}
    needed = {n: path for n, path in paths.items() if n not in extracted or n in by_own_frames}
    videos, broken = probe_videos(needed, faults)

    timed: dict[str, Annotation] = {}
    label_frames: dict[str, LabelFrames] = {}
    for name, annotation in annotations.items():
        if name in broken:
            continue
        with faults.collect(name):
            if name in by_own_frames and name not in videos and name not in extracted:
                raise InputError(
                    f"{annotation.path} has no video: nothing in videos/ is named {name}"
                    f"{suggest_spelling(name, paths)}. Rename it, or remove it. Without its video, "
                    "a file that counts frames needs `fps`."
                )
            timed[name], frames = _in_seconds(annotation, videos.get(name), options)
            label_frames |= {name: frames} if frames else {}

    if options.extractor == BUILTIN and options.detail:
        notice("`detail` changes nothing here, since the built-in extractor has no image model.")
    steps = [s for a in timed.values() for s in a.timeline if s.label not in options.background]
    steps = steps or [s for own in (*tags, *(a.tags for a in timed.values())) for s in _span(own)]
    extraction = recorded or Extraction(
        extractor=options.extractor or DEFAULT_EXTRACTOR,
        detail="full" if options.extractor == BUILTIN else options.detail or "fast",
        crop=options.crop,
        sample_fps=options.sample_fps or choose_sample_fps(steps, [v.fps for v in videos.values()]),
    )
    _report_rate(extraction.sample_fps, timed, videos.values())
    _report_short_labels(annotations, timed, videos)
    features = {n: VideoFeatures(v, extraction) for n, v in videos.items() if n not in extracted}
    return Footage(extraction, features, timed, label_frames, broken)


def report_broken(faults: Collection[str]) -> None:
    for fault in faults:
        notice(f"{fault} It is left out.")


def probe_videos(
    paths: Mapping[str, Path], faults: Faults
) -> tuple[dict[str, Video], dict[str, str]]:
    videos, broken = {}, {}
    with faults.collect():
        for name, path in paths.items():
            require("av", f"Reading the videos in {path.parent}")
            try:
                videos[name] = probe(path)
            except BrokenVideo as error:
                broken[name] = str(error)
    report_broken(broken.values())
    report_hdr([video.path for video in videos.values() if video.is_hdr])
    return videos, broken


def _in_seconds(
    annotation: Annotation, video: Video | None, options: DataOptions
) -> tuple[Annotation, LabelFrames | None]:
    """A file that counts frames counts them at --fps, or else counts its video's own."""
    rate = options.fps or UNSTATED_FPS
    timeline, tags, unlabelled = annotation.timeline, annotation.tags, annotation.unlabelled
    n_labels = 0 if annotation.in_seconds else frame_count(timeline.duration, rate)
    edges = np.arange(n_labels + 1) / rate
    if not annotation.in_seconds and _counts_own_frames(annotation, n_labels, video, options.fps):
        if video is None:
            raise rate_needed(f"{annotation.path} counts frames and has no video, so reading it")
        edges = picture_edges(video)
        _check_count(annotation, n_labels, video, len(edges) - 1)
        annotation = annotation.ended_at((len(edges) - 1) / rate)
        numbers = np.arange(len(edges))
        timed = annotation.retime(lambda time: float(np.interp(time * rate, numbers, edges)))
        timeline, tags, unlabelled = timed.timeline, timed.tags, timed.unlabelled
    elif video is not None:
        _check_length(annotation, video, options.fps)
        _report_other_length(annotation, video)
        annotation = annotation.ended_at(video.duration)
        timeline, tags = annotation.timeline, annotation.tags
        timeline = timeline.until(min(timeline.duration, video.duration))

    label_frames = None
    if annotation.per_frame:
        whole = annotation.timeline
        if options.gap_label is not None and not annotation.partial:
            whole = with_gaps_labelled(whole, options.gap_label, rate)
        middles = np.interp(np.arange(n_labels) + 0.5, np.arange(len(edges)), edges)
        label_frames = LabelFrames(whole, rate, middles)
        if video is not None and timeline:  # its last label holds for the few frames that it lacks
            *earlier, last = timeline
            if last.end == timeline.duration:
                timeline = Timeline([*earlier, dataclasses.replace(last, end=video.duration)])
    timed = dataclasses.replace(
        annotation,
        timeline=timeline,
        tags=tags,
        unlabelled=unlabelled,
        per_frame=False,
        counts_frames=False,
    )
    return timed if video is None else dataclasses.replace(timed, unfinished=None), label_frames


def is_own_rate(video: Video, fps: float | None) -> bool:
    """Stating the rate that a video has is the same as stating none."""
    return fps is None or math.isclose(fps, video.fps, rel_tol=_SAME_RATE)


def _counts_own_frames(
    annotation: Annotation, n_labels: int, video: Video | None, fps: float | None
) -> bool:
    if fps is None or video is None or not is_own_rate(video, fps):
        return fps is None
    excess = n_labels - (len(picture_edges(video)) - 1)
    return (abs(excess) if annotation.per_frame else excess) <= TOLERATED_FRAMES


def _check_count(annotation: Annotation, n_labels: int, video: Video, n_pictures: int) -> None:
    excess = n_labels - n_pictures
    if (abs(excess) if annotation.per_frame else excess) > TOLERATED_FRAMES:
        raise InputError(
            f"{annotation.path} counts {n_labels} frames, but {video.path} has {n_pictures}. If "
            f"the labels are at another rate ({n_labels / video.duration:.3g} fps would fit), "
            "state it with `fps`."
        )


def _check_length(annotation: Annotation, video: Video, fps: float | None) -> None:
    end, slack = annotation.timeline.duration, _OVERRUN_S
    if annotation.per_frame and fps:
        slack = max(slack, TOLERATED_FRAMES / fps)
    elif annotation.timeline:
        end = annotation.timeline[-1].end  # a file may state a length of its own
    if end > video.duration + slack or (annotation.per_frame and end < video.duration - slack):
        in_seconds = "that the times are in seconds: a table of frames needs start_frame,end_frame"
        unit = in_seconds if annotation.in_seconds else "`fps`"
        raise InputError(
            f"{annotation.path} runs to {end:g} s, but {video.path} ends at {video.duration:g} s. "
            f"Check that they belong together, and check {unit}."
        )


def _report_other_length(annotation: Annotation, video: Video) -> None:
    """Labels that were made on another cut of a video may fit inside it, and yet be shifted."""
    stated = annotation.media_s if annotation.in_seconds else None
    if stated and abs(stated - video.duration) > max(_OTHER_CUT_S, 0.01 * stated):
        notice(
            f"{annotation.path} was made on {stated:g} s of video, but {video.path} lasts "
            f"{video.duration:g} s. If that is another cut, or one of several played in turn, the "
            "labels may be shifted: use the video that was annotated."
        )


def _report_short_labels(
    written: Mapping[str, Annotation], timed: Mapping[str, Annotation], videos: Mapping[str, Video]
) -> None:
    """One file that counts frames may stop early. When all do, they count at another rate."""
    shares = [
        timed[name].timeline.duration / videos[name].duration
        for name, annotation in written.items()
        if not annotation.in_seconds and name in videos and name in timed and annotation.timeline
    ]
    if shares and max(shares) < 0.75:
        notice(
            f"The labels count frames, and none reach past {max(shares):.0%} of their video. "
            "If they should reach the end, state their rate with `fps`."
        )


def _report_rate(
    fps: float, annotations: Mapping[str, Annotation], videos: Collection[Video]
) -> None:
    steps = (step for annotation in annotations.values() for step in annotation.timeline)
    if lost := [s.label for s in steps if frame_at(s.start, fps) == frame_at(s.end, fps)]:
        notice(
            f"At {fps:g} fps, no frame falls within {format_count(len(lost), 'short step')} "
            f"({format_list(dict.fromkeys(lost), 3)}). If they matter, raise `sample_fps`."
        )
    if videos and fps > 1.1 * (fastest := max(video.fps for video in videos)):
        notice(
            f"The videos have at most {fastest:g} pictures a second, so reading them at {fps:g} "
            "fps repeats pictures. Lower `sample_fps`."
        )


# --- Chooses the rate at which videos are read.


_FRAMES_IN_A_SHORT_STEP = 3
# Few, so that one more annotation seldom changes the rate, and with it every cached feature.
_RATES = (1.0, 2.0, 5.0, 10.0, 15.0, 30.0, 60.0, 120.0, 240.0)
_WITHOUT_STEPS = 5.0


def _span(tags: Sequence[Tag]) -> list[Segment]:
    """Give a rough step for each tag, which reaches halfway to the tags on either side."""
    ordered = sorted(tags)
    edges = [(before.time + after.time) / 2 for before, after in itertools.pairwise(ordered)]
    spans = zip(edges, edges[1:], ordered[1:], strict=False)
    return [Segment(start, end, tag.label) for start, end, tag in spans if start < end]


def choose_sample_fps(steps: Iterable[Segment], own_rates: Collection[float]) -> float:
    """The lowest that gives the short steps of every class a few frames, or else the videos' own.

    A class's short steps are its lower quartile, so a slip of the mouse decides nothing.
    """
    durations = defaultdict(list)
    for step in steps:
        durations[step.label].append(step.duration)
    rate = _WITHOUT_STEPS
    if durations:
        short = min(float(np.percentile(found, 25)) for found in durations.values())
        enough = (r for r in _RATES if r * short >= _FRAMES_IN_A_SHORT_STEP - 1e-6)
        rate = next(enough, _RATES[-1])
    # Just below the videos' own rate, pictures would be skipped for next to no saving.
    own = round(statistics.median_low(own_rates), 3) if own_rates else np.inf
    return max(own, MIN_SAMPLE_FPS) if rate > 0.9 * own else rate
