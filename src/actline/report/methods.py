"""Groups runs into methods, and names each by what sets it apart."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from actline.report.run import Run

_REPEATS = ("seed", "draw")
_CHOICES = (
    "model",
    "causal",
    "loss",
    "decoder",
    "supervision",
    "inputs",
    "attention",
    "full_fraction",
)
_SWEEPS_NAME = re.compile(r".*-seed\d+-[0-9a-f]{10}")


@dataclass(frozen=True, eq=False)
class Method:
    """Runs that differ only in seed or draw."""

    name: str
    runs: Sequence[Run]

    @property
    def repeats(self) -> str:
        """'draws', 'seeds' or both."""
        varied = (k for k in _REPEATS if len({str(run.settings.get(k)) for run in self.runs}) > 1)
        return " and ".join(f"{key}s" for key in varied)


def methods_of(runs: Sequence[Run]) -> list[Method]:
    groups: list[list[Run]] = []
    for run in runs:
        group = next((g for g in groups if all(_is_repeat(run, other) for other in g)), None)
        if group is None:
            groups.append(group := [])
        group.append(run)
    return [Method(name, group) for name, group in zip(_names(groups), groups, strict=True)]


def flat_settings(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping):
            flat |= flat_settings(value, f"{prefix}{key}.")
        elif value is not None:
            flat[prefix + key] = value
    return flat


def described(run: Run) -> str:
    """'mstcn, ce loss, argmax decoder'."""
    settings = flat_settings(run.settings)
    keys = ("model",) if settings.get("model") == "persist" else _CHOICES
    return ", ".join(_worded(key, settings[key]) for key in keys if settings.get(key))


def _is_repeat(run: Run, other: Run) -> bool:
    a, b = flat_settings(run.given), flat_settings(other.given)
    differing = {key for key in a.keys() | b.keys() if a.get(key) != b.get(key)}
    return run.fingerprint == other.fingerprint and set() < differing <= set(_REPEATS)


def _names(groups: Sequence[Sequence[Run]]) -> list[str]:
    """The folder's name where a person chose it; else the model and the settings that differ."""
    settings = [flat_settings(group[0].settings) for group in groups]

    def words(own: Mapping[str, Any], among: Sequence[Mapping[str, Any]], keys: Any) -> list[str]:
        kin = [o for o in among if o.get("model") == own.get("model")]  # with the same settings
        varied = (
            k
            for k in keys
            if k in own
            and (
                any(o.get(k, own[k]) != own[k] for o in among)
                or (own[k] is not False and any(k not in o for o in kin))
            )
        )
        return [_worded(key, own[key]) for key in varied]

    names = [
        group[0].name
        if len(group) == 1 and not _SWEEPS_NAME.fullmatch(group[0].name)
        else ", ".join([str(own.get("model")), *words(own, settings, _CHOICES[1:])])
        for group, own in zip(groups, settings, strict=True)
    ]
    longer = []
    for name, own in zip(names, settings, strict=True):
        alike = [other for same, other in zip(names, settings, strict=True) if same == name]
        keys = [key for key in own if key not in _REPEATS and not key.endswith("fingerprint")]
        longer.append(", ".join([name, *words(own, alike, keys)[:2]]))
    times = Counter(longer)
    return [
        f"{name} ({longer[: index + 1].count(name)})" if times[name] > 1 else name
        for index, name in enumerate(longer)
    ]


def _worded(key: str, value: Any) -> str:
    if key == "model":
        return str(value)
    if key == "inputs":
        return f"from {value}"
    if key == "full_fraction" and isinstance(value, int | float):
        return f"{100 * value:g}% labelled"
    if isinstance(value, bool):
        return key if value else f"{'not' if key == 'causal' else 'no'} {key}"
    return f"{value} {key}" if key in _CHOICES else f"{key.rpartition('.')[2]} {value}"
