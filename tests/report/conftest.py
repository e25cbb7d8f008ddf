import types

import jax.numpy as jnp
import numpy as np
import pytest

import jaxhpo as hp

HOSTILE = '</script><img src=x onerror="window.ran=1">$\\frac{a$ 数\x1b'


@pytest.fixture(scope="session")
def hostile():
    return HOSTILE


@pytest.fixture(scope="session")
def mixed():
    """A running study, with failed, repeated and pending trials, a condition and awkward names."""
    space = hp.Space(
        {HOSTILE: hp.Choice([HOSTILE, "$a^$", None, (1, 2), len])},
        lr=hp.Float(1e-5, 1, log=True),
        width=hp.Int(1, 2000),
        optimizer=hp.Choice(["sgd", "adam"]),
        momentum=hp.Float(0, 1, when={"optimizer": "sgd"}),
    )
    study = hp.Study(space, direction="maximize", algorithm="random", budget=80, population=20)
    for _ in range(3):
        trials = study.ask()
        configs = [trial.config for trial in trials]
        scores = [np.nan if c["lr"] > 0.2 else -abs(np.log10(c["lr"]) + 3) for c in configs]
        study.tell(trials, scores)
    study.ask()
    return study.result


@pytest.fixture(scope="session")
def final():
    """What a report reads of a refitted classifier."""
    return types.SimpleNamespace(
        test_score=0.75,
        baseline=0.5,
        classes=(HOSTILE, "$b^$"),
        confusion=np.array([[17, 3], [7, 13]]),
        history={"duration": [1, 2], "score": [-2.0, -1.0]},
    )


@pytest.fixture(scope="session")
def halved(tmp_path_factory):
    """A stored study with stopped trials, and a failure whose reason is awkward."""

    def init(config, key):
        if config["rate"] > 0.85:
            raise ValueError(HOSTILE)
        return jnp.ones(())

    task = hp.Task(
        init,
        lambda x, config, key: x * config["rate"],
        lambda x, config: x,
        duration=9,
        direction="minimize",
    )
    path, space = tmp_path_factory.mktemp("halved"), hp.Space(rate=hp.Float(0.1, 0.9, step=0.1))
    hp.tune(task, space, algorithm="grid", scheduler=hp.Halving(), path=path)
    return hp.load(path)
