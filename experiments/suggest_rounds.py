"""Simulates rounds of labelling, in which `suggest` or chance chooses what is labelled next.

    python experiments/suggest_rounds.py DATA moments 60,120,180,300 track=fine
    python experiments/suggest_rounds.py DATA recordings 2,4,6,10 track=fine

A chosen moment gets the true step that it lies in, with its start and end. A chosen recording gets
its whole timeline. Both ways begin with the same random choice. It prints the per-class accuracy on
the fold's test recordings, as CSV. The model is the default with one member and a short training.
"""

import argparse
from collections.abc import Sequence

import numpy as np

import actline
from actline import Dataset, Recording, Segment, Timeline

Known = dict[str, set[Segment]]  # the steps that have been labelled, by recording


def reveal(pool: Dataset, known: Known) -> Dataset:
    """Give the pool with only the known steps, so that neither a fit nor `suggest` sees more."""

    def hide(recording: Recording) -> Recording:
        steps = known[recording.id]
        return recording.with_labels(Timeline(steps, recording.duration) if steps else None)

    return pool.with_recordings(map(hide, pool))


def add_labels(
    pool: Dataset, known: Known, choices: Sequence[tuple[str, float | None]], total: int, unit: str
) -> Known:
    """Label the choices in turn, until there are `total`. One that adds nothing is passed over."""
    known = {name: set(steps) for name, steps in known.items()}
    for name, time in choices:
        if sum(map(len if unit == "moments" else bool, known.values())) >= total:
            break
        steps = pool[name].timeline or ()
        known[name].update(s for s in steps if time is None or s.start <= time < s.end)
    return known


def simulate(pool: Dataset, test: Dataset, unit: str, totals: Sequence[int], seed: int) -> None:
    def fit(known: Known, ways: Sequence[str], total: int) -> actline.Segmenter:
        options = {"n_members": 1}
        model = actline.Segmenter(seed=seed, learn_from="tags", epochs=4, model_options=options)
        model.fit(reveal(pool, known), progress=False)
        score = actline.evaluate(model, test, departures=False)["per_class"]["accuracy"]
        for way in ways:
            print(f"{seed},{way},{total},{score:.1f}", flush=True)
        return model

    rng = np.random.default_rng(seed)
    drawn = [pool[index] for index in rng.integers(len(pool), size=100 * totals[-1]).tolist()]
    by_chance = [(r.id, rng.uniform(0, r.duration) if unit == "moments" else None) for r in drawn]
    known = add_labels(pool, {r.id: set() for r in pool}, by_chance, totals[0], unit)
    model = fit(known, ["random", "suggest"], totals[0])
    for total in totals[1:]:
        fit(
            add_labels(pool, {r.id: set() for r in pool}, by_chance, total, unit), ["random"], total
        )
        suggested = actline.suggest(reveal(pool, known), model, 3 * total)[unit]
        choices = [(one.get("recording") or one["id"], one.get("time")) for one in suggested]
        known = add_labels(pool, known, [*choices, *by_chance], total, unit)
        model = fit(known, ["suggest"], total)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("unit", choices=["moments", "recordings"])
    parser.add_argument("totals", help="how many are labelled after each round")
    parser.add_argument("options", nargs="*", help="of the dataset, as track=fine")
    parser.add_argument("--fold", type=int, default=1)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--pool", type=int, help="use only this many training recordings")
    given = parser.parse_args()
    pairs = (option.split("=") for option in given.options)
    options = {name: float(value) if name.endswith("fps") else value for name, value in pairs}
    train, test = Dataset.open(given.data, **options).fold(given.fold)
    pool = train[:: len(train) // given.pool][: given.pool] if given.pool else train
    print("seed,chosen by,labelled,per-class accuracy")
    for seed in given.seeds:
        simulate(pool, test, given.unit, [*map(int, given.totals.split(","))], seed)


if __name__ == "__main__":
    main()
