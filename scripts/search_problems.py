"""The problems of the search-quality benchmark.

A problem scores codes of its space with a loss, which a search sees, and a regret, by which the
search is judged. On a table, the regret is the config's rank, 1 being the best.
"""

import dataclasses
import functools
import json
import math
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from jaxhpo.space import Choice, Float, Int, Ordinal, Space

Values = Callable[[np.ndarray], np.ndarray]

TABLES = {
    "fcnet": ("hpo_fcnet", "val_loss", 1),
    "mlp": ("hpo_hpobench_mlp", "val_acc", -1),
    "nasbench201": ("hpo_nasbench201", "val_acc", -1),
}
LCBENCH = "hpo_lcbench_surrogate"


@dataclasses.dataclass(frozen=True)
class Problem:
    name: str
    space: Space
    loss: Callable[[np.ndarray, np.random.Generator], np.ndarray]
    regret: Values


def data_folder(name: str) -> Path:
    folder = Path(os.environ.get("JAXHPO_DATA", "")) / name
    if not folder.is_dir():
        raise FileNotFoundError(f"{name} is not in the folder that JAXHPO_DATA names")
    return folder


def _exact(values: Values) -> Callable[[np.ndarray, np.random.Generator], np.ndarray]:
    return lambda codes, rng: values(codes)


def tables(*families: str, noisy: bool = False) -> Iterator[Problem]:
    """Full grids of measurements. The loss is the mean of a config's repeats, or one of them."""
    for family in families or TABLES:
        name, column, sign = TABLES[family]
        axes = json.loads((data_folder(name) / "space.json").read_text())
        space = Space(
            {k: (Choice if isinstance(v[0], str) else Ordinal)(v) for k, v in axes.items()}
        )
        for path in sorted(data_folder(name).glob("*.npz")):
            yield _table(path.stem, space, sign * np.load(path)[column].astype(float), noisy)


def _table(name: str, space: Space, repeats: np.ndarray, noisy: bool) -> Problem:
    means = np.nanmean(repeats, axis=-1)
    ranked = np.sort(means, axis=None)

    def mean(codes: np.ndarray) -> np.ndarray:
        return means[tuple(codes.astype(int).T)]

    def repeat(codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        rows = repeats[tuple(codes.astype(int).T)]
        return rows[np.arange(len(rows)), rng.integers(np.isfinite(rows).sum(axis=1))]

    loss = repeat if noisy else _exact(mean)
    return Problem(name, space, loss, lambda codes: 1.0 + ranked.searchsorted(mean(codes)))


def lcbench(tasks: slice = slice(None, None, 4)) -> Iterator[Problem]:
    """Predicted accuracy at the last epoch. The regret is the rank among 20,000 random configs."""
    import onnxruntime

    folder = data_folder(LCBENCH)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    space = Space(
        batch_size=Int(16, 512, log=True),
        learning_rate=Float(1e-4, 0.1, log=True),
        momentum=Float(0.1, 0.99),
        weight_decay=Float(1e-5, 0.1),
        num_layers=Int(1, 5),
        max_units=Int(64, 1024, log=True),
        max_dropout=Float(0, 1),
    )

    def error(task: int, codes: np.ndarray) -> np.ndarray:
        numbers = np.column_stack([np.full(len(codes), 52), *space.columns(codes).values()])
        inputs = {"x_cat": np.full((len(codes), 1), task, "i4"), "x_cont": numbers.astype("f4")}
        return 100 - session.run(None, inputs)[0][:, 1].astype(float)

    @functools.cache
    def ranked(task: int) -> np.ndarray:
        return np.sort(error(task, space.decode(np.random.default_rng(0).random((20_000, 7)))))

    def rank(task: int, codes: np.ndarray) -> np.ndarray:
        return 1.0 + ranked(task).searchsorted(error(task, codes))

    encoding = json.loads((folder / "encoding.json").read_text())["OpenML_task_id"]
    for name, task in list(encoding.items())[1:][tasks]:  # The first entry means "missing".
        yield Problem(
            name, space, _exact(functools.partial(error, task)), functools.partial(rank, task)
        )


def _ellipsoid(z: np.ndarray) -> np.ndarray:
    d = z.shape[1]
    rotation = np.linalg.qr(np.random.default_rng(d).normal(size=(d, d)))[0]
    return (z @ rotation) ** 2 @ np.logspace(0, 3, d)


def _rosenbrock(z: np.ndarray) -> np.ndarray:
    x = 0.4 * z + 1
    return (100 * (x[:, 1:] - x[:, :-1] ** 2) ** 2 + (1 - x[:, :-1]) ** 2).sum(axis=1)


def _ackley(z: np.ndarray) -> np.ndarray:
    x = 6.4 * z
    bowl = 20 * np.exp(-0.2 * np.sqrt((x**2).mean(axis=1)))
    return 20 + math.e - bowl - np.exp(np.cos(math.tau * x).mean(axis=1))


FUNCTIONS: dict[str, Values] = {
    "sphere": lambda z: (z**2).sum(axis=1),
    "rotated ellipsoid": _ellipsoid,
    "rosenbrock": _rosenbrock,
    "rastrigin": lambda z: (z**2 + 10 * (1 - np.cos(math.tau * z))).sum(axis=1),
    "ackley": _ackley,
}


def functions(*dimensions: int) -> Iterator[Problem]:
    """Functions on [-5, 5] whose minimum, zero, is moved to a random point of [-4, 4]."""
    for d in dimensions:
        space = Space({f"x{axis}": Float(-5, 5) for axis in range(d)})
        for index, (name, function) in enumerate(FUNCTIONS.items()):
            optimum = np.random.default_rng([d, index]).uniform(-4, 4, d)
            values = functools.partial(_shifted, function, optimum)
            yield Problem(f"{name} {d}", space, _exact(values), values)


def _shifted(function: Values, optimum: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return function(codes - optimum)


def conditional(count: int = 4) -> Iterator[Problem]:
    """Made-up tuning problems: a random bowl in each branch, and a region where trials fail."""
    space = Space(
        lr=Float(1e-5, 1, log=True),
        optimizer=Choice(["sgd", "adam", "rmsprop"]),
        momentum=Float(0, 1, when={"optimizer": "sgd"}),
        beta=Float(0.5, 1, when={"optimizer": "adam"}),
        rho=Float(0.5, 1, when={"optimizer": "rmsprop"}),
        layers=Int(1, 3),
        width1=Int(8, 512, log=True),
        width2=Int(8, 512, log=True, when={"layers": [2, 3]}),
        width3=Int(8, 512, log=True, when={"layers": 3}),
        activation=Choice(["relu", "tanh", "gelu", "elu"]),
    )

    def values(seed: int, codes: np.ndarray) -> np.ndarray:
        rng, positions = np.random.default_rng(seed), space.positions(codes)
        optimizer, layers, activation = codes[:, [1, 5, 9]].astype(int).T
        optima, weights = rng.uniform(0.1, 0.8, (3, 10)), rng.uniform(1, 8, 10)
        weights[[1, 5, 9]] = 0
        total = (space.active(codes) * (positions - optima[optimizer]) ** 2) @ weights
        for index, options in ((optimizer, 3), (layers, 3), (activation, 4)):
            total += 0.15 * rng.permutation(options)[index]
        return np.where(positions[:, 0] > 0.85, np.inf, total)

    for seed in range(count):
        branch = functools.partial(values, seed)
        yield Problem(f"branches {seed}", space, _exact(branch), branch)
