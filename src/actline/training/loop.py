"""The one training loop. A method describes its phases, and a Trainer runs them."""

import contextlib
import json
import math
import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from actline.devices import seed_block, training_precision
from actline.errors import ActlineError, InputError, log
from actline.files import blame_file, make_folder, sole_writer
from actline.prefetch import prefetch
from actline.progress import Report, track
from actline.training.tensors import load_weights, read_tensors, strip_prefix, write_tensors

History = list[dict[str, Any]]  # a record for each finished epoch

Batch = TypeVar("Batch")

# Where an epoch is quicker than writing a checkpoint, some epochs go without one.
_TRAINING_PER_CHECKPOINT_TIME = 50


@dataclass(frozen=True, kw_only=True)
class Phase(Generic[Batch]):
    """Epochs of updates under one loss.

    All that changes must live in `state` or `optimizer`, or follow from the history: then a
    resumed phase ends exactly as an unbroken one does.
    """

    name: str
    epochs: int
    state: nn.Module
    optimizer: Optimizer
    batches: Callable[[int, np.random.Generator], Sequence[Batch]]  # given the epoch
    # Reads a batch's data, in another thread, while the batch before is trained on. Of the random
    # streams it may draw only from the epoch's numpy generator, which `loss` then leaves alone.
    fetch: Callable[[Batch], Any] | None = None
    loss: Callable[[Any], Tensor]  # of what was fetched, or else of the batch
    learning_rate: Callable[[float, History], float]  # given the epochs done, as a fraction
    before_update: Callable[[], None] = lambda: None  # with the gradients in place
    after_epoch: Callable[[], dict[str, Any]] = dict  # in evaluation mode; adds to the history
    share_as: str | None = None  # phases with one such name are the same, so runs may share them


@dataclass(frozen=True, kw_only=True)
class Trainer:
    seed: int
    device: torch.device
    title: str = ""
    checkpoints: Path | None = None
    shared: Path | None = None  # keeps the phases that runs may share
    tensorboard: Path | None = None

    def run(self, phase: Phase[Any]) -> History:
        """Train what is left of the phase, and leave its state in evaluation mode."""
        if self.shared and phase.share_as:
            checkpoint = self.shared / f"{phase.name}-{phase.share_as}.safetensors"
            with sole_writer(checkpoint):  # a second run waits, and then finds it trained
                return self._run(phase, checkpoint)
        return self._run(phase, self.checkpoints and self.checkpoints / f"{phase.name}.safetensors")

    def _run(self, phase: Phase[Any], checkpoint: Path | None) -> History:
        title = f"{self.title} {phase.name}".strip()
        history: History = []
        if checkpoint and checkpoint.exists():
            history = restore_checkpoint(checkpoint, phase.state, phase.optimizer)
            log.info("%s: resuming after epoch %d of %d", title, len(history), phase.epochs)

        next_checkpoint = 0.0
        with (
            track(title, phase.epochs, "epoch", len(history)) as report,
            open_plot(self.tensorboard and self.tensorboard / phase.name) as plot,
        ):
            for record in history:
                plot(record["epoch"], record)
            for epoch in range(len(history), phase.epochs):
                with (
                    seed_block(self.device, self.seed, phase.name, epoch) as rng,
                    torch.enable_grad(),
                ):
                    history.append(self._epoch(phase, epoch, rng, history, report))
                started = time.monotonic()
                if checkpoint and (started >= next_checkpoint or epoch + 1 == phase.epochs):
                    save_checkpoint(checkpoint, phase.state, phase.optimizer, history)
                    now = time.monotonic()
                    next_checkpoint = now + _TRAINING_PER_CHECKPOINT_TIME * (now - started)
                report(epoch + 1, history[-1]["loss"])
                plot(epoch + 1, history[-1])
        phase.state.eval()
        return history

    def _epoch(
        self,
        phase: Phase[Any],
        epoch: int,
        rng: np.random.Generator,
        history: History,
        report: Report,
    ) -> dict[str, Any]:
        phase.state.train()
        batches = phase.batches(epoch, rng)
        summed = torch.zeros((), device=self.device)  # read once, so no step waits for the device
        fetched = prefetch(map(phase.fetch, batches)) if phase.fetch else (b for b in batches)
        precision = training_precision(self.device)
        with contextlib.closing(fetched):
            for index, batch in enumerate(fetched):
                done = epoch + index / len(batches)
                report(done, history[-1]["loss"] if history else None)
                rate = phase.learning_rate(done, history)
                summed += run_update(phase, batch, rate, precision)

        mean = summed.item() / len(batches)
        # No loss has seen the last update, which must not reach a checkpoint if it overflowed.
        size = nn.utils.get_total_norm(p.detach() for p in phase.state.parameters()).item()
        for what, value in (("loss", mean), ("weights", size)):
            if not math.isfinite(value):
                raise ActlineError(
                    f"The {what} became {value} in epoch {epoch + 1}. Lower learning_rate (now "
                    f"{rate:g}) in a `config` file, or scale the features down if they are very "
                    "large."
                )
        phase.state.eval()
        with torch.no_grad():
            record = phase.after_epoch()
        return {"phase": phase.name, "epoch": epoch + 1, "loss": mean, "rate": rate, **record}


def run_update(phase: Phase[Any], batch: Any, rate: float, precision: torch.autocast) -> Tensor:
    for group in phase.optimizer.param_groups:
        group["lr"] = rate
    with precision:
        loss = phase.loss(batch)
    loss.backward()
    phase.before_update()
    phase.optimizer.step()
    phase.optimizer.zero_grad()
    return loss.detach()


def adam(parameters: Iterable[nn.Parameter], **settings: Any) -> Optimizer:
    """Fused, since at these sizes a loop over tensors costs more than their arithmetic."""
    return torch.optim.Adam(parameters, fused=True, **settings)


def warm_cosine(done: float, epochs: int, updates_per_epoch: int) -> float:
    """The share of the full rate: it climbs for a twentieth of the schedule, then falls to 0."""
    share = (done + 1 / updates_per_epoch) / epochs
    return min(share / 0.05, (1 + math.cos(math.pi * done / epochs)) / 2)


def shuffle_into_batches(
    items: Sequence[int], size: int, rng: np.random.Generator
) -> list[list[int]]:
    order = rng.permutation(items).tolist()
    return [order[start : start + size] for start in range(0, len(order), size)]


# --- The state of a phase of training at the end of an epoch.


FORMAT_VERSION = 1


def save_checkpoint(path: Path, state: nn.Module, optimizer: Optimizer, history: History) -> None:
    tensors = {f"state.{name}": tensor for name, tensor in state.state_dict().items()}
    for index, moments in optimizer.state_dict()["state"].items():
        tensors |= {f"optimizer.{index}.{name}": tensor for name, tensor in moments.items()}
    metadata = {"format_version": str(FORMAT_VERSION), "history": json.dumps(history)}
    write_tensors(path, tensors, metadata)


def restore_checkpoint(path: Path, state: nn.Module, optimizer: Optimizer) -> History:
    tensors, metadata = read_tensors(path)
    if metadata.get("format_version") != str(FORMAT_VERSION):
        raise InputError(
            f"{path} was written by a later actline. Upgrade, or delete it to train afresh."
        )
    load_weights(state, strip_prefix("state.", tensors), path)
    moments: dict[int, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in strip_prefix("optimizer.", tensors).items():
        index, name = key.split(".")
        moments[int(index)][name] = tensor
    optimizer.load_state_dict(optimizer.state_dict() | {"state": dict(moments)})
    return json.loads(metadata["history"])


# --- Figures for TensorBoard.


Plot = Callable[[int, Mapping[str, Any]], None]  # takes a step and its figures


@contextlib.contextmanager
def open_plot(folder: Path | None) -> Iterator[Plot]:
    """Starts the folder afresh, so that an epoch which is trained twice is drawn once."""
    if folder is None:
        yield lambda step, figures: None
        return
    # TensorBoard's own writer has a thread, in which a full disk would end in a traceback.
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    shutil.rmtree(folder, ignore_errors=True)
    make_folder(folder)
    path = folder / f"events.out.tfevents.{time.time():.0f}.actline"

    def append(**content: Any) -> None:
        with blame_file(path), path.open("ab") as file:
            RecordWriter(file).write(Event(wall_time=time.time(), **content).SerializeToString())

    def plot(step: int, figures: Mapping[str, Any]) -> None:
        values = [{"tag": name, "simple_value": value} for name, value in _numbers(figures)]
        append(step=step, summary={"value": values})

    append(file_version="brain.Event:2")
    yield plot


def _numbers(figures: Mapping[str, Any]) -> Iterator[tuple[str, float]]:
    for name, value in figures.items():
        if isinstance(value, Mapping):
            yield from ((f"{name}/{inner}", number) for inner, number in _numbers(value))
        elif isinstance(value, int | float) and name != "epoch":
            yield name, value
