"""What the cost-sensitive loss adds to a training step with cross-entropy. Target: at most 5%.

Its pass over the training set after each epoch is left out. Whole steps, on synthetic features, are
timed in turn, and each time is the least seen. Their difference is within the noise of a step, so
the two losses are also timed alone, forward and backward, on the logits that a step gives them.
The last column is that difference as a share of the step.
"""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from torch import nn

from actline import Dataset, Segmenter
from actline.segment.registry import MODELS
from benchmarks import synthetic
from benchmarks.timing import Job, seconds
from benchmarks.updates import last_phase, training_step


def rows(options: Namespace, folder: Path) -> Iterator[tuple[str, ...]]:
    data = Dataset.open(synthetic.write_dataset(folder, 4, options.frames, options.width))
    yield "backbone", "step ms", "cost-sensitive", "added", "loss ms", "cost-sensitive", "added"
    for name in (name for name in options.backbones if name in MODELS):
        phases = [
            last_phase(Segmenter(name, loss, device="cpu"), data)
            for loss in ("ce", "cost-sensitive")
        ]
        steps, losses = list(map(training_step, phases)), [p.state["loss"] for p in phases]
        plain, costly = seconds(steps, options.rounds)
        calls = _calls_in(steps[1], losses[1])
        alone = seconds([_replayed(calls, loss) for loss in losses], 10 * options.rounds)
        yield (
            name,
            *(f"{1000 * plain:.1f}", f"{1000 * costly:.1f}", f"{costly / plain - 1:+.1%}"),
            *(f"{1000 * taken:.2f}" for taken in alone),
            f"{(alone[1] - alone[0]) / plain:+.2%}",
        )


def _calls_in(step: Job, loss: nn.Module) -> list[tuple[tuple, dict]]:
    calls = []
    with loss.register_forward_pre_hook(lambda _, *call: calls.append(call), with_kwargs=True):
        step()
    return calls


def _replayed(calls: list[tuple[tuple, dict]], loss: nn.Module) -> Job:
    def replay() -> None:
        for (logits, *others), named in calls:
            loss(logits.detach().requires_grad_(), *others, **named).backward()

    return replay
