"""The model that a training goes on from, and what it leaves unseen."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from actline.data.dataset import Dataset
from actline.data.folds import group_of, is_block
from actline.data.metadata import HELD, WEIGHTS, ModelConfig, is_model, read_config
from actline.errors import InputError, format_count, format_list, notice
from actline.run_folder import RunFolder, model_folders


@dataclass(frozen=True)
class EarlierModel:
    """A model folder, or a run, in which each fold goes on from the same fold's model."""

    path: Path

    def read_segmenter(self, fold: int | None) -> ModelConfig:
        """Give the segmenter for a fold, which may be one that a forecaster holds."""
        run = RunFolder(self.path)
        own = fold if run.exists and fold in run.trained_folds() else None
        folder = model_folders(self.path, own)[-1]
        config = read_config(folder / HELD if is_model(folder / HELD) else folder)
        if config.kind != "segmenter":
            raise InputError(
                f"`init` goes on from a segmenter, and {self.path} holds none. Leave it out."
            )
        return config

    def compute_fingerprint(self) -> str:
        model_folders(self.path, None)  # refuses what is no model
        if RunFolder(self.path).exists:  # it may gain folds, and stay the same run
            record = RunFolder(self.path).record()
            contents = [repr((record["settings"], record["data"]["fingerprint"])).encode()]
        else:
            contents = [file.read_bytes() for file in sorted(self.path.rglob(WEIGHTS))]
        return hashlib.sha256(b"".join(contents)).hexdigest()[:32]

    def split_unseen(self, dataset: Dataset, number: int) -> tuple[Dataset, Dataset]:
        """Give a fold's two sides, with nothing on the test side that the model has seen.

        Drawn folds change as recordings are added. So what the run held out stays held out, and
        what it trained on is trained on again.
        """
        train, test = dataset.fold(number)
        metadata, pattern = self.read_segmenter(number).metadata, dataset.options.groups
        if not metadata.trained_on:
            raise InputError(
                f"{self.path} doesn't say what it was trained on, so no recording is known to be "
                "unseen. Train from it with `fold='none'`."
            )
        if any(is_block(recording.id) for recording in test):
            is_seen = any(map(metadata.has_seen, train.select_labelled()))
            return train, test.with_recordings(() if is_seen else test)
        if dataset.given_folds:
            if seen := [r.id for r in test if metadata.has_seen(r)]:
                notice(
                    f"Not scored in fold {number}, since `init` has seen them: "
                    f"{format_count(len(seen), 'recording')} ({format_list(seen, 3)})."
                )
            return train, test.select(lambda recording: recording.id not in seen)
        run = RunFolder(self.path)
        before = run.record().get("held_out", {}).get(str(number), ()) if run.exists else ()
        groups = {group_of(r.id, pattern) for r in dataset if r.id in before or r in test}
        groups -= {group_of(r.id, pattern) for r in dataset if metadata.has_seen(r)}
        return (
            train.with_recordings(r for r in dataset if group_of(r.id, pattern) not in groups),
            test.with_recordings(r for r in dataset if group_of(r.id, pattern) in groups),
        )
