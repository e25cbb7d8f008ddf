"""What a JAX user writes by hand: Optuna around a jitted Flax model, or one `jax.vmap`."""

import time
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

from .case import Case, Report, peak_bytes
from .flax_networks import NETWORKS
from .workloads import Config


class Trainer:
    """Trains one shape at several learning rates. An epoch is one scan over full batches."""

    def __init__(self, case: Case) -> None:
        x, y, [(train, validation)] = case.rows()
        x = x.astype(np.float32) / 255 if x.ndim == 4 else x
        self.case, self.spec = case, SimpleNamespace(input_shape=x.shape[1:])
        self.train, self.validation = jax.device_put([(x[r], y[r]) for r in (train, validation)])

    def sweep(self, config: Config, rates: list[float]) -> list[float]:
        """Return the accuracy at each learning rate."""
        graph: Any

        def each(function: Any, shared: int) -> Any:
            return jax.vmap(function, (0,) + (None,) * shared) if len(rates) > 1 else function

        def init(lr: jax.Array) -> Any:
            nonlocal graph
            graph, weights = nnx.split(NETWORKS[self.case.network](config, self.spec, nnx.Rngs(0)))
            return weights, optax.adam(lr).init(weights), lr

        def loss(weights: Any, x: jax.Array, y: jax.Array) -> jax.Array:
            logits = nnx.merge(graph, weights)(x)
            return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean()

        def step(state: Any, x: jax.Array, y: jax.Array) -> Any:
            weights, slots, lr = state
            changes, slots = optax.adam(lr).update(jax.grad(loss)(weights, x, y), slots)
            return optax.apply_updates(weights, changes), slots, lr

        def steps(state: Any, batches: jax.Array, x: jax.Array, y: jax.Array) -> Any:
            if len(batches) == 1:
                return each(step, 2)(state, x[batches[0]], y[batches[0]])
            return jax.lax.scan(lambda s, b: (each(step, 2)(s, x[b], y[b]), None), state, batches)[
                0
            ]

        def hits(state: Any, x: jax.Array, y: jax.Array) -> jax.Array:
            return (nnx.merge(graph, state[0])(x).argmax(-1) == y).sum()

        state = jax.jit(each(init, 0))(jnp.array(rates if len(rates) > 1 else rates[0]))
        run, count = jax.jit(steps, donate_argnums=0), jax.jit(each(hits, 2))
        rng, rows, size = np.random.default_rng(0), len(self.train[1]), config["batch_size"]
        # On a CPU, a convolution's gradient is many times slower inside a scan.
        looped = self.case.network == "cnn" and not self.case.gpu
        for _ in range(config["epochs"]):
            batches = rng.permutation(rows)[: rows // size * size].reshape(-1, size)
            for part in batches[:, None] if looped else [batches]:
                state = run(state, part, *self.train)
        x, y = self.validation
        total = sum(count(state, x[i : i + 500], y[i : i + 500]) for i in range(0, len(y), 500))
        return np.atleast_1d(np.asarray(total) / len(y)).tolist()


def vmap(case: Case) -> Report:
    """All candidates under one `vmap` on a GPU. On a CPU, sixteen at a time, which is faster."""
    trainer, configs = Trainer(case), case.configs
    stack, compiling = configs if case.gpu else configs[:16], []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, duration_secs, **_: compiling.append(
            duration_secs * ("backend_compile" in event)
        )
    )
    start = time.perf_counter()
    scores = trainer.sweep(configs[0], [config["lr"] for config in stack])
    running = time.perf_counter() - start - sum(compiling)
    seconds = sum(compiling) + running * len(configs) / len(stack)
    return {"seconds": seconds, "scores": dict(enumerate(scores)), "memory": peak_bytes()}


def optuna_loop(case: Case) -> Report:
    """An Optuna study in memory, whose trials each jit their own model."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    trainer, study = Trainer(case), optuna.create_study(direction="maximize")

    def objective(trial: Any) -> float:
        config = case.configs[case.sample[trial.number]]
        return trainer.sweep(config, [trial.suggest_float("lr", config["lr"], config["lr"])])[0]

    start = time.perf_counter()
    study.optimize(objective, len(case.sample))
    seconds = case.whole(time.perf_counter() - start)
    scores = {case.sample[trial.number]: trial.value for trial in study.trials}
    return {"seconds": seconds, "scores": scores, "memory": peak_bytes()}
