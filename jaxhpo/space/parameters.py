"""The four kinds of parameter.

Each converts between a *position* in [0, 1], a *code* and a value. The code of a discrete
parameter is the index of its value; that of a continuous one is the value itself.
"""

import abc
import functools
import itertools
import math
import numbers
from collections.abc import Hashable, Iterable, Mapping
from fractions import Fraction
from typing import Any

import numpy as np

from jaxhpo.errors import InputError, suggestion
from jaxhpo.space.config import fingerprint

MAX_VALUES = 1_000_000
"""The most values that can be listed, in a parameter or in a `when`."""

_EXACT = 2**53  # float64 holds every whole number up to here.
_LARGEST = 10**300  # Sums and differences of bounds must not overflow a float64.

When = Mapping[str, Any] | None


class Parameter(abc.ABC):
    """One axis of a space."""

    size: int | None
    """The number of values, or None for a continuous range."""

    ordered = True
    """Whether neighbouring values are alike."""

    growth = 0.0
    """On a log scale the cell of index k starts at log(1 + growth * k). Zero for equal cells."""

    def __init__(self, when: When) -> None:
        if when is not None and not isinstance(when, Mapping):
            raise InputError(
                f"when must map names to values, as in when={{'optimizer': 'sgd'}}, not {when!r}."
            )
        self.when: dict[str, Any] = dict(when or {})

    def decode(self, positions: np.ndarray) -> np.ndarray:
        """Return the codes at float64 `positions` within [0, 1]."""
        size = float(self.size or 1)
        if self.growth:
            scaled = np.expm1(positions * math.log1p(size * self.growth)) / self.growth
        else:
            scaled = positions * size
        return np.where(positions < 1, np.minimum(np.floor(scaled), self._last), self._last)

    def positions(self, codes: np.ndarray) -> np.ndarray:
        """Return the centres of the cells of `codes`."""
        size = float(self.size or 1)
        if not self.growth:
            return (codes + 0.5) / size
        edges = np.log1p(codes * self.growth) + np.log1p((codes + 1) * self.growth)
        return edges / (2 * math.log1p(size * self.growth))

    @property
    def filler(self) -> float:
        """The code that stands in while the parameter is inactive."""
        return 0.0

    @property
    def _last(self) -> float:
        return float((self.size or 1) - 1)

    @abc.abstractmethod
    def value(self, code: float) -> Any:
        """Return the plain Python value of a code."""

    @abc.abstractmethod
    def code(self, value: Any) -> float:
        """Return the code of `value`, or raise `InputError` if the parameter lacks that value."""

    @abc.abstractmethod
    def column(self, codes: np.ndarray) -> np.ndarray:
        """Return the values of `codes`: bool, int64 or float64 where that is exact, else object."""

    @abc.abstractmethod
    def _arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Return the constructor's positional arguments and the options that were set."""

    @functools.cached_property
    def _key(self) -> Hashable:
        return type(self), fingerprint((self._arguments(), self.when))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Parameter) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        arguments, options = self._arguments()
        options = {**options, "when": self.when}
        words = [*map(repr, arguments), *(f"{k}={v!r}" for k, v in options.items() if v)]
        return f"{type(self).__name__}({', '.join(words)})"


class _Range(Parameter):
    """What `Float` and `Int` share: bounds, a scale, and values low + k * step."""

    def __init__(self, low: Any, high: Any, log: bool, step: Any, when: When) -> None:
        super().__init__(when)
        self.low, self.high, self.log, self.step = low, high, log, step
        if not isinstance(log, bool | np.bool_):
            raise InputError(f"log must be True or False, not {log!r}.")
        if low > high:
            raise InputError(f"{self!r} is reversed, so it is empty: low must not exceed high.")
        if log and low <= 0:
            raise InputError(f"{self!r} is on a log scale, so low must be above zero.")
        if step is not None and step <= 0:
            raise InputError(f"step must be above zero, not {step!r}.")

    def _divide(self, start: Fraction, stride: Fraction, steps: int) -> None:
        """Make the range discrete, with the values start + k * stride for k = 0..steps."""
        if steps > _LARGEST:
            raise InputError(f"{self!r} has more than 1e300 values. Use a larger step.")
        self.size = steps + 1
        self._start, self._stride = start, stride
        if self.log:
            # A value's cell reaches half a step down, as long as that stays well above zero.
            self.growth = float(stride / (start - min(stride, start) / 2))

    def _index(self, code: float) -> int:
        # Past 2**53 the last index may have been rounded either way.
        return (self.size or 1) - 1 if code >= self._last else int(code)

    def _number(self, value: Any) -> Any:
        if not _is_number(value) or not self.low <= value <= self.high:
            raise InputError(f"{value!r} is not in {self!r}.")
        return value

    def _arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return (self.low, self.high), {"log": self.log, "step": self.step}


class Float(_Range):
    """A real number from `low` to `high`, both included.

    `log` spreads the draws evenly over orders of magnitude. `step` allows only low, low + step,
    and so on, counted in decimal: three steps of 0.1 make 0.3.
    """

    def __init__(
        self,
        low: float,
        high: float,
        *,
        log: bool = False,
        step: float | None = None,
        when: When = None,
    ) -> None:
        step = None if step is None else _real("step", step)
        super().__init__(_real("low", low), _real("high", high), log, step, when)
        start = Fraction(repr(self.low))
        span = Fraction(repr(self.high)) - start
        self.size = None
        if step is not None:
            stride = Fraction(repr(step))
            steps = round(span / stride)
            if steps and abs(span / stride - steps) < 1e-9:
                stride = span / steps  # A step such as 1 / 3 is meant to reach the far end.
            self._divide(start, stride, span // stride)
        elif span == 0:
            self._divide(start, Fraction(1), 0)

    def decode(self, positions: np.ndarray) -> np.ndarray:
        if self.size:
            return super().decode(positions)
        if self.log:
            low, high = math.log(self.low), math.log(self.high)
            values = np.where(positions > 0, np.exp(low + positions * (high - low)), self.low)
        else:
            values = self.low + positions * (self.high - self.low)
        return np.where(positions < 1, values.clip(self.low, self.high), self.high)

    def positions(self, codes: np.ndarray) -> np.ndarray:
        if self.size:
            return super().positions(codes)
        scale = np.log if self.log else np.asarray
        low, high = scale(self.low), scale(self.high)
        return ((scale(codes) - low) / max(high - low, math.ulp(0))).clip(0, 1)

    @property
    def filler(self) -> float:
        return 0.0 if self.size else self.low

    def value(self, code: float) -> float:
        return float(self._start + self._index(code) * self._stride if self.size else code)

    def code(self, value: Any) -> float:
        if not self.size:
            return float(self._number(value)) + 0.0
        if _is_number(value) and abs(value) <= _LARGEST:
            steps = (Fraction(repr(_real("value", value))) - self._start) / self._stride
            index = round(steps)
            if 0 <= index < self.size and (abs(steps - index) < 1e-9 or self.value(index) == value):
                return float(index)
        raise InputError(f"{value!r} is not in {self!r}.")

    def column(self, codes: np.ndarray) -> np.ndarray:
        if not self.size:
            return np.array(codes)
        unit = math.lcm(self._start.denominator, self._stride.denominator)
        start, stride = int(self._start * unit), int(self._stride * unit)
        if max(unit, abs(start) + stride * self.size) <= _EXACT:
            return (start + codes * stride) / unit  # Rounded once, as `value` is.
        distinct, where = np.unique(codes, return_inverse=True)
        return np.array([self.value(code) for code in distinct], float)[where]


class Int(_Range):
    """A whole number from `low` to `high`, both included.

    `log` spreads the draws evenly over orders of magnitude. `step` allows only low, low + step,
    and so on.
    """

    def __init__(
        self, low: int, high: int, *, log: bool = False, step: int | None = None, when: When = None
    ) -> None:
        self._unit = 1 if step is None else _whole("step", step)
        step = None if self._unit == 1 else self._unit
        super().__init__(_whole("low", low), _whole("high", high), log, step, when)
        steps = (self.high - self.low) // self._unit
        self._divide(Fraction(self.low), Fraction(self._unit), steps)

    def value(self, code: float) -> int:
        return self.low + self._index(code) * self._unit

    def code(self, value: Any) -> float:
        if self._number(value) % 1 or (int(value) - self.low) % self._unit:
            raise InputError(f"{value!r} is not in {self!r}.")
        code = float((int(value) - self.low) // self._unit)
        if self.value(code) != value:
            raise InputError(
                f"{value!r} cannot be singled out in {self!r}, which has more than 2**53 values. "
                "Narrow the range, or list the value in a Choice."
            )
        return code

    def column(self, codes: np.ndarray) -> np.ndarray:
        fits = self.low >= -(2**63) and self.high < 2**63
        if fits and max(self.high - self.low, self._unit) < _EXACT:
            return self.low + codes.astype(np.int64) * self._unit
        return np.array([self.value(code) for code in codes], np.int64 if fits else object)


class _Listed(Parameter):
    """What `Ordinal` and `Choice` share: a list of any Python values."""

    def __init__(self, values: Iterable[Any], *, when: When = None) -> None:
        super().__init__(when)
        kind = type(self).__name__
        if isinstance(values, set | frozenset):
            raise InputError(f"{kind} needs a list: the order of a set changes from run to run.")
        if isinstance(values, str | bytes) or not isinstance(values, Iterable):
            raise InputError(f"{kind} needs a list of values, not {values!r}.")
        self.values = tuple(map(_plain, listed(kind, values)))
        self.size = len(self.values)
        self._indices: dict[Hashable, int] = {}
        for index, value in enumerate(self.values):
            if self._indices.setdefault(fingerprint(value), index) != index:
                raise InputError(f"{kind} lists {value!r} twice.")

    def value(self, code: float) -> Any:
        return self.values[int(code)]

    def code(self, value: Any) -> float:
        value = _plain(value)
        if (index := self._indices.get(fingerprint(value))) is not None:
            return float(index)
        if _is_number(value):  # 0 may stand for 0.0, but never for False.
            for index, known in enumerate(self.values):
                if _is_number(known) and known == value:
                    return float(index)
        names = [known for known in self.values if isinstance(known, str)]
        raise InputError(f"{value!r} is not in {self!r}.{suggestion(value, names)}")

    def column(self, codes: np.ndarray) -> np.ndarray:
        return self._table[codes.astype(np.intp)]

    @functools.cached_property
    def _table(self) -> np.ndarray:
        kinds = set(map(type, self.values))
        small = kinds == {int} and max(map(abs, self.values)) < 2**63
        if small or kinds in ({bool}, {float}):
            return np.array(self.values)
        return np.fromiter(self.values, object)

    def _arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return (list(self.values),), {}


class Ordinal(_Listed):
    """One of a list of values whose order means something, such as batch sizes."""


class Choice(_Listed):
    """One of a list of values in no particular order, such as optimizers."""

    ordered = False


def listed(what: str, values: Iterable[Any]) -> list[Any]:
    """Return `values` as a list that is neither empty nor too long."""
    values = list(itertools.islice(values, MAX_VALUES + 1))
    if not values:
        raise InputError(f"{what} is empty: it needs at least one value.")
    if len(values) > MAX_VALUES:
        raise InputError(f"{what} has more than the limit of {MAX_VALUES:,} values.")
    return values


def _plain(value: Any) -> Any:
    """Return a NumPy or JAX scalar as a Python one, and anything else as it is."""
    return value.item() if getattr(value, "shape", None) == () else value


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _real(name: str, value: Any) -> float:
    if isinstance(value, np.floating):
        value = float(str(value))  # np.float32(0.1) means 0.1.
    value = _plain(value)
    if not _is_number(value) or not abs(value) <= _LARGEST:
        raise InputError(f"A Float's {name} must be a finite number within ±1e300, not {value!r}.")
    return float(value) + 0.0  # Adding zero turns -0.0 into 0.0.


def _whole(name: str, value: Any) -> int:
    value = _plain(value)
    if not _is_number(value) or value % 1 != 0:
        raise InputError(f"An Int's {name} must be a whole number, not {value!r}.")
    return int(value)
