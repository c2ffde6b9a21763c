"""`actline forecast`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from actline.cli import options as o
from actline.cli.data_flags import READING, DataFlags, with_data_flags
from actline.cli.show import show_forecast, show_json
from actline.errors import InputError


@with_data_flags(READING)
def forecast(
    model: o.Model,
    source: Annotated[
        Path,
        Argument(metavar="INPUT", help="A video, features, or annotations."),
    ],
    horizon: Annotated[float, Option(metavar="SECONDS", help="How far ahead to look.")],
    at: Annotated[
        float | None,
        Option(metavar="SECONDS", help="Forecast from here. Default: the input's end."),
    ] = None,
    fold: o.ModelFold = None,
    observe: Annotated[
        float | None,
        Option(metavar="F", help="Which of a run's observed fractions. Default: the largest."),
    ] = None,
    fps: o.Fps = None,
    *,
    data_flags: DataFlags,
    recording: o.Recording = None,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    """Say which steps come next, and for how long."""
    from actline.forecast.forecaster import Forecaster
    from actline.formats import read_timeline
    from actline.runs.load import load

    forecaster = load(model, fold=fold, observe=observe, device=device or "auto")
    if not isinstance(forecaster, Forecaster):
        raise InputError(f"{model} is a segmenter. Use `actline segment`, or give a forecaster.")
    choice = data_flags | o.given(recording=recording)
    rate = fps or forecaster._card.label_fps
    seen = read_timeline(source, fps=rate, **choice) if choice else source
    result = forecaster.predict(seen, at=at, horizon=horizon, fps=fps)
    if as_json:
        show_json(result.to_dict())
    else:
        show_forecast(result)
