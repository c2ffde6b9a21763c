"""How much faster actline's backbones are than the authors' code: `python -m benchmarks.backbones`.

The authors' code is not in this repository, so each case is compared in two ways:

- With the plain network in `benchmarks/plain`, which has the same weights and the same outputs
  (the tests hold that). The two are timed in turn, so that both meet the same load.
- With the authors' own times, taken with PyTorch 2.13 on two AVX2 cores that multiplied large
  float32 matrices at 130 GFLOP/s. That rate is measured here in every round, and their time is
  scaled by 130 / rate. The plain time should lie near the scaled one.

A training step is the forward pass with dropout, the loss, the backward pass and Adam: the default
Adam for the plain network, and the fused one that actline trains with for the fast one. Inference
is a forward pass in evaluation mode without gradients; for DiffAct, 25 steps of sampling. All is in
float32 on one recording of 19 classes, at the default sizes. In each round the matrix product,
the plain network and the fast one run twice each. A time is the least seen, since other load only
ever adds to it. With two threads on two cores, any other busy process spoils the figures.

Memory is the peak of PyTorch's live allocations in one call, beyond the weights and the input.
If it is linear in the length, the figure for each frame doesn't grow.
"""

import argparse
from typing import NamedTuple

import torch
from rich.console import Console
from rich.table import Table
from torch.profiler import ProfilerActivity, profile

from actline.segment import asformer, diffact, mstcn
from actline.segment.diffact import draw_corruption
from benchmarks.plain import asformer as plain_asformer
from benchmarks.plain import diffact as plain_diffact
from benchmarks.plain import mstcn as plain_mstcn
from benchmarks.timing import MATMUL_FLOPS, Job, matmul, seconds

N_CLASSES = 19
AUTHORS_GFLOPS = 130
TASKS = ("training", "inference")
NETWORKS = {
    "mstcn": (plain_mstcn.MSTCN, mstcn.MSTCN),
    "asformer": (plain_asformer.ASFormer, asformer.ASFormer),
    "diffact": (plain_diffact.DiffAct, diffact.DiffAct),
}
TARGETS = {
    ("mstcn", "training"): 2,
    ("asformer", "training"): 4,
    ("asformer", "inference"): 4,
    ("diffact", "inference"): 2,
}


class Case(NamedTuple):
    model: str
    n_frames: int
    n_features: int
    authors_s: tuple[float, float] | None = None  # for each of TASKS


CASES = [
    Case("mstcn", 600, 128, (0.120, 0.026)),
    Case("mstcn", 2100, 2048, (0.284, 0.052)),
    Case("mstcn", 6000, 2048, (0.626, 0.132)),
    Case("asformer", 600, 128, (0.603, 0.175)),
    Case("asformer", 2100, 2048, (3.18, 0.747)),
    Case("asformer", 6000, 2048, (8.98, 1.41)),
    Case("diffact", 1500, 2048, (0.324, 1.06)),
]


def jobs(case: Case, task: str) -> tuple[Job, Job]:
    """The plain and the fast network's call, on the same weights and the same recording."""
    torch.manual_seed(0)
    plain, fast = (network(case.n_features, N_CLASSES) for network in NETWORKS[case.model])
    fast.load_state_dict(plain.state_dict())
    features = torch.randn(1, case.n_features, case.n_frames)
    labels = torch.arange(case.n_frames)[None] * N_CLASSES // case.n_frames
    if task == "inference":
        return inference(plain, features), inference(fast, features)
    if case.model != "diffact":
        return (
            training(plain, lambda: plain_mstcn.staged_loss(plain(features)[0], labels), False),
            training(fast, lambda: plain_mstcn.staged_loss(fast(features)[0], labels), True),
        )
    boundary = torch.from_numpy(diffact.boundary_target(labels[0].numpy(), 2.5))[None]
    weights = diffact.class_weights(labels[0].bincount().numpy())

    def plain_loss():
        corruption = draw_corruption(fast, labels[0], boundary[0])
        return plain.loss(features, labels, boundary, weights, *corruption)

    def fast_loss():
        return diffact.training_loss(fast, features, labels, None, boundary, weights)

    return training(plain, plain_loss, False), training(fast, fast_loss, True)


def inference(network, features) -> Job:
    network.eval()
    return torch.no_grad()(lambda: network(features))


def training(network, loss, fused: bool) -> Job:
    optimiser = torch.optim.Adam(network.parameters(), lr=5e-4, fused=fused or None)

    def step():
        optimiser.zero_grad()
        loss().backward()
        optimiser.step()

    return step


def peak_bytes(call: Job) -> int:
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        call()
    events = [e for e in profiler.profiler.kineto_results.events() if e.name() == "[memory]"]
    live = peak = 0
    for event in sorted(events, key=lambda event: event.start_ns()):
        live += event.nbytes()
        peak = max(peak, live)
    return peak


def speed_table(cases: list[Case], rounds: int) -> Table:
    table = Table(
        *("model", "T", "D", "task", "GFLOP/s", "authors ms", "plain ms", "fast ms"),
        *("× plain", "× authors", "target"),
        title=f"Speed, threads: {torch.get_num_threads()}",
        box=None,
    )
    for case in cases:
        for i, task in enumerate(TASKS):
            product, plain, fast = seconds((matmul(), *jobs(case, task)), rounds)
            rate = MATMUL_FLOPS / product / 1e9
            authors = case.authors_s[i] * AUTHORS_GFLOPS / rate if case.authors_s else None
            table.add_row(
                *(case.model, str(case.n_frames), str(case.n_features), task, f"{rate:.0f}"),
                *(f"{1000 * taken:.1f}" if taken else "" for taken in (authors, plain, fast)),
                *(f"{taken / fast:.2f}" if taken else "" for taken in (plain, authors)),
                str(TARGETS.get((case.model, task), "")),
            )
    return table


def memory_table(models: list[str], lengths: tuple[int, ...] = (2000, 4000, 8000, 16000)) -> Table:
    columns = [f"T = {n_frames}" for n_frames in lengths]
    table = Table("model", "task", *columns, title="Peak memory: MB (kB a frame)", box=None)
    for model in models:
        for task in TASKS:
            peaks = {n: peak_bytes(jobs(Case(model, n, 128), task)[1]) for n in lengths}
            cells = [f"{peak / 1e6:.0f} ({peak / 1e3 / n:.1f})" for n, peak in peaks.items()]
            table.add_row(model, task, *cells)
    return table


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", choices=NETWORKS, action="append", help="default: all")
    parser.add_argument("--only", choices=["speed", "memory"])
    parser.add_argument("--size", type=int, nargs=2, metavar=("T", "D"), help="time this size")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()

    torch.set_num_threads(arguments.threads)
    models = arguments.model or list(NETWORKS)
    cases = [case for case in CASES if case.model in models]
    if arguments.size:
        cases = [Case(model, *arguments.size) for model in models]
    console = Console(width=120)
    if arguments.only != "memory":
        console.print(speed_table(cases, arguments.rounds))
    if arguments.only != "speed":
        console.print(memory_table(models))


if __name__ == "__main__":
    main()
