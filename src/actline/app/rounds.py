"""Rounds of training, and what the last round's model says. The work is done in `tasks`."""

import contextlib
import itertools
import shutil
import threading
from pathlib import Path
from typing import Any

from actline.app.folder import LabelFolder, explain_unwritable
from actline.app.worker import Job, Worker, explain
from actline.errors import InputError
from actline.files import read_versioned, try_lock, write_json

MODELS, RECORD = "models", "rounds.json"
FORMAT_VERSION = 1

_MOST_PROPOSALS = 50  # that are kept in memory


class Rounds:
    """One process trains and one answers for the recording on show. Two more follow a round up."""

    def __init__(self, folder: LabelFolder) -> None:
        self._folder, self._home = folder, folder.root / MODELS
        self._trainer, self._predictor = Worker(), Worker()
        self._follower, self._ranker = Worker(is_idle=True), Worker(is_idle=True)
        self._lock = threading.RLock()
        self._training: Job | None = None
        self._forecaster = Job("cancelled")  # its training
        self._ranking = Job("cancelled")
        self._followed: object = None
        self._suggested: dict[str, Any] = {"recordings": [], "moments": []}
        self._proposals: dict[tuple[int, str], Job] = {}

    def close(self) -> None:
        for worker in (self._trainer, self._predictor, self._follower, self._ranker):
            worker.close()

    def _read(self) -> list[dict[str, Any]]:
        """Give the finished rounds, less any whose run has been deleted."""
        if not (self._home / RECORD).exists():
            return []
        rounds = read_versioned(self._home / RECORD, FORMAT_VERSION)["rounds"]
        return [one for one in rounds if self._name_run(one["number"]).is_dir()]

    def _write(self, rounds: list[dict[str, Any]]) -> None:
        write_json(self._home / RECORD, {"format_version": FORMAT_VERSION, "rounds": rounds})

    def _name_run(self, number: int, ending: str = "") -> Path:
        return self._home / f"round-{int(number)}{ending}"

    def _get_last(self) -> dict[str, Any]:
        if not (rounds := self._read()):
            raise InputError("There is no model yet. Label a recording or two, and press Train.")
        return rounds[-1]

    def get_last_run(self) -> Path:
        return self._name_run(self._get_last()["number"])

    @property
    def _is_training(self) -> bool:
        return self._training is not None and self._training.state == "running"

    def describe(self) -> dict[str, Any]:
        with self._lock:
            training = self._training and self._training.describe()  # so that "done" has its round
            rounds = self._read()
            self._follow_up(rounds[-1] if rounds else None)
            return {
                "rounds": rounds,
                "model": str(self._name_run(rounds[-1]["number"])) if rounds else None,
                "training": training,
                "forecaster": self._forecaster.describe(),
                "ranking": self._ranking.describe() | {"result": None},
                "order": [one["id"] for one in self._suggested["recordings"]],
            }

    # --- Training.

    def train(self, afresh: bool = False) -> None:
        """Start a round. It goes on from the last one's model, where it can."""
        with self._lock:
            if self._is_training:
                return
            self._cancel_follow_ups()
            self._training, self._followed = Job(task="Starting"), None
            self._trainer.queue.submit(self._train, self._training, afresh)
            self._predictor.queue.submit(self._predictor.run, Job(), "import_models")

    def _train(self, job: Job, afresh: bool) -> None:
        try:
            self._home.mkdir(exist_ok=True)
            if (held := try_lock(self._home / ".lock")) is None:
                raise InputError("Another training is at work on this folder. Try again after it.")
            with held:
                is_done = self._add_round(job, afresh)
            job.state = "done" if is_done else job.state
        except OSError as error:
            job.fail(explain_unwritable(error, self._folder.root))
        except Exception as error:
            job.fail(explain(error))

    def _add_round(self, job: Job, afresh: bool) -> bool:
        rounds = self._read()
        last: dict[str, Any] = (
            rounds[-1] if rounds else {"number": 0, "renamed": {}, "held_out": []}
        )
        # A number is never used again while anything of its round is left.
        taken = {path.name.removesuffix("-forecast") for path in self._home.iterdir()}
        free = (n for n in itertools.count(last["number"] + 1) if f"round-{n}" not in taken)
        goes_on = rounds and not afresh and not last["renamed"]
        partial = self._home / ".training"  # a round gets its name only once it is whole
        shutil.rmtree(partial, ignore_errors=True)
        is_done = self._trainer.run(
            job,
            "train_round",
            root=self._folder.root,
            output=partial,
            init=self._name_run(last["number"]) if goes_on else None,
            n_held_out=len(last["held_out"]),
        )
        if is_done:
            partial.rename(self._name_run(number := next(free)))
            self._write([*rounds, {"number": number, "renamed": {}} | job.result])
        shutil.rmtree(partial, ignore_errors=True)
        return is_done

    def cancel(self) -> None:
        if self._training is not None:
            self._trainer.cancel(self._training)

    def rename_step(self, old: str, new: str) -> None:
        """Rename a step, and note that the last model still knows it by its old name."""
        with self._lock:
            if self._is_training:
                raise InputError("A step can't be renamed during training. Wait, or cancel it.")
            rounds = self._read()  # first, so that a faulty record changes nothing
            new = self._folder.rename_step(old, new)
            if rounds:
                names = {old: old} | rounds[-1]["renamed"]
                names = {first: new if now == old else now for first, now in names.items()}
                rounds[-1]["renamed"] = {a: b for a, b in names.items() if a != b}
                self._write(rounds)

    def _cancel_follow_ups(self) -> None:
        self._follower.cancel(self._forecaster)
        self._ranker.cancel(self._ranking)

    def _follow_up(self, last: dict[str, Any] | None) -> None:
        """After a round, or once there are other recordings, train a forecaster and rank them."""
        wanted = (last and last["number"], len(self._folder.inputs), repr(self._folder.options))
        if self._is_training or wanted == self._followed or not self._folder.inputs:
            return
        self._followed, root = wanted, self._folder.root
        run = last and self._name_run(last["number"])
        self._cancel_follow_ups()
        self._suggested = self._suggested | {"moments": []}  # which were another model's
        self._forecaster, self._ranking = Job("running" if last else "cancelled"), Job()

        def train_forecaster(job: Job, number: int) -> None:
            output = self._name_run(number, "-forecast")
            if output.is_dir() or self._follower.run(
                job, "train_forecaster", root=root, segmenter=run, output=output
            ):
                job.state = "done"

        def rank(job: Job) -> None:
            if self._ranker.run(job, "rank_recordings", root=root, model=run):
                self._suggested, job.state = job.result, "done"

        if last:
            self._follower.queue.submit(train_forecaster, self._forecaster, last["number"])
        self._ranker.queue.submit(rank, self._ranking)
        for worker in (self._follower, self._ranker):
            worker.queue.submit(worker.stop)  # which frees its memory

    # --- What the last model says.

    def propose(self, name: str) -> dict[str, Any]:
        """Give the job that labels a recording, with the moments of it that are worth a look."""
        moments = [one for one in self._suggested["moments"] if one["recording"] == name]
        with self._lock:
            if not (rounds := self._read()) or name not in self._folder.inputs:
                return Job("done").describe() | {"moments": moments}
            key = rounds[-1]["number"], name
            if key not in self._proposals or self._proposals[key].state == "cancelled":
                self._proposals[key] = job = Job()
                self._predictor.queue.submit(self._propose, job, *key)
                for old in [*self._proposals][:-_MOST_PROPOSALS]:
                    del self._proposals[old]
            job = self._proposals[key]
            if job.state == "failed":  # so that it is tried again when the recording is next opened
                del self._proposals[key]
            return job.describe() | {"moments": moments}

    def _propose(self, job: Job, number: int, name: str) -> None:
        source, model = self._folder.inputs.get(name), self._name_run(number)
        if job.is_forgotten:
            job.state = "cancelled"
        elif self._predictor.run(job, "propose_timeline", model=model, source=source):
            job.state = "done"

    def forecast(self, name: str, at: float, horizon: float) -> dict[str, Any]:
        job, model = Job(), self._name_run(self._get_last()["number"], "-forecast")
        arguments = {"source": self._folder.inputs.get(name), "at": at, "horizon": horizon}
        with contextlib.suppress(RuntimeError):  # the server is stopping
            self._predictor.queue.submit(
                self._predictor.run, job, "forecast_steps", model=model, **arguments
            ).result()
        return job.describe()
