"""Which video files a dataset has, and whether its features come from them."""

import dataclasses
from collections.abc import Collection
from pathlib import Path

from actline.data.faults import Faults
from actline.data.label_files import files_by_id
from actline.data.options import DataOptions
from actline.errors import InputError
from actline.files import read_versioned, visible_files, write_json
from actline.video.extractors import Extraction
from actline.video.probe import is_video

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
    return Extraction.stored(document, str(folder / RECORD))


def record_extraction(folder: Path, extraction: Extraction) -> None:
    write_json(folder / RECORD, {"format_version": FORMAT_VERSION} | dataclasses.asdict(extraction))


def uses_feature_files(root: Path, videos: Collection[str], options: DataOptions) -> bool:
    """The files in features/ come first, unless the options ask for features made another way."""
    if options.extractor is None and options.sample_fps is None:
        return True
    made = recorded_extraction(root / "features")
    if (
        made is not None
        and options.extractor in (None, made.extractor)
        and options.sample_fps in (None, made.sample_fps)
    ):
        return True
    if made is not None and not videos:
        raise InputError(
            f"The features of {root} were made with {made}, and it has no videos to make others "
            "from. Put them in videos/, or leave out --extractor and --sample-fps."
        )
    return False
