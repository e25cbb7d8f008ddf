"""Tune a reinforcement-learning loop: REINFORCE learns to balance a pole on a cart.

    python scripts/examples/cartpole.py

An `hp.Task` is three plain JAX functions. The simulator, the policy and the optimizer all run
inside them, and policies of different widths share a program.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

import jaxhpo as hp

Config = Mapping[str, Any]
Policy = tuple[jax.Array, jax.Array, jax.Array]

HORIZON, EPISODES = 200, 16


class State(NamedTuple):
    policy: Policy
    optimizer: optax.OptState


def push(carts: jax.Array, right: jax.Array) -> jax.Array:
    """Advance each cart by 20 ms, with the dynamics of Barto, Sutton and Anderson (1983)."""
    gravity, mass, pole_mass, half_length = 9.8, 1.1, 0.1, 0.5
    _, speed, angle, spin = carts.T
    sin, cos = jnp.sin(angle), jnp.cos(angle)
    thrust = (jnp.where(right, 10.0, -10.0) + pole_mass * half_length * spin**2 * sin) / mass
    turning = (gravity * sin - cos * thrust) / (half_length * (4 / 3 - pole_mass * cos**2 / mass))
    speeding = thrust - pole_mass * half_length * turning * cos / mass
    return carts + 0.02 * jnp.stack([speed, speeding, spin, turning], axis=-1)


def lean(policy: Policy, carts: jax.Array) -> jax.Array:
    """Return the logit of pushing each cart to the right."""
    weights, bias, readout = policy
    return jnp.tanh(carts @ weights + bias) @ readout


def play(policy: Policy, key: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Return the carts, the actions and whether each pole still stood, as (time, episode, ...)."""

    def tick(carry: tuple[jax.Array, jax.Array], noise: jax.Array) -> Any:
        carts, standing = carry
        right = lean(policy, carts) > noise
        moved = push(carts, right)
        stands = standing & (jnp.abs(moved[:, 0]) < 2.4) & (jnp.abs(moved[:, 2]) < 0.21)
        return (jnp.where(stands[:, None], moved, carts), stands), (carts, right, standing)

    start, actions = jax.random.split(key)
    carts = jax.random.uniform(start, (EPISODES, 4), minval=-0.05, maxval=0.05)
    noise = jax.random.logistic(actions, (HORIZON, EPISODES))
    return jax.lax.scan(tick, (carts, jnp.ones(EPISODES, bool)), noise)[1]


def init(config: Config, key: jax.Array) -> State:
    zeros = jnp.zeros(config["width"])
    policy = jax.random.normal(key, (4, config["width"])), zeros, zeros
    return State(policy, optax.adam(config["lr"]).init(policy))


def step(state: State, config: Config, key: jax.Array) -> State:
    carts, right, standing = play(state.policy, key)
    # Each tick earns 1 until the pole falls, so the discounted return is a geometric sum.
    left = jnp.maximum(standing.sum(axis=0) - jnp.arange(HORIZON)[:, None], 0)
    returns = 1 - config["discount"] ** left.astype(float)
    advantage = standing * (returns - returns.mean(axis=1, keepdims=True))

    def loss(policy: Policy) -> jax.Array:
        surprise = optax.sigmoid_binary_cross_entropy(lean(policy, carts), right)
        return jnp.mean(advantage * surprise)

    changes, optimizer = optax.adam(config["lr"]).update(
        jax.grad(loss)(state.policy), state.optimizer
    )
    return State(jax.tree.map(jnp.add, state.policy, changes), optimizer)


def score(state: State, config: Config) -> jax.Array:
    """Return the mean ticks until the pole falls, over the same episodes for every candidate."""
    return play(state.policy, jax.random.key(0))[2].sum() / EPISODES


task = hp.Task(init, step, score, duration=40, direction="maximize")
space = hp.Space(
    width=hp.Int(4, 64), lr=hp.Float(1e-4, 1e-1, log=True), discount=hp.Float(0.8, 0.999)
)

if __name__ == "__main__":
    result = hp.tune(task, space, budget=32, population=16, repeats=2)
    for trial in result.top(4):
        print(f"{trial.score:.0f} of {HORIZON} ticks  {trial.config}")
