"""`actline evaluate`."""

from typing import Annotated

from typer import Option

from actline.cli import options as o
from actline.cli.data_flags import LABELS, DataFlags, with_data_flags
from actline.cli.show import show_json, show_results


@with_data_flags(LABELS)
def evaluate(
    model: o.Model,
    data: o.Data,
    fold: Annotated[
        str | None,
        Option(metavar="N|all", help="Which of a run's models. Default: the final, or the first."),
    ] = None,
    decoder: o.Decoder = None,
    observe: o.Observe = None,
    observed_from: o.ObservedFrom = None,
    length_unknown: o.LengthUnknown = False,
    *,
    data_flags: DataFlags,
    end: o.End = None,
    aggregation: o.Aggregation = None,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    """Score a saved model on recordings that it didn't train on."""
    from actline.runs.evaluate import evaluate

    results = evaluate(
        model,
        data,
        data_flags,
        fold=fold,
        device=device or "auto",
        protocol=o.given(end=end, aggregation=aggregation),
        decoder=decoder,
        observe=o.fractions(observe),
        observed_from=observed_from,
        length_unknown=length_unknown or None,
    )
    if as_json:
        # The mean's keys come first, so that this reads as `score --json` does and as a run does.
        show_json(results["mean"] | results)
    else:
        show_results(results)
