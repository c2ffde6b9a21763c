"""What a run does with each fold to train and score a forecaster."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from actline.data.dataset import Dataset
from actline.devices import pick_device
from actline.errors import InputError, notice
from actline.forecast.fitting import (
    PreparedForecaster,
    get_method,
    prepare_forecaster,
    resolve_forecaster_settings,
)
from actline.forecast.settings import ForecasterSettings
from actline.labelling.pseudo_labels import describe_labels
from actline.metrics.anticipation import OBSERVE
from actline.run_folder import RunFolder, model_folders
from actline.runs.clock import choose_tick, place_cuts, score_on_a_clock
from actline.runs.earlier import EarlierModel
from actline.runs.job import PreparedFold
from actline.runs.load import load_fitted
from actline.runs.protocols import (
    RecognisedLabels,
    check_fractions,
    check_unseen,
    parse_observe,
    score_fractions,
)
from actline.runs.tag_scores import check_forecasts_tags, score_forecaster_on_tags
from actline.segment.inference import FittedSegmenter
from actline.settings import check_value


class AnticipationJob:
    kind = "forecast"

    def __init__(self, settings: Mapping[str, Any], device: str, where: str) -> None:
        own = {name.replace("-", "_"): value for name, value in settings.items()}
        self.device, self._observe = device, parse_observe(own.pop("observe", OBSERVE))
        folder = check_value(own.pop("observed_from", None), str | None, "observed_from")
        self._recognised = None if folder is None else RecognisedLabels(Path(folder), self._observe)
        run = check_value(own.pop("segmenter", None), str | None, "segmenter")
        self._segmenters = None if run is None else Path(run)
        init = check_value(own.pop("init", None), str | None, "`init`")
        self.init = None if init is None else EarlierModel(Path(init))
        if init is not None and run is not None:
            raise InputError("`init` trains a segmenter on, and `segmenter` keeps one. Give one.")
        for name in ("segmenter_fingerprint", "init_fingerprint"):
            own.pop(name, None)  # a sweep passes on another job's settings
        if folder is not None:
            own.setdefault("inputs", "labels")

        self._requested = given = resolve_forecaster_settings(own, where)
        method = get_method(given)
        self.settings = dataclasses.asdict(given) | {
            "observe": self._observe,
            "observed_from": folder,
            "observed_fingerprint": self._recognised and self._recognised.fingerprint,
            "segmenter": run,
            "segmenter_fingerprint": run and EarlierModel(Path(run)).compute_fingerprint(),
            "init": init,
            "init_fingerprint": self.init and self.init.compute_fingerprint(),
        }
        self.reads_features = given.inputs != "labels" and (method.learns or bool(run))
        check_protocol(self._recognised, given, length_unknown=given.length_unknown)
        if given.length_unknown and self._observe != OBSERVE:
            notice("`length_unknown` cuts on a clock, so `observe` has no effect.")
        self.scoring_settings: tuple[str, ...] = ("observed_from", "observed_fingerprint")
        if method.serves_both_protocols(given):
            self.scoring_settings += ("length_unknown",)

    def select_needing_features(self, dataset: Dataset) -> Dataset:
        return dataset  # whether it learns from bare videos is settled once it has seen them

    def select_scorable(self, test: Dataset) -> Dataset:
        return test.select_labelled() or test.select_labelled_or_tagged()

    def prepare(
        self, train: Dataset, test: Dataset | None, earlier: Mapping[str, Any] | None = None
    ) -> PreparedFold:
        segmenter, device = self._load_segmenter(train.fold_number), pick_device(self.device)
        init = self.init.read_segmenter(train.fold_number) if self.init else None
        recipe = self._requested.recipe
        if earlier is not None:
            recipe = earlier.get("recipe") or get_method(self._requested).first_recipe

        def prepare_at(observe: float) -> PreparedForecaster:
            requested = dataclasses.replace(self._requested, observe=observe, recipe=recipe)
            return prepare_forecaster(requested, train, device, segmenter, init)

        last = prepare_at(self._observe[-1])
        used, method = last.settings, get_method(last.settings)
        fits: dict[float | None, PreparedForecaster] = {None: last}
        if not method.serves_any_fraction(used):
            fits = {o: last if o == used.observe else prepare_at(o) for o in self._observe}
        if test is not None:
            check_unseen(segmenter, test)
            if used.inputs == "features":
                train.with_recordings([*train.select_labelled(), *test]).check_features()
            if not test.select_labelled():
                check_forecasts_tags(reads_features=used.inputs == "features")
            elif used.length_unknown:
                place_cuts(test, choose_tick(last.metadata, test))
            else:
                check_fractions(test, self._observe, self._recognised)
        how = f" ({used.supervision} supervision, from {used.inputs})" if method.learns else ""
        own = last.segmenter_to_fit[0] if last.segmenter_to_fit else None
        return PreparedFold(
            train=train,
            fits=fits,
            notes={
                "held_out": [recording.id for recording in test or ()],
                "fully_labelled": sorted(last.metadata.work_ends),
                "settings_used": dataclasses.asdict(used) | {"observe": self._observe},
            },
            description=f"{used.model}{how}",
            learnt_from=last.metadata.trained_on,
            labels=describe_labels(own.counts, own.metadata.tag_delay) if own else "",
        )

    def score(self, test: Dataset, folder: Path, *, keep_output: bool) -> dict[str, Any]:
        models: list[Any] = [load_fitted(p, self.device) for p in RunFolder(folder).models(None)]
        output = folder if keep_output else None
        if not test.select_labelled():
            return score_forecaster_on_tags(models[-1], test)
        if self.settings["length_unknown"]:
            # A run from before there were recipes keeps its horizons, so that its folds agree.
            is_recent = "recipe" in RunFolder(folder.parent).record()["settings"]
            tick = choose_tick(models[-1].metadata, test, suits_long_work=is_recent)
            return score_on_a_clock(models[-1], test, tick=tick, output=output)
        return score_fractions(models, test, self._observe, self._recognised, output=output)

    def _load_segmenter(self, fold: int | None) -> FittedSegmenter | None:
        """Load that of the same fold, if `segmenter` is a run that has one."""
        if self._segmenters is None:
            return None
        run = RunFolder(self._segmenters)
        own_fold = fold if run.exists and fold in run.trained_folds() else None
        model = load_fitted(model_folders(run.path, own_fold)[-1], self.device)
        segmenter = model if isinstance(model, FittedSegmenter) else model.segmenter
        if segmenter is None:
            raise InputError(f"{run.path} holds no segmenter. Give a run of `train segment`.")
        return segmenter


def check_protocol(
    recognised: RecognisedLabels | None, settings: ForecasterSettings, *, length_unknown: bool
) -> None:
    if recognised is not None and settings.inputs == "features":
        raise InputError(
            "`observed_from` gives labels to a forecaster, and this one reads features. "
            "Leave it out, or train with `inputs='labels'`."
        )
    if recognised is not None and length_unknown:
        raise InputError(
            "`observed_from` has labels for cuts at fractions, and `length_unknown` cuts on a "
            "clock. Give one of the two."
        )
