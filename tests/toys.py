"""A task and spaces that compile in a moment, for the tests of studies."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxhpo as hp

PLANE = hp.Space(x=hp.Float(-2, 2), y=hp.Float(-2, 2))
LATTICE = hp.Space(a=hp.Int(0, 4), b=hp.Int(0, 3))
RATES = hp.Space(lr=hp.Float(0.001, 0.4, log=True))


def bowl(config):
    return sum((value - 0.75) ** 2 for value in config.values())


def drive(study, objective=bowl):
    """Run a Study to its end, and return the trials that it asked for."""
    asked = []
    while trials := study.ask():
        study.tell(trials, [objective(trial.config) for trial in trials])
        asked += trials
    return asked


def decay(duration=9, **options):
    """A task whose score after t steps is (1 - lr) ** t, so a higher lr is better."""
    return hp.Task(
        lambda config, key: jnp.ones(()),
        lambda x, config, key: x * (1 - config["lr"]),
        lambda x, config: x,
        duration=duration,
        direction="minimize",
        **options,
    )


def walk(duration=9):
    """A noisy task with states of several sizes: gradient descent from a random start."""
    return hp.Task(
        lambda config, key: jax.random.normal(key, (config.get("size", 3),)),
        lambda x, config, key: x * (1 - config["lr"]) + 0.01 * jax.random.normal(key, x.shape),
        lambda x, config: jnp.mean(x**2),
        duration=duration,
        direction="minimize",
    )


def everything(result):
    """Return all that must agree between two runs of a study."""
    return [(t, t.history, np.nan_to_num(t.scores).tolist()) for t in result.trials]
