"""Which video files a dataset has. Nothing here opens one."""

from pathlib import Path

from actline.data.label_files import files_by_id
from actline.files import visible_files

_SUFFIXES = (
    ".3gp .asf .avi .flv .gif .m2ts .m4v .mkv .mov .mp4 .mpeg .mpg .mts .mxf .ogv .ts .webm .wmv"
)


def find_videos(root: Path) -> dict[str, Path]:
    files = visible_files(root / "videos") if (root / "videos").is_dir() else []
    return files_by_id(path for path in files if path.suffix.lower() in _SUFFIXES.split())
