"""A sweep file, and the rows that it stands for."""

import itertools
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from actline.errors import InputError
from actline.limits import MAX_RUNS
from actline.settings import Whole, checked, read_toml
from actline.video.extractors import extractor_named

FORMAT_VERSION = 1

_PATHS = ("data", "observed_from", "segmenter")  # settings that are relative to the sweep file


@dataclass(frozen=True)
class Row:
    name: str
    data: Path
    settings: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Spec:
    """Each of `rows` is crossed with every point of `grid`, on top of `settings`."""

    task: Literal["segment", "forecast"] = "segment"
    data: str | None = None
    title: str | None = None
    folds: tuple[Whole, ...] | None = None  # None is all of them
    seeds: tuple[Whole, ...] = (0,)
    draws: tuple[Whole, ...] | None = None  # of the fully labelled set
    development_fold: Whole | None = None  # the tables are repeated without it
    settings: dict[str, Any] = field(default_factory=dict)
    grid: dict[str, Any] = field(default_factory=dict)
    rows: tuple[dict[str, Any], ...] = ()
    format_version: Whole = FORMAT_VERSION

    @classmethod
    def read(cls, path: Path) -> Self:
        document = read_toml(path)
        if document.get("format_version", FORMAT_VERSION) != FORMAT_VERSION:
            raise InputError(f"{path} is in a later format than {FORMAT_VERSION}. Upgrade actline.")
        if document.get("folds") == "all":
            del document["folds"]
        spec = cls(**checked(cls, document, str(path)))
        for name, values in (("folds", spec.folds), ("seeds", spec.seeds), ("draws", spec.draws)):
            if values is not None and (not values or len(set(values)) < len(values)):
                raise InputError(f"{path}: {name} must list one or more numbers, each once.")
        if spec.draws and spec.task != "forecast":
            raise InputError(f'{path}: draws are for task = "forecast". Leave them out.')
        return spec

    def expanded(self, path: Path, data: Path | None) -> list[Row]:
        """The rows of the table. `data` takes the place of the file's own."""
        axes = dict(_leaves(self.grid))
        size = len(self.seeds) * len(self.draws or (0,)) * max(len(self.rows), 1)
        for key, values in axes.items():
            if not isinstance(values, list) or not values:
                raise InputError(
                    f"{path}: grid.{'.'.join(key)} must be a list of values to try. "
                    "Put a fixed value under [settings]."
                )
            size *= len(values)
        if size > MAX_RUNS:
            raise InputError(
                f"{path} asks for {size:,} runs a fold; the most is {MAX_RUNS:,}. "
                "List fewer values under [grid], or fewer seeds."
            )

        rows = [
            self._row(dict(_leaves(own)), dict(zip(axes, point, strict=True)), path, data)
            for own in self.rows or ({},)
            for point in itertools.product(*axes.values())
        ]
        for name, times in Counter(row.name for row in rows).items():
            if times > 1:
                raise InputError(
                    f"{path}: {times} rows are called {name!r}. Name each its own way."
                )
        return rows

    def _row(
        self,
        own: dict[tuple[str, ...], Any],
        point: dict[tuple[str, ...], Any],
        path: Path,
        data: Path | None,
    ) -> Row:
        name = own.pop(("name",), None)
        for twice in own.keys() & point.keys():
            raise InputError(
                f"{path}: {'.'.join(twice)} is both in a row and in the grid. Keep one."
            )
        described = point if name else own | point
        parts = [str(name)] if name else []
        parts += [f"{key[-1]}={_as_written(value)}" for key, value in described.items()]

        settings = _nested(dict(_leaves(self.settings)) | own | point, path)
        for key in ("fold", "seed", *(["draw"] if self.draws else [])):
            if key in settings:
                raise InputError(
                    f"{path}: list the {key}s at the top of the file, as {key}s = [1]."
                )
        for key in _PATHS:
            if key in settings:
                settings[key] = str(path.parent / str(settings[key]))
        if "extractor" in settings:
            settings["extractor"] = extractor_named(str(settings["extractor"]), path.parent)
        folder = settings.pop("data", None) or (self.data and path.parent / self.data)
        if data and ("data",) not in own | point:
            if folder and "observed_from" in settings:
                settings["observed_from"] = _moved(settings["observed_from"], Path(folder), data)
            folder = data
        if not folder:
            raise InputError(f'{path} names no dataset. Add data = "FOLDER", or pass --data.')
        return Row(", ".join(parts) or "default", Path(folder), settings)


def _moved(path: str, old: Path, new: Path) -> str:
    """What lies in a dataset's folder goes where the dataset goes."""
    return str(new / Path(path).relative_to(old)) if Path(path).is_relative_to(old) else path


def _leaves(table: Mapping[str, Any]) -> list[tuple[tuple[str, ...], Any]]:
    """Nested tables as paths, so that a row can change one option and keep the others."""
    leaves = []
    for key, value in table.items():
        inner = _leaves(value) if isinstance(value, Mapping) else [((), value)]
        leaves += [((key.replace("-", "_"), *rest), leaf) for rest, leaf in inner]
    return leaves


def _nested(leaves: Mapping[tuple[str, ...], Any], path: Path) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for (*parents, last), value in leaves.items():
        inner = table
        for parent in parents:
            inner = inner.setdefault(parent, {})
            if not isinstance(inner, dict):
                raise InputError(f"{path}: {parent} is given both as a value and as a table.")
        inner[last] = value
    return table


def _as_written(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
