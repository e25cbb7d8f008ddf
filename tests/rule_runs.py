"""Ways to run a pure rule, for the tests of the algorithms."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxhpo.space import Float, Space


def cube_space(dimensions):
    return Space({f"x{axis}": Float(0, 1) for axis in range(dimensions)})


def key(seed, step):
    return np.array([seed, step], np.uint32)


def loop(rule, objective, rounds, seed=0, state=None, first=1):
    """Return the positions (rounds, population, d), their losses, and the last state."""
    state = rule.init(key(seed, 0)) if state is None else state
    asked, told = [], []
    for step in range(first, first + rounds):
        positions, state = rule.ask(key(seed, step), state)
        asked.append(np.asarray(positions))
        told.append(np.asarray(objective(asked[-1]), np.float32))
        state = rule.tell(state, asked[-1], told[-1])
    return np.array(asked), np.array(told), state


def scan(rule, objective, rounds, seeds):
    """Return what `loop` does for each seed, without the state, from one scan under vmap."""

    def run(seed):
        def step(state, index):
            positions, state = rule.ask(jnp.stack([seed, index]), state)
            losses = objective(positions)
            return rule.tell(state, positions, losses), (positions, losses)

        state = rule.init(jnp.stack([seed, jnp.uint32(0)]))
        return jax.lax.scan(step, state, jnp.arange(1, rounds + 1, dtype=jnp.uint32))[1]

    return jax.device_get(jax.jit(jax.vmap(run))(np.arange(seeds, dtype=np.uint32)))
