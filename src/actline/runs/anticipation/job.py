"""What a run does with each fold to train and score a forecaster."""

import dataclasses
import hashlib
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from actline.data.dataset import Dataset
from actline.errors import InputError, notice
from actline.forecast.forecaster import Forecaster
from actline.forecast.settings import PERSIST, PLANNER, ForecasterSettings
from actline.metrics.anticipation import OBSERVE
from actline.runs.anticipation.clock import checked_clock, score_on_a_clock
from actline.runs.anticipation.fractions import check_fractions, checked_fractions, score_fractions
from actline.runs.anticipation.recognised import Recognised
from actline.runs.anticipation.shown import check_unseen
from actline.runs.folder import RunFolder
from actline.runs.job import Occasion, fit_into
from actline.runs.load import load_folder, model_folders
from actline.segment.segmenter import Segmenter
from actline.settings import checked, checked_value
from actline.training.model_folder import WEIGHTS

_SHARED = "shared"  # what a fold's models have in common, while they are trained


class AnticipationJob:
    kind = "forecast"

    def __init__(self, settings: Mapping[str, Any], device: str, where: str) -> None:
        own = {name.replace("-", "_"): value for name, value in settings.items()}
        self.device, self._observe = device, checked_fractions(own.pop("observe", OBSERVE))
        folder = checked_value(own.pop("observed_from", None), str | None, "observed_from")
        self._recognised = None if folder is None else Recognised(Path(folder), self._observe)
        run = checked_value(own.pop("segmenter", None), str | None, "segmenter")
        self._segmenters = None if run is None else Path(run)
        own.pop("segmenter_fingerprint", None)  # a sweep passes on another job's settings
        self._own = checked(ForecasterSettings, own, where)
        if folder is not None:
            self._own.setdefault("inputs", "labels")

        untrained = Forecaster(**self._own, device=device)
        self._used = given = untrained._given
        self.settings = untrained.settings | {
            "observe": self._observe,
            "observed_from": folder,
            "observed_fingerprint": self._recognised and self._recognised.fingerprint,
            "segmenter": run,
            "segmenter_fingerprint": self._segmenters and _fingerprint(self._segmenters),
        }
        self.reads_features = given.inputs != "labels" and (given.model != PERSIST or bool(run))
        check_protocol(self._recognised, given, length_unknown=given.length_unknown)
        if given.length_unknown and self._observe != OBSERVE:
            notice("--length-unknown cuts on a clock, so --observe has no effect.")
        self.scoring_settings: tuple[str, ...] = ("observed_from", "observed_fingerprint")
        if given.model == PLANNER and not given.hides_labels and given.supervision is None:
            self.scoring_settings += ("length_unknown",)  # one planner serves both protocols

    @property
    def uses_unlabelled(self) -> bool:
        return self._used.uses_unlabelled

    def check(self, train: Dataset, test: Dataset | None) -> dict[str, Any]:
        for forecaster in self._forecasters(train).values():
            card = forecaster._check(train)
        self._used = forecaster._settings
        if test is not None:
            check_unseen(forecaster, test)
            if self._used.inputs == "features":
                train._subset([*train._labelled(), *test])._checked_width()
            if self._used.length_unknown:
                checked_clock(card, test)
            else:
                check_fractions(test, self._observe, self._recognised)
        used = forecaster.settings | {"observe": self._observe}
        return {"fully_labelled": sorted(card.work_ends), "settings_used": used}

    def describe(self) -> str:
        used = self._used
        if used.model == PERSIST:
            return PERSIST
        return f"{used.model} ({used.supervision} supervision, from {used.inputs})"

    def train(self, train: Dataset, folder: Path, occasion: Occasion) -> None:
        occasion = dataclasses.replace(occasion, shared=occasion.shared or folder / _SHARED)
        for observe, forecaster in self._forecasters(train).items():
            place, title = folder, occasion.title
            if observe is not None:
                place, title = folder / f"observe-{observe:g}", f"{title} observe {observe:g},"
            fit_into(forecaster, train, place, dataclasses.replace(occasion, title=title))
        shutil.rmtree(folder / _SHARED, ignore_errors=True)

    def score(self, test: Dataset, folder: Path, *, keep_output: bool) -> dict[str, Any]:
        models: list[Any] = [load_folder(p, self.device) for p in RunFolder(folder).models(None)]
        output = folder if keep_output else None
        if self.settings["length_unknown"]:
            return score_on_a_clock(models[-1], test, output=output)
        return score_fractions(models, test, self._observe, self._recognised, output=output)

    def _forecasters(self, train: Dataset) -> dict[float | None, Forecaster]:
        """Untrained: one for each observed fraction, or under None one that serves them all."""
        segmenter = self._segmenter_for(train._fold_number)
        made: dict[float | None, Forecaster] = {
            o: Forecaster(**self._own, observe=o, segmenter=segmenter, device=self.device)
            for o in self._observe
        }
        last = made[self._observe[-1]]
        return {None: last} if last._given.for_data(train).serves_any_fraction else made

    def _segmenter_for(self, fold: int | None) -> Segmenter | None:
        """That of the same fold, if `--segmenter` is a run that has one."""
        if self._segmenters is None:
            return None
        run = RunFolder(self._segmenters)
        own_fold = fold if run.exists and fold in run.trained_folds() else None
        model = load_folder(model_folders(run.path, own_fold)[-1], self.device)
        segmenter = model if isinstance(model, Segmenter) else model.segmenter
        if segmenter is None:
            raise InputError(f"{run.path} holds no segmenter. Give a run of `train segment`.")
        return segmenter


def check_protocol(
    recognised: Recognised | None, settings: ForecasterSettings, *, length_unknown: bool
) -> None:
    if recognised is not None and settings.inputs == "features":
        raise InputError(
            "--observed-from gives labels to a forecaster, and this one reads features. "
            "Leave it out, or train with --inputs labels."
        )
    if recognised is not None and length_unknown:
        raise InputError(
            "--observed-from has labels for cuts at fractions, and --length-unknown cuts on a "
            "clock. Give one of the two."
        )


def _fingerprint(path: Path) -> str:
    model_folders(path, None)  # refuses what is no model
    if RunFolder(path).exists:  # it may gain folds, and stay the same run
        record = RunFolder(path).record()
        contents = [repr((record["settings"], record["data"]["fingerprint"])).encode()]
    else:
        contents = [file.read_bytes() for file in sorted(path.rglob(WEIGHTS))]
    return hashlib.sha256(b"".join(contents)).hexdigest()[:32]
