"""Extracts a dataset's videos into the cache, and perhaps from there into a folder."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from actline.cluster import NO_WORKERS, Workers
from actline.data.dataset import Dataset
from actline.data.faults import Faults
from actline.data.footage import report_broken
from actline.data.video_features import VideoFeatures
from actline.data.videos import find_videos, record_extraction, recorded_extraction
from actline.errors import InputError
from actline.files import is_vacant, replacing_file
from actline.training.devices import gpus_for, pick_device
from actline.training.extraction import extract
from actline.video.cache import cache_folder
from actline.video.extractors import Extraction


def extract_dataset(
    root: Path,
    stated: Mapping[str, Any],
    output: Path | None,
    device: str,
    workers: Workers = NO_WORKERS,
) -> dict[str, Any]:
    """What `extract --json` prints."""
    if root.is_dir() and not find_videos(root):
        if root.name == "videos":
            raise InputError(f"{root} is part of a dataset. Give the folder above it.")
        raise InputError(f"{root} has no videos. Put them in {root / 'videos'}.")
    if workers.are_local:
        pick_device(device)
    dataset, contents = Dataset._read(root, stated, Faults(), from_videos=True)
    videos = {r.id: r._features for r in dataset if isinstance(r._features, VideoFeatures)}
    extraction = next(iter(videos.values())).extraction.pinned()
    if output is not None:
        _check_free(output, extraction)

    with workers.started(gpus_for(device)) as cluster:
        failed = extract(videos.values(), device, cluster=cluster)
    report_broken([str(error) for error in failed.values()])
    broken = dict(contents.broken)
    broken |= {name: str(failed[f.name]) for name, f in videos.items() if f.name in failed}
    files = {name: f.entry.path for name, f in videos.items() if name not in broken}
    if output is not None:
        record_extraction(output, extraction)
        for name, cached in files.items():
            files[name] = output / f"{name}.npy"
            with cached.open("rb") as source, replacing_file(files[name]) as copy:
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


def _check_free(output: Path, extraction: Extraction) -> None:
    recorded = recorded_extraction(output)
    if recorded is None and not is_vacant(output):
        raise InputError(f"{output} holds files that `extract` didn't write. Choose a new folder.")
    if recorded is not None and not recorded.gives_same_as(extraction):
        raise InputError(
            f"{output} holds features made with {recorded}, which don't mix with these, made with "
            f"{extraction}. Choose a new folder, or delete that one."
        )
