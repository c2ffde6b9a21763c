"""Which video files a dataset has. Nothing here opens one."""

from pathlib import Path

from actline.data.label_files import files_by_id
from actline.files import visible_files
from actline.formats.media import VIDEO_SUFFIXES


def find_videos(root: Path) -> dict[str, Path]:
    files = visible_files(root / "videos") if (root / "videos").is_dir() else []
    return files_by_id(path for path in files if path.suffix.lower() in VIDEO_SUFFIXES)
