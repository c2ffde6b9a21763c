"""What is in a file or folder, and what is wrong with it. Nothing here needs torch."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from actline.errors import InputError
from actline.files import unreadable
from actline.inspection.annotations import describe_annotations
from actline.inspection.dataset import describe_dataset
from actline.inspection.problems import listing_problems
from actline.inspection.trained import describe_model, describe_run, is_model
from actline.runs.folder import RunFolder


def describe(path: Path, options: Mapping[str, Any], recording: str | None) -> dict[str, Any]:
    """A JSON document with its `kind` first and its `problems` last."""
    if not path.exists():
        raise unreadable(path, FileNotFoundError())
    if recording is not None and path.is_dir():
        raise InputError(
            f"--recording chooses within a file, and {path} is a folder. Leave it out."
        )
    with listing_problems() as problems:
        if path.is_file():
            kind, facts = "annotations", describe_annotations(path, options, recording, problems)
        elif RunFolder(path).exists:
            kind, facts = "run", describe_run(RunFolder(path), problems)
        elif is_model(path):
            kind, facts = "model", describe_model(path, problems)
        elif models := [m for m in RunFolder(path).models(None) if is_model(m)]:  # a run's fold
            kind, facts = "model", describe_model(models[-1], problems)
        else:
            kind, facts = "dataset", describe_dataset(path, options, problems)
    return {"kind": kind, "path": str(path), **facts, "problems": problems.document()}
