"""A procedure as a small TOML file that a supervisor can edit. docs/checks.md describes it."""

import itertools
import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from actline.analysis.procedure import THRESHOLD, Length, Procedure, Rule, Task
from actline.errors import InputError, format_count, notice, suggest_spelling
from actline.files import check_version, write_text
from actline.formats.annotation import compose_accents
from actline.limits import MAX_TASK_STEPS, check_limit
from actline.settings import Count, NonNegative, Positive, check_settings, check_value, read_toml
from actline.timeline import BACKGROUND

FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class _WrittenStep:
    after: tuple[str, ...] = ()
    optional: bool = False
    repeats: bool = False
    min_times: Count = 1
    max_times: Count | None = None
    min_seconds: NonNegative = 0
    max_seconds: Positive | None = None
    next: tuple[str, ...] | None = None


@dataclass(frozen=True, kw_only=True)
class _WrittenTask:
    order: tuple[str, ...] = ()
    steps: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class _WrittenFile(_WrittenTask):
    background: tuple[str, ...] = (BACKGROUND,)
    tasks: dict[str, Any] = field(default_factory=dict)


# --- Reading.


def read_procedure(path: Path) -> Procedure:
    document = read_toml(path)
    check_version(path, document.pop("format_version", FORMAT_VERSION), FORMAT_VERSION)
    file = _WrittenFile(**check_settings(_WrittenFile, document, str(path)))
    if file.tasks and (file.order or file.steps):
        raise InputError(f"{path} has steps outside its tasks. Move them under a task.")
    tasks = [] if file.tasks else [_read_task(path.stem, file, str(path))]
    for name, table in file.tasks.items():
        where = f"{path}, task {name!r}"
        tasks.append(_read_task(name, _read_table(_WrittenTask, table, where), where))
    procedure = Procedure(tasks, [*map(compose_accents, file.background)])
    if both := [label for label in procedure.background if label in procedure.labels]:
        raise InputError(f"{path}: {both[0]!r} is both a step and background. Remove either.")
    return procedure


def _read_table(kind: type, table: Any, where: str) -> Any:
    return kind(**check_settings(kind, check_value(table, dict[str, Any], where), where))


def _read_task(name: str, written: _WrittenTask, where: str) -> Task:
    chain = [*map(compose_accents, written.order)]
    steps = dict.fromkeys(chain, _WrittenStep())
    if len(steps) < len(chain):
        twice = next(label for label in chain if chain.count(label) > 1)
        raise InputError(
            f"{where}: {twice!r} is twice in the order. List its first time, and give the step "
            "repeats = true."
        )
    for label, table in written.steps.items():
        if chain and label not in chain and (hint := suggest_spelling(label, chain)):
            notice(f"{where}: the step {label!r} is not in the order{hint}.")
        steps[compose_accents(label)] = _read_table(_WrittenStep, table, f"{where}, step {label!r}")
    if not steps:
        raise InputError(f'{where} names no step. Begin with: order = ["first", "second"]')
    check_limit(where, len(steps), MAX_TASK_STEPS, "steps", "Split it into tasks.")

    def check_known(labels: Sequence[str], owner: str) -> list[str]:
        for label in map(compose_accents, labels):
            if label not in steps:
                raise InputError(
                    f"{where}, step {owner!r}: there is no step {label!r}"
                    f"{suggest_spelling(label, steps)}. Correct it, or add that step."
                )
        return [*map(compose_accents, labels)]

    after = {label: check_known(step.after, label) for label, step in steps.items()}
    for before, label in itertools.pairwise(chain):
        after[label].append(before)
    try:
        earlier = _find_all_earlier(after)
    except CycleError as error:
        raise InputError(
            f"{where}: the order goes in a circle ({' before '.join(map(repr, error.args[1]))}). "
            "Remove one of those rules. For work that repeats, use next."
        ) from None

    least: dict[tuple[str, int], Rule] = {}
    most: dict[tuple[str, int], Rule] = {}
    lengths, successors = {}, {}
    for label, step in steps.items():
        may_repeat = step.repeats or step.next is not None
        max_times = step.max_times or (math.inf if may_repeat else step.min_times)
        lengths[label] = Length(step.min_seconds, step.max_seconds or math.inf)
        if step.min_times > max_times or step.min_seconds > lengths[label].longest:
            raise InputError(f"{where}, step {label!r}: a min is above its max. Change either.")
        if step.optional and step.min_times > 1:
            raise InputError(f"{where}, step {label!r} is optional and has min_times. Keep one.")
        least |= {} if step.optional else {(label, n): Rule() for n in (1, step.min_times)}
        most |= {} if max_times == math.inf else {(label, int(max_times)): Rule()}
        if step.next is not None:
            successors[label] = dict.fromkeys(check_known(step.next, label), 0.5)
    return Task(
        name=name,
        shares={label: 0.5 if steps[label].optional else 1.0 for label in earlier},
        order={(before, label): Rule() for label, own in earlier.items() for before in own},
        least=least,
        most=most,
        lengths=lengths,
        successors=successors,
    )


def _find_all_earlier(after: Mapping[str, Sequence[str]]) -> dict[str, set[str]]:
    """Give all that comes before each step, directly or through others."""
    earlier: dict[str, set[str]] = {}
    for label in TopologicalSorter(after).static_order():
        earlier[label] = set(after[label]).union(*(earlier[before] for before in after[label]))
    return earlier


# --- Writing. Only the firm rules are written, and in the file they are certain.


def write_procedure(procedure: Procedure, path: Path) -> None:
    if path.exists():
        raise InputError(f"{path} exists, and may hold edits. Delete it, or write a new file.")
    if procedure.in_frames:
        notice(f"{path} sets no limits of time, since no frame rate is known. State it with `fps`.")
        procedure = procedure.without_lengths()
    n_recordings = sum(task.n_recordings for task in procedure.tasks)
    lines = [
        f"# Learnt by actline from {format_count(n_recordings, 'recording')}. Edit it freely.",
        "# A step is done once, unless it has optional, repeats, min_times, max_times or next.",
        "# after: the steps that must begin first. next: those that may come straight after it.",
        f"format_version = {FORMAT_VERSION}",
        f"background = {_format_value([*procedure.background])}",
    ]
    for task in procedure.tasks:
        prefix = f"tasks.{_format_key(task.name)}." if procedure.tasks[1:] else ""
        if prefix:
            lines += ["", f"# --- {task.name}: {format_count(task.n_recordings, 'recording')}"]
        for label, settings in _describe_steps(task):
            lines += ["", f"[{prefix}steps.{_format_key(label)}]"]
            lines += [f"{name} = {_format_value(value)}" for name, value in settings.items()]
    write_text(path, "\n".join(lines) + "\n")


def _describe_steps(task: Task) -> Iterator[tuple[str, dict[str, Any]]]:
    least = dict(sorted(key for key, rule in task.least.items() if rule.is_firm))
    most = dict(key for key, rule in task.most.items() if rule.is_firm)
    labels = [label for label in task.shares if most.get(label) != 0]
    earlier = _choose_order(task, labels)
    for label in labels:
        settings: dict[str, Any] = {}
        implied = set().union(*(earlier[before] for before in earlier[label]))
        if after := [other for other in labels if other in earlier[label] - implied]:
            settings["after"] = after
        if label not in least:
            settings["optional"] = True
        elif least[label] > 1:
            settings["min_times"] = least[label]
        if label not in most:
            settings["repeats"] = True
        elif most[label] > least.get(label, 1):
            settings["max_times"] = most[label]
        if label in task.successors and task.new_successor_score >= THRESHOLD:
            settings["next"] = [other for other in task.successors[label] if other in labels]
        if length := task.lengths.get(label):
            settings["min_seconds"], settings["max_seconds"] = (
                float(f"{t:.3g}") for t in length[:2]
            )
        yield label, settings


def _choose_order(task: Task, labels: Sequence[str]) -> dict[str, set[str]]:
    """Give all that comes before each step. Of rules that form a circle, the weakest is dropped."""
    earlier: dict[str, set[str]] = {label: set() for label in labels}
    for (a, b), rule in sorted(task.order.items(), key=lambda item: -item[1].belief):
        if rule.is_firm and {a, b} <= earlier.keys() and b not in earlier[a]:
            for label in (label for label in labels if label == b or b in earlier[label]):
                earlier[label] |= {a, *earlier[a]}
    return earlier


def _format_key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _format_value(name)


def _format_value(value: Any) -> str:
    """JSON's values are TOML's too, but for one control character."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
