"""What a padding rule is."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from jax.extend.core import JaxprEqn, Primitive

from jaxhpo.fusion.padded import Padded, Sizes, padded_shape


class Form(NamedTuple):
    """One use of a primitive, split into what must be equal in all lanes and what may vary.

    Attributes:
        params: Part of the key. They must hide no size.
        numbers: Offsets and counts, never negative, that get slots as the axes do.
        pinned: Sizes that the rule cannot pad. They are part of the key.
    """

    params: dict[str, Any]
    numbers: Sequence[int] = ()
    pinned: tuple[Any, ...] = ()


class Call(NamedTuple):
    """A form in a merged program, with the sizes of its numbers and of its results."""

    primitive: Primitive
    params: dict[str, Any]
    numbers: Sizes
    results: Sequence[Sizes]
    platform: str

    @property
    def sizes(self) -> Sizes:
        return self.results[0]

    @property
    def shape(self) -> tuple[int, ...]:
        return padded_shape(self.sizes)

    def bind(self, *arrays: Any, **params: Any) -> Any:
        """Apply the primitive, with `params` added to the form's."""
        return self.primitive.bind(*arrays, **self.primitive.get_bind_params(self.params | params))


def types(eqn: JaxprEqn) -> list[Any]:
    """Return the shapes and dtypes of the operands, and then of the results."""
    return [atom.aval for atom in (*eqn.invars, *eqn.outvars)]


def params_without(eqn: JaxprEqn, *names: str) -> dict[str, Any]:
    """Return the other params. Those that a later JAX adds thus stay in the key."""
    return {name: value for name, value in eqn.params.items() if name not in names}


def without(*names: str) -> Callable[[JaxprEqn], Form]:
    """Describe a primitive whose params `names` only repeat the shapes of its results."""
    return lambda eqn: Form(params_without(eqn, *names))


def signed(numbers: Iterable[int]) -> list[int]:
    """Split each number into its positive and negative parts, as slots are never negative."""
    return [max(sign * int(number), 0) for number in numbers for sign in (1, -1)]


def unchanged(call: Call, *operands: Padded) -> Any:
    """Apply a primitive that never moves garbage into the true corner."""
    return call.bind(*(operand.array for operand in operands))


class Rule(NamedTuple):
    """How to run a primitive on padded operands.

    Attributes:
        emit: Makes the results from a `Call` and the operands. The caller fits their ends.
        describe: Gives the form of an equation, or None if the rule does not cover it.
        elementwise: The operands are broadcast to the result's shape first.
        takes_scalars: Except scalars.
        needs_partitionable: The rule holds only with `jax_threefry_partitionable`.
    """

    emit: Callable[..., Any] = unchanged
    describe: Callable[[JaxprEqn], Form | None] = without()
    elementwise: bool = False
    takes_scalars: bool = False
    needs_partitionable: bool = False
