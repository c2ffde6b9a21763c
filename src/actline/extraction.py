"""Extracts the features that videos still lack, before a model reads them."""

import itertools
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from actline.cluster import Cluster, Workers
from actline.data.dataset import Dataset
from actline.data.features import Features, VideoFeatures
from actline.data.recording import Recording
from actline.data.stream_files import shorten_name
from actline.data.videos import record_extraction, recorded_extraction, report_broken
from actline.errors import ActlineError, Faults, InputError, format_count
from actline.files import StrPath, blame_file, is_out_of_space, is_vacant, replace_file, user_path
from actline.formats.saving import check_output_folder
from actline.progress import Listener, announce, report_to, track
from actline.video.cache import cache_folder
from actline.video.extractors import BUILTIN, Extraction
from actline.video.pipeline import Pipeline, load_pipeline
from actline.video.probe import BrokenVideo, is_video


def extract_features(
    files: Iterable[Features | None], device: str, cluster: Cluster | None = None
) -> dict[str, BrokenVideo]:
    """Extract what is missing. Gives the fault of each video that failed, by its path."""
    left: dict[Extraction, list[VideoFeatures]] = defaultdict(list)
    for features in (video for own in files if own is not None for video in own.videos):
        if features.n_missing:
            left[features.extraction].append(features)
    broken: dict[str, BrokenVideo] = {}
    for extraction, videos in left.items():
        broken |= _extract_videos(extraction, videos, device, cluster)
    return broken


def _extract_videos(
    extraction: Extraction, videos: list[VideoFeatures], device: str, cluster: Cluster | None
) -> dict[str, BrokenVideo]:
    due = list(itertools.accumulate(features.n_missing for features in videos))
    n_frames, n_done = due[-1], 0
    work = f"{format_count(n_frames, 'frame')} of {format_count(len(videos), 'video')}"
    work += f" with {extraction}"
    if cluster is None:
        width = _open_pipeline(extraction, device).width
        work += f", {_format_size(4 * n_frames * width)} of features"
    announce(f"Extracting {work}")
    with track("Extracting", n_frames, "frame") as report:

        def advance(more: int) -> None:
            nonlocal n_done
            report(n_done := n_done + more, None)

        if cluster is not None:
            return _fill_on_workers(cluster, videos, device, advance)
        broken = {}
        for features, n_due in zip(videos, due, strict=True):
            if error := _fill(device, features, advance):
                broken[features.name] = error
            advance(n_due - n_done)  # what a broken video lacks, or what its twin had already done
        return broken


def _open_pipeline(extraction: Extraction, device: str) -> Pipeline:
    if extraction.extractor == BUILTIN:  # which needs no torch
        return load_pipeline(extraction, "cpu")
    from actline.devices import pick_device

    return load_pipeline(extraction, str(pick_device(device)))


def _fill(
    device: str, features: VideoFeatures, report: Callable[[int], None] = lambda n_frames: None
) -> BrokenVideo | None:
    pipeline = _open_pipeline(features.extraction, device)
    try:
        pipeline.fill(features.entry, features.video, features.n_frames, report)
    except BrokenVideo as error:
        return error
    except OSError as error:
        if not is_out_of_space(error):
            raise
        with blame_file(features.entry.path):
            raise
    return None


def _fill_on_worker(device: str, features: VideoFeatures) -> BrokenVideo | None:
    if not features.video.path.exists():  # or it would pass for a broken one, and be left out
        raise InputError(
            f"A worker can't see {features.name}. Keep the videos on a file system that the "
            "workers have too, at the same path."
        )
    return _fill(device, features)


def _fill_on_workers(
    cluster: Cluster, videos: list[VideoFeatures], device: str, advance: Callable[[int], None]
) -> dict[str, BrokenVideo]:
    missing = {features.name: features.n_missing for features in videos}
    # The longest first, so that no worker is left alone with one at the end.
    tasks = {features.name: features for features in sorted(videos, key=lambda f: -missing[f.name])}
    broken = {}
    for name, outcome in cluster.run(_fill_on_worker, device, tasks):
        if isinstance(outcome, BrokenVideo):
            broken[name] = outcome
            advance(missing[name])
        elif isinstance(outcome, InputError | OSError):
            raise outcome
        elif outcome is not None:
            raise ActlineError(f"Extracting {name} failed: {outcome}")
        elif tasks[name].entry.path.exists():
            advance(missing[name])
        else:
            raise InputError(
                f"The workers' cache is not this machine's: {tasks[name].entry.path} is missing "
                "here. Name a folder that all share in the environment variable ACTLINE_CACHE."
            )
    return {name: broken[name] for name in missing if name in broken}


def extract_one(features: Features | None, device: str) -> None:
    for error in extract_features([features], device).values():
        raise error


def extract_needed(
    dataset: Dataset,
    needed: Iterable[Recording],
    device: str,
    cluster: Cluster | None = None,
) -> Dataset:
    """The dataset once the `needed` recordings have features, less those whose video is broken."""
    needed = list(needed)
    broken = extract_features((recording.feature_source for recording in needed), device, cluster)
    if not broken:
        return dataset
    report_broken([str(error) for error in broken.values()])
    if len(broken) == len(needed):
        raise InputError(f"{dataset.name} has no video that can be read. Replace them.")
    return dataset.drop(
        {r.id for r in needed if any(video.name in broken for video in _list_videos(r))}
    )


def _list_videos(recording: Recording) -> list[VideoFeatures]:
    return [] if recording.feature_source is None else recording.feature_source.videos


def _format_size(n_bytes: int) -> str:
    return f"{max(n_bytes / 1e6, 0.1):.1f} MB" if n_bytes < 1e9 else f"{n_bytes / 1e9:.1f} GB"


# --- Extracts a dataset's videos into the cache, and perhaps from there into a folder.


def extract(
    data: StrPath,
    output: StrPath | None = None,
    *,
    device: str = "auto",
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Listener = True,
    **options: Any,
) -> dict[str, Any]:
    """Turn a dataset's videos into features, which training would otherwise do first.

    The features go into the user's cache. After an interruption, the same call goes on where it
    stopped. A video that can't be read is named in a notice, and doesn't stop the others.

    Args:
        data: A dataset folder that has `videos/`.
        output: A folder to which a copy, `<id>.npy`, is also written for each video.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        workers: How many processes to work in. It needs the extra `cluster`.
        scheduler: The address of a Dask scheduler to work on, in place of `workers`.
        progress: Whether to show progress on stderr, or a function that takes a `Progress`.
        **options: How to read the dataset, as for `Dataset.open`: `extractor`, `sample_fps`,
            `detail` and `crop`.

    Returns:
        What `actline extract --json` prints: `extractor`, `sample_fps`, `folder`, `recordings`
        (each with `id`, `frames` and the path of its `features`) and `broken`.

    Example:
        `actline.extract("kitchen", extractor="builtin", sample_fps=5)`
    """
    hired, folder = Workers(workers, scheduler), None if output is None else user_path(output)
    check_output_folder(folder)
    with report_to(progress):
        return _extract_dataset(user_path(data), options, folder, device, hired)


def _extract_dataset(
    root: Path,
    stated: Mapping[str, Any],
    output: Path | None,
    device: str,
    workers: Workers,
) -> dict[str, Any]:
    from actline.devices import count_gpus, pick_device

    if root.is_dir() and not any(map(is_video, (root / "videos").rglob("*"))):
        if root.name == "videos":
            raise InputError(f"{root} is part of a dataset. Give the folder above it.")
        raise InputError(f"{root} has no videos. Put them in {root / 'videos'}.")
    if workers.are_local:
        pick_device(device)
    dataset, contents = Dataset.read(root, stated, Faults(), from_videos=True)
    videos = {
        _name_camera(r.id, spec.name, is_alone=len(own) == 1): video
        for r in dataset
        if (own := _list_videos(r)) and r.feature_source is not None
        for spec, video in zip(r.feature_source.streams, own, strict=True)
    }
    if not videos:
        raise InputError(f"{root} has no video to extract. For folders of them, pass `streams`.")
    extraction = next(iter(videos.values())).extraction.pin()
    if output is not None:
        _check_free(output, extraction)

    with workers.start(count_gpus(device)) as cluster:
        failed = extract_features(videos.values(), device, cluster=cluster)
    report_broken([str(error) for error in failed.values()])
    broken = dict(contents.broken)
    broken |= {name: str(failed[f.name]) for name, f in videos.items() if f.name in failed}
    files = {name: f.entry.path for name, f in videos.items() if name not in broken}
    if output is not None:
        record_extraction(output, extraction)
        for name, cached in files.items():
            files[name] = output / f"{name}.npy"
            with cached.open("rb") as source, replace_file(files[name]) as copy:
                shutil.copyfileobj(source, copy)
    return {
        "extractor": extraction.extractor,
        "sample_fps": extraction.sample_fps,
        "folder": str(output or cache_folder()),
        "recordings": [
            {"id": name, "frames": videos[name].n_frames, "features": str(path)}
            for name, path in files.items()
        ],
        "broken": [{"id": name, "message": message} for name, message in broken.items()],
    }


def _name_camera(recording: str, stream: str, *, is_alone: bool) -> str:
    """With several cameras, each one's features get an ending, by which they are known again."""
    return recording if is_alone else f"{recording}_{shorten_name(stream)}"


def _check_free(output: Path, extraction: Extraction) -> None:
    recorded = recorded_extraction(output)
    if recorded is None and not is_vacant(output):
        raise InputError(f"{output} holds files that `extract` didn't write. Choose a new folder.")
    if recorded is not None and not recorded.gives_same_as(extraction):
        raise InputError(
            f"{output} holds features made with {recorded}, which don't mix with these, made with "
            f"{extraction}. Choose a new folder, or delete that one."
        )
