"""What was run."""

from pathlib import PurePath
from typing import Any

from actline.report.methods import flat_settings
from actline.report.parts import Section, Table
from actline.report.study import Study


def settings(study: Study) -> Section:
    columns = []
    for method in study.methods:
        found: dict[str, list[str]] = {}
        for run in method.runs:
            facts = {
                "run": run.name,
                "data": run.data.resolve().name,
                "data fingerprint": run.fingerprint,
            }
            for key, value in (facts | flat_settings(run.settings) | {**run.versions}).items():
                found.setdefault(key, []).append(_text(key, value))
        columns.append({key: ", ".join(dict.fromkeys(texts)) for key, texts in found.items()})
    keys = dict.fromkeys(key for column in columns for key in column)
    rows = [[key, *(column.get(key, "") for column in columns)] for key in keys]
    rows.sort(key=lambda row: len(set(row[1:])) == 1)
    caption = "Those that differ come first." if len(columns) > 1 else ""
    header = ["setting", *(method.name for method in study.methods)]
    table = Table("settings", "Settings and versions", caption, header, rows)
    return Section("Settings", "What it takes to train the same again.", [table])


def _text(key: str, value: Any) -> str:
    is_path = key in ("segmenter", "observed_from")  # a page is passed on; a home folder isn't
    return PurePath(str(value)).name if is_path else str(value)
