"""PyTorch at its best settings: data on the device, fused optimizers, channels last, TF32.

Imports, a first warm-up training and sending the data are not timed.
"""

import copy
import multiprocessing
import os
import time
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from .case import Case, Report, peak_bytes
from .torch_networks import NETWORKS
from .workloads import Config

OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "sgd": partial(torch.optim.SGD, lr=0.01, fused=True),
    "rmsprop": partial(torch.optim.RMSprop, lr=0.001, alpha=0.9, foreach=True),
    "adam": partial(torch.optim.Adam, lr=0.001, fused=True),
    "adadelta": partial(torch.optim.Adadelta, lr=1.0, foreach=True),
    "adagrad": partial(torch.optim.Adagrad, lr=0.01, initial_accumulator_value=0.1, foreach=True),
    "adamax": partial(torch.optim.Adamax, lr=0.002, foreach=True),
}
GPU_PROCESSES = 4
Forward = Callable[[Tensor], Tensor]


class Trainer:
    """Trains on one case's rows. With `graphs`, a step is one replay of a CUDA graph."""

    def __init__(self, case: Case, graphs: bool = False) -> None:
        warnings.simplefilter("ignore")
        torch.manual_seed(0)
        torch.set_float32_matmul_precision("high" if case.gpu else "highest")
        torch.set_flush_denormal(True)  # As XLA does.
        self.case, self.graphs, self.device = case, graphs, "cuda" if case.gpu else "cpu"
        x, y, folds = case.rows()
        x = x.transpose(0, 3, 1, 2).astype("f4") / 255 if x.ndim == 4 else x
        self.x = torch.tensor(x, dtype=torch.float32, device=self.device).contiguous()
        self.y = torch.tensor(y, dtype=torch.long, device=self.device)
        self.folds = [[torch.tensor(rows, device=self.device) for rows in fold] for fold in folds]
        config = case.configs[0] | {"epochs": 1}
        self.alone(config, *(rows[: 8 * config["batch_size"]] for rows in self.folds[0]))

    def network(self, config: Config) -> torch.nn.Module:
        model = NETWORKS[self.case.network](config, self.x[0].numel()).to(self.device)
        return model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def optimizer(self, weights: Iterable[Tensor], config: Config) -> torch.optim.Optimizer:
        options = {"lr": config["lr"]} if "lr" in config else {}
        if self.graphs:
            options["capturable"] = True
        return OPTIMIZERS[config.get("optimizer", "adam")](weights, **options)

    def fit(
        self, loss: Callable[..., Tensor], optimizer: Any, config: Config, rows: Tensor
    ) -> None:
        def step(batch: Tensor) -> None:
            optimizer.zero_grad()
            loss(self.x[batch], self.y[batch]).backward()
            optimizer.step()

        graph, fixed, taken = None, rows[: config["batch_size"]].clone(), 0
        for _ in range(config["epochs"]):
            for batch in rows[torch.randperm(len(rows), device=self.device)].split(len(fixed)):
                # A graph needs a few ordinary steps before it, and has one batch size.
                if self.graphs and taken >= 3 and len(batch) == len(fixed):
                    if graph is None:
                        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                            step(fixed)
                    fixed.copy_(batch)
                    graph.replay()
                else:
                    step(batch)
                taken += 1

    @torch.no_grad()
    def accuracy(self, forward: Forward, rows: Tensor) -> Any:
        hits = [(forward(self.x[r]).argmax(-1) == self.y[r]).sum(-1) for r in rows.split(512)]
        return (torch.stack(hits).sum(0) / len(rows)).tolist()

    def alone(self, config: Config, train: Tensor, validation: Tensor) -> float:
        model = self.network(config)
        optimizer = self.optimizer(model.parameters(), config)
        self.fit(lambda x, y: cross_entropy(model(x), y), optimizer, config, train)
        return self.accuracy(model.eval(), validation)

    def timed(self, index: int) -> tuple[float, float]:
        """Return a candidate's seconds and its mean accuracy over the folds."""
        start = time.perf_counter()
        scores = [self.alone(self.case.configs[index], *fold) for fold in self.folds]
        return time.perf_counter() - start, sum(scores) / len(scores)

    def stacked(self, configs: list[Config]) -> list[float]:
        """Train candidates of one shape together, with `torch.func.vmap`."""
        models = [self.network(config) for config in configs]
        weights, _ = torch.func.stack_module_state(models)
        skeleton = copy.deepcopy(models[0]).to("meta")
        # Fused Adam has one learning rate. It ignores a gradient's scale, so each candidate's
        # weights are held divided by its own rate, and the shared rate is 1.
        lr = torch.tensor([config["lr"] for config in configs], device=self.device)
        rates = {name: lr.view(-1, *[1] * (w.ndim - 1)) for name, w in weights.items()}
        held = {
            n: (w.detach() / rates[n]).contiguous().requires_grad_() for n, w in weights.items()
        }
        call = torch.func.vmap(partial(torch.func.functional_call, skeleton), (0, None))

        def forward(x: Tensor) -> Tensor:
            return call({name: weight * rates[name] for name, weight in held.items()}, x)

        def loss(x: Tensor, y: Tensor) -> Tensor:
            return cross_entropy(forward(x).flatten(0, 1), y.repeat(len(models)), reduction="sum")

        [(train, validation)] = self.folds
        self.fit(loss, self.optimizer(held.values(), configs[0] | {"lr": 1.0}), configs[0], train)
        return self.accuracy(forward, validation)


def _report(case: Case, timed: Iterable[tuple[float, float]], workers: int, memory: int) -> Report:
    seconds, scores = zip(*timed, strict=True)
    return {
        "seconds": case.whole(sum(seconds) / workers),
        "scores": dict(zip(case.sample, scores, strict=True)),
        "memory": memory,
    }


def loop(case: Case, graphs: bool = False) -> Report:
    """One candidate after another, on all cores."""
    timed = list(map(Trainer(case, graphs).timed, case.sample))
    return _report(case, timed, 1, peak_bytes())


def graphs(case: Case) -> Report:
    """The loop, with each step as a CUDA graph."""
    return loop(case, graphs=True)


def _worker(case: Case, indices: list[int], barrier: Any) -> tuple[list[Any], int]:
    torch.set_num_threads(1)
    trainer = Trainer(case)
    barrier.wait()
    return [trainer.timed(index) for index in indices], peak_bytes()


def processes(case: Case) -> Report:
    """A process for each core, or four on a GPU. The time assumes that their loads balance."""
    count = GPU_PROCESSES if case.gpu else len(os.sched_getaffinity(0))
    # Each process trains the whole sample or an equal part of it, so all stay busy throughout.
    parts = 1 if len(case.sample) % count else count
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, context.Pool(count) as pool:
        barrier = manager.Barrier(count)
        work = [(case, case.sample[number % parts :: parts], barrier) for number in range(count)]
        results = pool.starmap(_worker, work, chunksize=1)
    timed = [results[turn % parts][0][turn // parts] for turn in range(len(case.sample))]
    return _report(case, timed, count, sum(memory for _, memory in results))


def vmap(case: Case) -> Report:
    """Stacks of candidates: all at once, as a CUDA graph, on a GPU; sixteen at a time on a CPU."""
    trainer, configs = Trainer(case, graphs=case.gpu), case.configs
    stack = configs if case.gpu else configs[:16]
    start = time.perf_counter()
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        torch.backends.mha.set_fastpath_enabled(False)  # Neither fused form has a vmap rule.
        scores = trainer.stacked(stack)
    seconds = (time.perf_counter() - start) * len(configs) / len(stack)
    return {"seconds": seconds, "scores": dict(enumerate(scores)), "memory": peak_bytes()}
