"""Our algorithms as an Optuna sampler."""

import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from ..algorithms import resolve
from ..algorithms.registry import Factory
from ..errors import InputError, whole_number
from ..space import Choice, Float, Int, Parameter, Space
from .extras import require

if TYPE_CHECKING:
    import optuna
    from optuna.distributions import BaseDistribution
    from optuna.trial import FrozenTrial
else:
    optuna = require("optuna", "optuna")

Distributions = dict[str, "BaseDistribution"]
_REDRAWS = 256


class OptunaSampler(optuna.samplers.BaseSampler):
    """Searches the parameters that all complete trials share, and draws any others at random.

    An algorithm learns once a round, when `population` trials have finished. Trials that it did
    not propose count too: the first, those enqueued, and those of a study that is resumed. Failed
    and pruned trials count as worst.

    Args:
        algorithm: A name or a factory, as in `tune`.
        budget: The number of trials that you plan, which sets schedules and the default population.
        population: The number of trials in a round.
        seed: By default a fresh one, so that processes that share a study differ.

    Example:
        >>> study = optuna.create_study(sampler=OptunaSampler("de", budget=40, seed=0))
        >>> study.optimize(lambda trial: trial.suggest_float("x", -1, 1) ** 2, n_trials=40)
    """

    def __init__(
        self,
        algorithm: str | Factory = "auto",
        *,
        budget: int,
        population: int | None = None,
        seed: int | None = None,
    ) -> None:
        self._options: dict[str, Any] = {"budget": budget, "population": population}
        if isinstance(algorithm, str):  # A mistake shows now, not after the first trial.
            resolve(algorithm, Space(x=Int(0, 1)), **self._options)
        self._algorithm = algorithm
        seed = None if seed is None else whole_number("seed", seed, least=0)
        self._rng = np.random.default_rng(seed)
        self._random = optuna.samplers.RandomSampler(int(self._rng.integers(2**32)))
        self._lock = threading.Lock()
        self._study_name: str | None = None
        self._shared = optuna.search_space.IntersectionSearchSpace()
        self._search: _Search | None = None

    def reseed_rng(self) -> None:
        self._random.reseed_rng()

    def infer_relative_search_space(
        self, study: "optuna.Study", trial: "FrozenTrial"
    ) -> Distributions:
        if len(study.directions) > 1:
            raise InputError("jaxhpo's algorithms have one objective, but this study has several.")
        with self._lock:
            if study.study_name != self._study_name:
                self._study_name, self._search = study.study_name, None
                self._shared = optuna.search_space.IntersectionSearchSpace()
            shared = self._shared.calculate(study)
        return {name: shape for name, shape in shared.items() if not shape.single()}

    def sample_relative(
        self, study: "optuna.Study", trial: "FrozenTrial", search_space: Distributions
    ) -> dict[str, Any]:
        if not search_space:
            return {}
        with self._lock:
            if self._search is None or self._search.distributions != search_space:
                self._search = _Search(search_space, self._algorithm, self._options, self._rng)
            return self._search.propose(study, trial.number)

    def sample_independent(
        self,
        study: "optuna.Study",
        trial: "FrozenTrial",
        param_name: str,
        param_distribution: "BaseDistribution",
    ) -> Any:
        return self._random.sample_independent(study, trial, param_name, param_distribution)


class _Search:
    """One algorithm on one space. Each row of its round is given to one of Optuna's trials."""

    def __init__(
        self,
        distributions: Distributions,
        algorithm: str | Factory,
        options: Mapping[str, Any],
        rng: np.random.Generator,
    ) -> None:
        self.distributions, self._rng = distributions, rng
        self._space = Space({name: _parameter(shape) for name, shape in distributions.items()})
        self._rule, _ = resolve(algorithm, self._space, **options)
        self._state = self._rule.init(self._key())
        self._seated: set[int] = set()
        self._seen: set[bytes] = set()
        self._ask()

    def propose(self, study: "optuna.Study", number: int) -> dict[str, Any]:
        """Return the parameters of trial `number`, or none while the round waits for results."""
        trials = study.get_trials(deepcopy=False)
        # A grid has no use for others' results, and would lose the points that they displace.
        others = [] if self._rule.points else trials
        waiting = [t for t in others if t.number not in self._seated and self._has_result(t)][::-1]
        while waiting or len(self._members) == len(self._positions):
            if len(self._members) < len(self._positions):
                trial = waiting.pop()
                self._seat(trial.number, self._codes(trial, self._positions[len(self._members)]))
                continue
            members = [trials[member] for member in self._members]
            unfinished = [member for member in members if not member.state.is_finished()]
            # A trial that never ends must not hold up the search, so it has one round's grace.
            if unfinished and len(waiting) < len(self._positions) and not self._rule.points:
                return {}
            self._tell(members, study.direction == optuna.study.StudyDirection.MAXIMIZE)
        codes = self._space.decode(self._positions[len(self._members)][None])[0]
        if self._rule.distinct and not self._rule.points and codes.tobytes() in self._seen:
            fresh = self._space.decode(self._rng.random((_REDRAWS, len(codes))))
            codes = next((row for row in fresh if row.tobytes() not in self._seen), codes)
        self._seat(number, codes)
        return {
            name: self.distributions[name].to_external_repr(value)
            for name, value in self._space.config(codes).items()
        }

    def _key(self) -> jax.Array:
        return jax.random.key(self._rng.integers(2**31))

    def _ask(self) -> None:
        positions, self._state = self._rule.ask(self._key(), self._state)
        self._positions = np.array(positions, np.float64)
        self._members: list[int] = []

    def _seat(self, number: int, codes: np.ndarray) -> None:
        self._members.append(number)
        self._seated.add(number)
        self._seen.add(codes.tobytes())

    def _tell(self, members: list["FrozenTrial"], maximize: bool) -> None:
        losses = np.full(len(members), np.inf)
        codes = np.stack(list(map(self._codes, members, self._positions)))
        for row, trial in enumerate(members):
            if trial.state == optuna.trial.TrialState.COMPLETE and trial.value is not None:
                losses[row] = -trial.value if maximize else trial.value
        # A position is kept where it was followed, since it also says where in its cell it lies.
        followed = codes == self._space.decode(self._positions)
        positions = np.where(followed, self._positions, self._space.positions(codes))
        self._state = self._rule.tell(self._state, positions, losses)
        self._ask()

    def _has_result(self, trial: "FrozenTrial") -> bool:
        shapes = self.distributions.items()
        return trial.state.is_finished() and all(trial.distributions.get(n) == s for n, s in shapes)

    def _codes(self, trial: "FrozenTrial", position: np.ndarray) -> np.ndarray:
        """Return what a trial really used. What it never asked for comes from `position`."""
        codes = self._space.decode(position[None])[0]
        for axis, (name, shape) in enumerate(self.distributions.items()):
            if trial.distributions.get(name) == shape:
                value = shape.to_internal_repr(trial.params[name])
                low, step = getattr(shape, "low", 0), getattr(shape, "step", 1)
                parameter = self._space.parameters[name]
                # An enqueued value may lie off its step, or out of its range.
                codes[axis] = np.clip(
                    value if step is None else round((value - low) / step),
                    *parameter.decode(np.array([0.0, 1.0])),
                )
        return codes


def _parameter(shape: Any) -> Parameter:
    """Return the parameter whose values are Optuna's internal ones: a choice is its index."""
    if isinstance(shape, optuna.distributions.CategoricalDistribution):
        return Choice(range(len(shape.choices)))
    kind = Int if isinstance(shape, optuna.distributions.IntDistribution) else Float
    return kind(shape.low, shape.high, log=shape.log, step=shape.step)
