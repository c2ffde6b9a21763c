"""`actline forecast`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from actline.cli import options as o
from actline.cli.show import show_forecast, show_json
from actline.errors import InputError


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
    track: o.Track = None,
    recording: o.Recording = None,
    overlaps: o.Overlaps = None,
    points: o.Points = None,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    """Say which steps come next, and for how long."""
    from actline.data.feature_files import holds_features
    from actline.forecast.forecaster import Forecaster
    from actline.formats import read_timeline
    from actline.runs.load import load
    from actline.video.probe import is_video

    forecaster = load(model, fold=fold, observe=observe, device=device or "auto")
    if not isinstance(forecaster, Forecaster):
        raise InputError(f"{model} is a segmenter. Use `actline segment`, or give a forecaster.")
    choice = o.reading(track, overlaps, points) | o.given(recording=recording)
    card = forecaster._card
    if is_video(source) and forecaster._feature_card is None:
        raise InputError(
            f"{source} is a video, and this forecaster reads labels. Give it an annotation file, "
            "such as the one that `actline segment` writes."
        )
    # Annotations that count frames don't count them at the rate that videos are read at.
    has_own_rate = card.label_fps != card.fps and not holds_features(source, if_unsure=True)
    is_read_here = choice or has_own_rate
    seen = read_timeline(source, fps=fps or card.label_fps, **choice) if is_read_here else source
    result = forecaster.predict(seen, at=at, horizon=horizon, fps=fps)
    if as_json:
        show_json(result.to_dict())
    else:
        show_forecast(result)
