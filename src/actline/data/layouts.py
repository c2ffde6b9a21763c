"""Tells which layout a dataset's folder has, and reads it with the options that apply."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from actline.data.assembly101 import implied_options, read_assembly101
from actline.data.faults import Faults
from actline.data.folder import Contents, read_folder
from actline.data.label_files import assembly101_root
from actline.data.options import DataOptions
from actline.errors import InputError


def read_layout(
    root: Path, stated: Mapping[str, Any], faults: Faults, *, from_videos: bool
) -> tuple[DataOptions, Contents]:
    """With `from_videos`, no file in features/ takes a video's place."""
    if not root.is_dir():
        problem = "is a file, not a folder" if root.exists() else "does not exist"
        raise InputError(f"{root} {problem}. Give the folder that holds the dataset.")
    if assembly101_root(root) == root:
        options = DataOptions.of(root, implied_options(root), **stated)
        contents = read_assembly101(root, options)
    else:
        options = DataOptions.of(root, **stated)
        contents = read_folder(root, options, faults, from_videos=from_videos)
    if made := contents.extraction:
        options = dataclasses.replace(options, extractor=made.extractor, sample_fps=made.sample_fps)
    elif options.extractor or options.sample_fps:
        faults.add(
            InputError(
                f"An extractor or a sample rate is for videos, and {root} has none in videos/. "
                "Add them, or leave out --extractor and --sample-fps."
            )
        )
        options = dataclasses.replace(options, extractor=None, sample_fps=None)
    return options, contents
