"""Which axes pass through a primitive with each position kept apart from the others."""

from collections.abc import Collection, Sequence
from typing import Any

from jaxhpo.fusion.program import Node, Slots
from jaxhpo.fusion.rules.indexing import window_axes

# These leave alone each axis whose size they keep.
_RESIZING = ("slice", "concatenate", "split", "dynamic_slice", "dynamic_update_slice")
_REDUCING = ("reduce_max", "reduce_min", "reduce_prod", "reduce_and", "reduce_or", "argmax")
_POOLING = ("reduce_window_sum", "reduce_window_max", "select_and_scatter_add")


def aligned(node: Node, shapes: Sequence[Slots], sizes: Sequence[int]) -> list[Sequence[int]]:
    """Return groups of slots whose positions correspond. A group without a result is summed.

    Args:
        node: Any primitive but an elementwise one. One that is not known here has no groups.
        shapes: Those of its operands, and then those of its results.
    """
    name, params, numbers = node.name, node.params, [sizes[slot] for slot in node.numbers]
    if node.exact:
        return []
    if name == "dot_general":
        return _product(params["dimension_numbers"], *shapes)
    if name == "conv_general_dilated":
        specs = zip(shapes, params["dimension_numbers"], strict=True)
        lhs, rhs, out = ([shape[axis] for axis in spec] for shape, spec in specs)
        pairs = zip([(lhs[1], rhs[1]), (lhs[0], out[0])], numbers, strict=False)
        return [pair for pair, groups in pairs if groups == 1]
    if name in ("gather", "scatter-add"):
        return _indexing(params["dimension_numbers"], sizes, *shapes)
    if name in _REDUCING:
        return _pairs(_others(shapes[0], params["axes"]), shapes[1])
    if (moved := _moved(name, params, numbers)) is None:
        return []
    columns = enumerate(zip(*filter(None, shapes), strict=True))
    return [c for axis, c in columns if axis not in moved and len({sizes[s] for s in c}) == 1]


def _product(numbers: Any, lhs: Slots, rhs: Slots, out: Slots) -> list[Sequence[int]]:
    (left, right), (left_batch, right_batch) = numbers
    batch = zip(left_batch, right_batch, out, strict=False)
    free = _others(lhs, (*left, *left_batch)) + _others(rhs, (*right, *right_batch))
    return [
        *((lhs[a], rhs[b]) for a, b in zip(left, right, strict=True)),
        *((lhs[a], rhs[b], slot) for a, b, slot in batch),
        *_pairs(free, out[len(left_batch) :]),
    ]


def _indexing(
    numbers: Any,
    sizes: Sequence[int],
    operand: Slots,
    indices: Slots,
    moved: Slots,
    *scattered: Slots,
) -> list[Sequence[int]]:
    """`moved` is a gather's result, or a scatter's updates."""
    window, _, indexed, batched, batched_indices = numbers
    groups = _pairs(indices[:-1], _others(moved, window))
    kept = list(zip(operand, *scattered, strict=True))
    for axis, place in zip(batched, batched_indices, strict=True):
        groups[place] = [*groups[place], *kept[axis]]
    for axis, place in window_axes(numbers, len(operand)).items():
        if axis not in indexed and sizes[operand[axis]] == sizes[moved[place]]:
            groups.append([moved[place], *kept[axis]])
    return groups


def _moved(name: str, params: dict[str, Any], numbers: Sequence[int]) -> Collection[int] | None:
    """Return the axes along which a primitive that keeps its rank may work at an unchanged size."""
    if name in _RESIZING:
        return ()
    if name == "rev":
        return params["dimensions"]
    if name in ("iota", "cumsum"):
        return [params["dimension" if name == "iota" else "axis"]]
    if name == "pad":
        mixing = params["interior"]
    elif name in _POOLING:
        steps = ("window_dimensions", "window_strides", "base_dilation")
        mixing = [max(axis) > 1 for axis in zip(*filter(None, map(params.get, steps)), strict=True)]
    else:
        return None
    # The numbers start with each axis's padding at its low end, as a positive and a negative part.
    return [a for a, mixes in enumerate(mixing) if mixes or any(numbers[2 * a : 2 * a + 2])]


def _others(slots: Slots, axes: Collection[int]) -> list[int]:
    return [slot for axis, slot in enumerate(slots) if axis not in axes]


def _pairs(first: Sequence[int], second: Sequence[int]) -> list[Sequence[int]]:
    return list(zip(first, second, strict=True))
