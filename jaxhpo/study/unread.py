"""Finds the parameters that no candidate reads, before any training."""

import itertools
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from ..engine import Engine
from ..engine.jobs import describe
from ..errors import InputError, suggestion
from ..space import Config, Space

_RANDOM_PROBES = 32
_ORDERED_LEVELS, _CHOICES = 16, 1000
"""A parameter with more values than this is probed at its ends only."""

_ALIASES = {
    "learningrate": "lr",
    "lrate": "lr",
    "stepsize": "lr",
    "eta": "lr",
    "wd": "weight_decay",
    "l2": "weight_decay",
    "bs": "batch_size",
    "batch": "batch_size",
    "opt": "optimizer",
}


def probes(space: Space, first: np.ndarray, seed: int) -> Iterator[Config]:
    """Yield the first trials' configs, and then more, which cover every choice and both ends."""
    yield from space.configs(first[:_RANDOM_PROBES])
    generator, size = np.random.default_rng(seed), space.dimensions
    points = np.vstack([np.zeros(size), np.ones(size), generator.random((_RANDOM_PROBES, size))])
    codes = space.decode(points)
    yield from space.configs(codes[space.allowed(codes)])
    for name, parameter in space.parameters.items():
        count = parameter.size
        if count is None or count > (_ORDERED_LEVELS if parameter.ordered else _CHOICES):
            levels = parameter.decode(np.array([0.0, 1.0]))
        else:
            levels = np.arange(count)
        for level in levels:
            given = {name: parameter.value(level)}
            # At the top of the other ranges, a network has all its layers and reads the most.
            fills = itertools.chain([np.ones(size)], generator.random((_RANDOM_PROBES, size)))
            tries = (space.encode(given, fill)[None] for fill in fills)
            allowed = (code for code in tries if space.allowed(code)[0])
            yield from (space.config(code[0]) for code in itertools.islice(allowed, 2))


def check_read(
    engine: Engine,
    configs: Iterable[Mapping[str, object]],
    names: Sequence[str],
    owned: Sequence[str],
    *,
    searched: bool,
) -> None:
    """Raise if one of `names` is read by none of `configs`, or if none of them can be built.

    It stops at the first config by which all names have been read, which is usually the first.
    A name that is not `searched` only gets a warning, unless it looks misspelt: one config of a
    search often holds values that only other configs read.
    """
    read: set[str] = set()
    offered: set[str] = set()
    built, failures = False, []
    for config in configs:
        try:
            read |= engine.reads(config)
        except Exception as error:
            failures.append((config, error))
            continue
        built = True
        offered.update(config)
        if read.issuperset(names):
            return
    trouble = f"{dict(failures[0][0])} fails with {describe(failures[0][1])}" if failures else ""
    if not built and failures:
        raise InputError(
            f"All {len(failures):,} candidates tried failed before training. {trouble}"
        ) from failures[0][1]
    for name in names:
        if name in offered and name not in read:
            free = [other for other in (*owned, *sorted(read)) if other not in offered]
            alias = _ALIASES.get(name.lower().replace("_", ""))
            hint = f" Did you mean {alias!r}?" if alias in free else suggestion(name, free)
            message = f"No candidate reads the parameter {name!r}, so it has no effect.{hint}"
            if searched or hint:
                raise InputError(message + (f" Note that {trouble}" if failures else ""))
            warnings.warn(message, stacklevel=2)
