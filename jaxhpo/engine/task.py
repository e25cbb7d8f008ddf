"""Any training loop, as three pure functions."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from .. import fusion
from ..errors import InputError, JaxhpoError, unknown, whole_number
from .candidate import Candidate, Lane, Loop
from .engine import Engine
from .jobs import Job, Outcome, State
from .leaves import KEY, Layout, as_key, flatten, unpadded
from .reading import ReadCache

Config = Mapping[str, Any]
DIRECTIONS = ("maximize", "minimize")


@dataclass(frozen=True)
class FinalState:
    """The trained winner of a `Task`: its unpadded `state`, and the `score` of that state."""

    config: Config
    state: Any
    score: float
    test_score: None = None


class Task:
    """A training loop to tune.

    The functions are traced with each config's plain values, so they may branch on them and use
    them as sizes. Candidates of one structure then train side by side in one program.

    Args:
        init: `init(config, key) -> state`, any pytree of arrays.
        step: `step(state, config, key) -> state`, one unit of `duration`.
        score: `score(state, config) -> scalar`.
        duration: The number of steps, or a function from a config to it.
        direction: "maximize" or "minimize".
        curve: Whether to score at up to 50 points along the way, into `trial.history`.

    Example:
        >>> task = Task(
        ...     lambda config, key: jnp.ones(3),
        ...     lambda x, config, key: x - config["lr"] * 2 * x,
        ...     lambda x, config: jnp.sum(x**2),
        ...     duration=100,
        ...     direction="minimize",
        ... )
    """

    metric = "score"
    """The name of the score."""
    owned: tuple[str, ...] = ()
    """The parameters that the task itself reads."""
    durations: tuple[str, ...] = ()
    """Those of them that give the duration."""
    fold_count = 1

    def __init__(
        self,
        init: Callable[[Config, jax.Array], Any],
        step: Callable[[Any, Config, jax.Array], Any],
        score: Callable[[Any, Config], Any],
        *,
        duration: int | Callable[[Config], int],
        direction: str = "maximize",
        curve: bool = False,
    ) -> None:
        for name, function in {"init": init, "step": step, "score": score}.items():
            if not callable(function):
                raise InputError(f"{name} must be a function, not {function!r}.")
        self._init, self._step, self._score = init, step, score
        self._duration = duration if callable(duration) else whole_number("duration", duration)
        self.direction = check_direction(direction)
        self.curve = curve
        self._traces = ReadCache(self._trace)

    def settings(self) -> dict[str, object]:
        """Return, by name, all that decides a config's score."""
        functions = {"init": self._init, "step": self._step, "score": self._score}
        return {**functions, "duration": self._duration, "direction": self.direction}

    def check(self, names: Collection[str]) -> None:
        """Raise if the task cannot search over these parameters."""

    def forget(self) -> None:
        """Drop the traces, which miss any later change to what the user's functions refer to."""
        self._traces.clear()

    def candidate(self, config: Config, fold: int) -> Candidate:
        """Trace `config`, or find the traces of a config that it equals in all that is read."""
        duration = self._duration(config) if callable(self._duration) else self._duration
        init, pieces, layout = self._traces(config)
        return Candidate(
            init,
            pieces,
            _StepLoop(),
            whole_number("duration", duration),
            layout=layout.shapes,
            parameters=layout.elements,
        )

    def refit(self, config: Config, *, seed: int = 0, checkpoints: Path | None = None) -> Any:
        """Train `config` and return its `FinalState`. It resumes from a folder of `checkpoints`."""
        return self.final(config, train_one(self, config, seed, checkpoints).state or [])

    def final(self, config: Config, state: State) -> Any:
        """Return the `FinalState` for a state that the engine kept."""
        layout = self._traces(config)[2]
        tree = layout.join(unpadded(state[0], layout.shapes))
        return FinalState(config, tree, float(jax.jit(lambda s: self._score(s, config))(tree)))

    def _trace(self, config: Config) -> tuple[fusion.Trace, dict[str, fusion.Trace], Layout]:
        layout: Layout

        def init(key: jax.Array) -> list[jax.Array]:
            nonlocal layout
            state = self._init(config, as_key(key))
            layout = Layout.of(state)
            return flatten(state)

        def step(leaves: list[jax.Array], key: jax.Array) -> list[jax.Array]:
            state = self._step(layout.join(leaves), config, as_key(key))
            return layout.flatten_alike(state, "step", "state")

        def score(leaves: list[jax.Array]) -> jax.Array:
            value = jnp.asarray(self._score(layout.join(leaves), config))
            if value.shape != ():
                raise InputError(f"score must return a scalar, not shape {value.shape}.")
            return value

        first = fusion.trace(init, KEY)
        state = list(layout.shapes)
        pieces = {"step": fusion.trace(step, state, KEY), "score": fusion.trace(score, state)}
        return first, pieces, layout


def check_task(task: object) -> None:
    """Raise if `task` is not one."""
    if not isinstance(task, Task):
        hint = " For a plain function, use hp.minimize or hp.Study." if callable(task) else ""
        raise InputError(f"Expected an hp.Supervised or an hp.Task, not {task!r}.{hint}")


def check_direction(direction: str) -> str:
    """Return `direction`, or raise if it is not one."""
    if direction not in DIRECTIONS:
        raise unknown("direction", direction, DIRECTIONS)
    return direction


def train_one(task: Task, config: Config, seed: int, checkpoints: Path | None) -> Outcome:
    """Train one config and keep its state, or raise with the reason that it failed."""
    with Engine(task, seed=seed, checkpoints=checkpoints) as engine:
        [[outcome]] = engine.run([Job(config, keep=True)])
    if outcome.error is not None:
        raise JaxhpoError(f"Training {dict(config)} failed. {outcome.error}")
    return outcome


@dataclass(frozen=True)
class _StepLoop(Loop):
    def first_shapes(self, pieces: Mapping[str, fusion.Merged]) -> Sequence[jax.ShapeDtypeStruct]:
        return pieces["score"].inputs

    def start(self, lane: Lane, leaves: list[jax.Array]) -> list[jax.Array]:
        return leaves

    def step(self, lane: Lane, state: list[jax.Array], index: jax.Array) -> list[jax.Array]:
        key = jax.random.fold_in(as_key(lane.feed["key"]), index)
        return lane.pieces["step"](*state, jax.random.key_data(key))

    def measure(self, lane: Lane, state: list[jax.Array]) -> jax.Array:
        return lane.pieces["score"](*state)[0]

    def metrics(self, measured: Sequence[Any]) -> dict[str, float]:
        return {Task.metric: float(measured[0])}
