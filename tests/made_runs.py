"""Run folders with chosen predictions, written without any training."""

from dataclasses import replace

import numpy as np

from actline.data.metadata import ModelConfig, describe_unknown_data
from actline.files import write_json
from actline.metrics import score_segmentation
from actline.metrics.tally import Outcome
from actline.run_folder import spans_of, write_outcomes

MARKUP = '<b>cut & "mix"</b>'
AWKWARD = [MARKUP, "</script><!--", "=1+1", r"$\frac{a$  50%_#|", "[резать]"]


def write_run(path, classes, folds, *, fps=2.0, data="kitchen", fingerprint="same", **settings):
    """`folds` is a list of {id: (true, predicted)}, each an array of class indices."""
    train_frames = {name: 1000 // (index + 1) for index, name in enumerate(classes)}
    options = {"fps": fps, "background": ["background"], "tail": None}
    record = {
        "format_version": 1,
        "kind": "segment",
        "settings": {"model": "mstcn", "seed": 0, **settings},
        "settings_used": {"1": {}},
        "versions": {"actline": "0"},
        "data": options | {"fingerprint": fingerprint, "path": str(data)},
    }
    write_json(path / "run.json", record)
    for number, pairs in enumerate(folds, 1):
        folder, (truth, predicted) = path / f"fold-{number}", zip(*pairs.values(), strict=True)
        scores, baseline = (
            score_segmentation(truth, said, classes=classes, train_frames=train_frames)
            for said in (predicted, [np.zeros_like(labels) for labels in truth])
        )
        stored = {"scores": scores, "baseline": baseline, "baseline_name": "commonest class"}
        write_json(folder / "scores.json", stored)
        metadata = describe_unknown_data(classes, 1, fps)
        metadata = replace(metadata, class_frames=tuple(train_frames.values()))
        ModelConfig(folder / "model", "segmenter", {}, metadata, {}).write()
        outcomes = [
            Outcome(name, fps, len(true), spans_of(true, classes), spans_of(said, classes))
            for name, (true, said) in pairs.items()
        ]
        write_outcomes(folder, outcomes)
    return path


def wrong_for(frames, n_classes=4, length=25):
    """A recording for each of `frames`: every class in turn, with that many frames wrong."""
    true = np.repeat(np.arange(n_classes), length)
    wrong = (true + 1) % n_classes
    return {
        f"rec{index}": (true, np.where(np.arange(len(true)) < n, wrong, true))
        for index, n in enumerate(frames)
    }
