"""Search algorithms, as pure functions that minimise over the unit cube.

A factory takes a space, a population and a budget, and returns an `Algorithm`:

    rule = whale(space, population=32, budget=3200)
    state = rule.init(key)
    positions, state = rule.ask(key, state)
    state = rule.tell(state, positions, losses)
"""

from jaxhpo.algorithms.auto import auto
from jaxhpo.algorithms.base import Algorithm
from jaxhpo.algorithms.cmaes import cmaes
from jaxhpo.algorithms.cuckoo import cuckoo
from jaxhpo.algorithms.de import de
from jaxhpo.algorithms.ga import ga
from jaxhpo.algorithms.gp import gp
from jaxhpo.algorithms.grid import grid
from jaxhpo.algorithms.harmony import ghs, harmony, ihs
from jaxhpo.algorithms.improved_cuckoo import improved_cuckoo
from jaxhpo.algorithms.lachs import lachs
from jaxhpo.algorithms.pso import pso
from jaxhpo.algorithms.random import random
from jaxhpo.algorithms.registry import FACTORIES, Factory, resolve
from jaxhpo.algorithms.sghs import sghs
from jaxhpo.algorithms.tpe import tpe
from jaxhpo.algorithms.whale import whale

__all__ = [
    "FACTORIES",
    "Algorithm",
    "Factory",
    "auto",
    "cmaes",
    "cuckoo",
    "de",
    "ga",
    "ghs",
    "gp",
    "grid",
    "harmony",
    "ihs",
    "improved_cuckoo",
    "lachs",
    "pso",
    "random",
    "resolve",
    "sghs",
    "tpe",
    "whale",
]
