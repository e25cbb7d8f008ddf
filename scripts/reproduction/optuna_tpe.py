"""Optuna's default sampler as a jaxhpo algorithm, so that its trials train on the same engine."""

from typing import Any, NamedTuple

import jax
import numpy as np

import jaxhpo as hp


class Told(NamedTuple):
    """All that Optuna has been told. Its study is rebuilt from this, so a search can resume."""

    positions: np.ndarray  # (budget + population, d)
    losses: np.ndarray
    trials: np.ndarray


def optuna_tpe(space: hp.Space, *, population: int, budget: int) -> hp.algorithms.Algorithm:
    """Return Optuna's TPE over a space of `Float` and `Int`, asked for a round at a time."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    kinds: dict[type, Any] = {
        hp.Float: optuna.distributions.FloatDistribution,
        hp.Int: optuna.distributions.IntDistribution,
    }
    parameters: dict[str, Any] = dict(space.parameters)
    ranges = {name: kinds[type(p)](p.low, p.high, log=p.log) for name, p in parameters.items()}

    def init(key: jax.Array) -> Told:
        rows = budget + population
        return Told(np.zeros((rows, len(ranges))), np.zeros(rows), np.zeros((), int))

    def ask(key: jax.Array, told: Told) -> tuple[Any, Told]:
        # The liar, which is the default from Optuna 5 on, keeps a round's trials apart.
        seed = int(jax.random.bits(key, dtype=np.uint32))
        study = optuna.create_study(
            sampler=optuna.samplers.TPESampler(seed=seed, constant_liar=True)
        )
        configs = space.configs(space.decode(np.asarray(told.positions)[: int(told.trials)]))
        for config, loss in zip(configs, np.asarray(told.losses).tolist(), strict=False):
            study.add_trial(
                optuna.trial.create_trial(params=dict(config), distributions=ranges, value=loss)
            )
        asked = [study.ask(ranges).params for _ in range(population)]
        codes = np.stack([space.encode(config, np.zeros(len(ranges))) for config in asked])
        return space.positions(codes), told

    def tell(told: Told, positions: Any, losses: Any) -> Told:
        after = Told(np.array(told.positions), np.array(told.losses), told.trials + population)
        new = slice(int(told.trials), int(after.trials))
        after.positions[new] = positions
        after.losses[new] = np.where(np.isfinite(losses), losses, np.inf)
        return after

    return hp.algorithms.Algorithm(init, ask, tell, f"Optuna {optuna.__version__} TPE", population)
