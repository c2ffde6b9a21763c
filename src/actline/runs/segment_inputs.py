"""The files that `segment` is given, of which some may be broken videos."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from actline.data.feature_files import feature_files
from actline.data.footage import report_broken
from actline.data.recording import Recording
from actline.data.videos import find_videos
from actline.errors import InputError
from actline.files import visible_files
from actline.training.card import Card
from actline.training.extraction import extract
from actline.video.probe import BrokenVideo, is_video


class Inputs:
    def __init__(self, paths: Sequence[Path], card: Card, fps: float | None) -> None:
        self.broken: dict[str, BrokenVideo] = {}
        self._opened: list[tuple[Path, Recording]] = []
        for file in [file for path in paths for file in _files(path)]:
            try:
                self._opened.append((file, card.recording_of(file, fps)))
            except BrokenVideo as error:
                self.broken[str(file)] = error

    @property
    def recordings(self) -> list[Recording]:
        return [recording for _, recording in self._opened]

    def check_spared_by(self, outputs: Iterable[Path]) -> None:
        """Features may be a .csv or a .txt, as timelines are."""
        inputs = {_identity(file) for file, _ in self._opened}
        for path in outputs:
            if path.exists() and _identity(path) in inputs:
                raise InputError(f"{path} is an input, which would be lost. Change -o.")

    def extract(self, device: str) -> None:
        """Make the videos' features, and leave out those that then turn out broken."""
        self.broken |= extract((recording._features for recording in self.recordings), device)
        self._opened = [pair for pair in self._opened if str(pair[0]) not in self.broken]
        if not self._opened and len(self.broken) == 1:
            raise next(iter(self.broken.values()))
        report_broken([str(error) for error in self.broken.values()])

    def videos(self) -> list[Path | None]:
        """Each video itself, or that of a dataset's feature file, for a tool or a page to open."""
        files = [(file.absolute(), recording.id) for file, recording in self._opened]
        folders = {file.parent for file, _ in files if file.parent.name == "features"}
        beside = {folder: find_videos(folder.parent) for folder in folders}
        return [
            file if is_video(file) else beside.get(file.parent, {}).get(id) for file, id in files
        ]


def _identity(path: Path) -> tuple[int, int]:
    """The same under any name: a link's, or in another case."""
    status = path.stat()
    return status.st_dev, status.st_ino


def _files(path: Path) -> list[Path]:
    """Of a folder, its videos, since annotations may lie beside them; or else its features."""
    if not path.is_dir():
        return [path]
    inside = visible_files(path)
    if found := [*filter(is_video, inside)] or [*feature_files(inside).values()]:
        return found
    for part in (path / "videos", path / "features"):
        if part.is_dir():
            raise InputError(f"{path} is a dataset. Give {part}.")
    raise InputError(f"{path} holds no video or feature file. Give some, or their folder.")
