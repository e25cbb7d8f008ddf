"""A study in Optuna's storage, for its dashboard and its plots."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import InputError
from ..report.text import label
from ..space import Float, Int, Parameter
from .extras import require

if TYPE_CHECKING:
    import optuna

    from ..study import Result, Trial

_STATES = {"complete": "COMPLETE", "failed": "FAIL", "stopped": "PRUNED", "pending": "RUNNING"}


def to_optuna(result: "Result", storage: Any = None, *, name: str | None = None) -> "optuna.Study":
    """Copy every trial, with its number, into a new Optuna study.

    Curves become intermediate values. Metrics, rounds and errors become user attributes. A choice
    among values that Optuna cannot store, such as tuples or functions, holds their names.

    Args:
        storage: Such as "sqlite:///optuna.db". By default the study is kept in memory.
        name: Its name in the storage. By default that of the study's folder.
    """
    optuna = require("optuna", "optuna")
    name = name or (result.path.name if result.path else "jaxhpo")
    shapes = {key: _distribution(parameter) for key, parameter in result.space.parameters.items()}
    copies = [
        _copy(trial, codes, shapes)
        for trial, codes in zip(result.trials, result.codes, strict=True)
    ]
    try:
        study = optuna.create_study(storage=storage, study_name=name, direction=result.direction)
    except optuna.exceptions.DuplicatedStudyError:
        raise InputError(
            f"The storage already has a study called {name!r}. Pass another name=, or remove it "
            "with optuna.delete_study."
        ) from None
    for fact in ("metric", "algorithm", "population", "seed"):
        study.set_user_attr(fact, getattr(result, fact))
    study.add_trials(copies)
    return study


def _distribution(parameter: Any) -> Any:
    kinds = require("optuna", "optuna").distributions
    if isinstance(parameter, Float | Int):
        low, high = parameter.column(parameter.decode(np.array([0.0, 1.0]))).tolist()
        log = bool(parameter.log) and not parameter.step  # Optuna has no steps on a log scale.
        if isinstance(parameter, Int):
            return kinds.IntDistribution(low, high, log=log, step=parameter.step or 1)
        # Optuna would cut the last step off a range in thirds, so such a range goes without.
        exact = parameter.step and len(repr(parameter.step)) < 12
        return kinds.FloatDistribution(low, high, log=log, step=parameter.step if exact else None)
    return kinds.CategoricalDistribution(_choices(parameter))


def _choices(parameter: Parameter) -> list[Any]:
    """Return values that Optuna can store and tell apart: it takes 1 and True for the same."""
    values = [parameter.value(code) for code in range(parameter.size or 0)]
    storable = [
        v if type(v) in (type(None), bool, int, float, str) else label(v, None) for v in values
    ]
    if len(set(storable)) == len(values):
        return storable
    return [f"{index}: {label(value, None)}" for index, value in enumerate(values)]


def _copy(trial: "Trial", codes: np.ndarray, shapes: dict[str, Any]) -> Any:
    optuna = require("optuna", "optuna")
    parameters = {
        name: shape.choices[int(code)] if hasattr(shape, "choices") else trial.config[name]
        for (name, shape), code in zip(shapes.items(), codes, strict=True)
        if name in trial.config
    }
    facts = {"round": trial.round, "seconds": trial.seconds, "error": trial.error}
    metrics = {name: value for name, value in trial.metrics.items() if math.isfinite(value)}
    scored = trial.status in ("complete", "stopped") and not math.isnan(trial.score)
    return optuna.trial.create_trial(
        state=optuna.trial.TrialState[_STATES[trial.status]],
        value=trial.score if scored else None,
        params=parameters,
        distributions={name: shapes[name] for name in parameters},
        intermediate_values=dict(trial.history),
        user_attrs=metrics | {name: value for name, value in facts.items() if value is not None},
    )
