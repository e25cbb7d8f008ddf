"""The errors that name a user's mistake, and the checks that many modules share."""

import difflib
import numbers
from collections.abc import Iterable, Mapping
from typing import Any


class JaxhpoError(Exception):
    """A failure whose message says it all. The command line prints it without a traceback."""


class InputError(JaxhpoError, ValueError):
    """An argument, file or data set that cannot be used as given."""


def suggestion(name: object, known: Iterable[str]) -> str:
    """Return " Did you mean 'x'?" for the known name nearest to `name`, or "" if none is near."""
    by_lower = {option.lower(): option for option in known}
    near = difflib.get_close_matches(str(name).lower(), by_lower, n=1)
    return f" Did you mean {by_lower[near[0]]!r}?" if near else ""


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """Return the error for a `name` that is not among the `known` names of its `kind`."""
    known = list(known)
    return InputError(
        f"Unknown {kind} {name!r}.{suggestion(name, known)} Choose from: {', '.join(known)}."
    )


def whole_number(name: str, value: object, *, least: int = 1, most: int | None = None) -> int:
    """Return `value` as an int, or raise if it is not a whole number within the limits."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    if most is not None and int(value) > most:
        raise InputError(f"{name} is {value:,}, but the limit is {most:,}.")
    return int(value)


def config_list(name: str, configs: Iterable[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """Return the argument `name` as a list of configs, or raise."""
    if isinstance(configs, Mapping | str) or not isinstance(configs, Iterable):
        raise InputError(
            f"{name} must be a list of configs, such as [{{'lr': 0.1}}], not {configs!r}."
        )
    configs = list(configs)
    for config in configs:
        if not isinstance(config, Mapping) or not all(isinstance(key, str) for key in config):
            raise InputError(f"A config in {name} must map names to values, not be {config!r}.")
    return configs
