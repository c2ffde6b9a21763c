"""`actline demo`."""

import contextlib
import shlex
import tempfile
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import actline
from actline.cli import options as o
from actline.cli.show import show_forecast, show_json, show_results, show_timeline
from actline.errors import InputError, log

# Small networks, since the data are small and the demo should be quick.
_SETTINGS: dict[str, dict[str, Any]] = {
    "segment": {
        "model": "mstcn",
        "loss": "cost-sensitive",
        "epochs": 15,
        "learning_rate": 2e-3,
        "model_options": {"n_stages": 2, "n_layers": 6, "width": 32},
    },
    "forecast": {"epochs": 8, "model_options": {"width": 32}},
}
_UNSEEN, _AT, _HORIZON = "tea-40", 20.0, 30.0
_SYNTHETIC = "The data are synthetic: these scores say nothing about real recordings."


def demo(
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="DIR",
            help="Keep the dataset and both runs here.",
        ),
    ] = None,
    as_json: o.Json = False,
) -> None:
    """Do the whole job on a small synthetic dataset, offline.

    It starts from videos if the extra `video` is installed, and otherwise from features.
    """
    from actline.formats.saving import check_output_folder
    from actline.reports.run_report import report_on_training

    check_output_folder(output)
    with contextlib.ExitStack() as stack:
        folder = output or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        source = _demo(folder, as_json)
    for kind in _SETTINGS if output else ():
        report_on_training(folder / kind, [_SYNTHETIC])
    if not as_json:
        print(f"\n{_SYNTHETIC}")
        if output is None:
            print("`actline demo -o DIR` keeps the dataset, both models and their reports.")
        else:
            run = output / "segment"
            print(f"Try: {shlex.join(['actline', 'segment', str(run), str(source)])}")


def _write_data(folder: Path) -> None:
    from actline.data.synthetic import write_synthetic_dataset, write_synthetic_videos
    from actline.extras import has

    if has("av"):
        log.info("Rendering videos")
        write_synthetic_videos(folder)
        actline.extract(folder, folder / "features")
    else:
        log.info('Starting from features. For videos, install the extra: pip install ".[video]"')
        write_synthetic_dataset(folder)


def _demo(folder: Path, as_json: bool) -> Path:
    """Gives the file that the models were tried on."""
    from actline.extras import has
    from actline.files import is_vacant, replace_folder

    data = folder / "data"
    if not (data / "annotations" / f"{_UNSEEN}.csv").exists():  # or an earlier demo wrote it
        if not is_vacant(folder):
            raise InputError(f"{folder} exists and is not an empty folder. Choose a new one.")
        with replace_folder(data) as partial:
            _write_data(partial)
    held: dict[str, dict[str, Any]] = {
        "forecast": {"segmenter": str((folder / "segment").resolve())}
    }
    results = {
        kind: actline.train(
            kind, data, folder / kind, report=False, **settings | held.get(kind, {})
        )
        for kind, settings in _SETTINGS.items()
    }
    segmenter: Any = actline.load(folder / "segment")
    forecaster: Any = actline.load(folder / "forecast")
    source = data / "videos" / f"{_UNSEEN}.mp4"
    if not (source.exists() and has("av")):
        source = data / "features" / f"{_UNSEEN}.npy"
    timeline = segmenter.predict(source)
    forecast = forecaster.predict(source, at=_AT, horizon=_HORIZON)
    if as_json:
        steps = [vars(segment) for segment in timeline]
        show_json({"timeline": steps, "forecast": forecast.to_dict(), "results": results})
        return source

    print(f"\nTimeline of {source.name}, a recording that the models never saw")
    show_timeline(timeline, segmenter.fitted.metadata)
    print(f"\nForecast of the next {_HORIZON:g} s, from its first {_AT:g} s")
    show_forecast(forecast)
    print("\nSegmentation scores on the test recordings")
    show_results(results["segment"])
    print("\nForecast scores (MoC) on the test recordings")
    show_results(results["forecast"])
    return source
