"""`actline demo`."""

import contextlib
import shlex
import tempfile
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from actline.cli import options as o
from actline.cli.show import show_forecast, show_json, show_results, show_timeline
from actline.errors import InputError

# Small networks, since the data are small and the demo should be quick.
_SETTINGS: dict[str, dict[str, Any]] = {
    "segment": {
        "loss": "cost-sensitive",
        "epochs": 15,
        "learning_rate": 2e-3,
        "model_options": {"n_stages": 2, "n_layers": 6, "width": 32},
    },
    "forecast": {"epochs": 8, "model_options": {"width": 32}},
}
_AT, _HORIZON = 20.0, 30.0


def demo(
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="DIR", help="Keep the dataset and both runs here."),
    ] = None,
    as_json: o.Json = False,
) -> None:
    """Do the whole job on a small synthetic dataset, offline."""
    with contextlib.ExitStack() as stack:
        folder = output or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        _demo(folder, as_json)
    if not as_json:
        print("\nThe data are synthetic: these scores say nothing about real recordings.")
        if output is None:
            print("`actline demo -o DIR` keeps the dataset and both models, to try commands on.")
        else:
            run, features = output / "segment", output / "data" / "features" / "tea-40.npy"
            print(f"Try: {shlex.join(['actline', 'segment', str(run), str(features)])}")


def _demo(folder: Path, as_json: bool) -> None:
    from actline.data.dataset import Dataset
    from actline.data.synthetic import write_synthetic_dataset
    from actline.files import is_vacant, replacing_folder
    from actline.runs.load import load
    from actline.runs.request import Request

    data = folder / "data"
    if not (folder / "segment" / "run.json").exists():
        if not is_vacant(folder):
            raise InputError(f"{folder} exists and is not an empty folder. Choose a new one.")
        with replacing_folder(data) as partial:
            write_synthetic_dataset(partial)
    held = {"forecast": {"segmenter": str((folder / "segment").resolve())}}
    results = {
        kind: Request(kind, data, settings | held.get(kind, {}), "demo").run(folder / kind)
        for kind, settings in _SETTINGS.items()
    }
    segmenter: Any = load(folder / "segment")
    forecaster: Any = load(folder / "forecast")
    recording = Dataset.open(data).fold(1)[1][-1]
    timeline = segmenter.predict(recording)
    forecast = forecaster.predict(recording, at=_AT, horizon=_HORIZON)
    if as_json:
        steps = [vars(segment) for segment in timeline]
        show_json({"timeline": steps, "forecast": forecast.to_dict(), "results": results})
        return

    print(f"\nTimeline of {recording.id}, a recording that the models never saw")
    show_timeline(timeline)
    print(f"\nForecast of the next {_HORIZON:g} s, from its first {_AT:g} s")
    show_forecast(forecast)
    print("\nSegmentation scores on the test recordings")
    show_results(results["segment"])
    print("\nForecast scores (MoC) on the test recordings")
    show_results(results["forecast"])
