"""Links: how the axes of a value reach the primitive that uses it.

JAX leaves out a broadcast, squeeze, reshape or sum wherever a size happens to be 1, so one piece
of code gives many jaxprs. Those primitives, and transposes, are therefore kept out of the key.
Each run of them is folded into a link, which mentions no axis of size 1, and merging finds a
*route*: one rearrangement that does the work of the links of all traces.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

Axes = tuple[int, ...]
Shape = tuple[int, ...]
Group = tuple[Axes, Axes]
"""Source axes and target axes, major to minor, that hold the same elements."""
Route = tuple[Group, ...]
"""Source axes in no group are summed, and target axes in no group are broadcast."""

# Folding is the inner loop of tracing, and a network repeats few shapes many times.
_cached = lru_cache(maxsize=4096)


class Link(NamedTuple):
    """A route for one trace, which also lists the axes that it sums and those it broadcasts."""

    route: Route
    summed: Axes
    spread: Axes


def _long(shape: Shape) -> Axes:
    return tuple(axis for axis, size in enumerate(shape) if size != 1)


def _sources(route: Iterable[Group]) -> Axes:
    return tuple(axis for sources, _ in route for axis in sources)


def _targets(route: Iterable[Group]) -> Axes:
    return tuple(axis for _, targets in route for axis in targets)


@_cached
def direct(shape: Shape) -> Route:
    """Return the route that leaves a value of this shape as it is."""
    return tuple(((axis,), (axis,)) for axis in _long(shape))


@_cached
def link(route: Route, source: Shape, target: Shape) -> tuple[Link, str]:
    """Return the link that follows `route` between two shapes, and its spelling for digests."""
    sources, targets = _sources(route), _targets(route)
    summed = tuple(axis for axis in _long(source) if axis not in sources)
    spread = tuple(axis for axis in _long(target) if axis not in targets)
    found = Link(tuple(sorted(route)), summed, spread)
    return found, repr(tuple(found))


@_cached
def moved(route: Route, places: Axes) -> Route:
    """Return `route` followed by a move of each axis `i` to `places[i]`."""
    return tuple((sources, tuple(places[axis] for axis in targets)) for sources, targets in route)


@_cached
def summed(route: Route, shape: Shape, axes: Axes) -> Route | None:
    """Return `route` followed by a sum over `axes`, or None if no route can express that."""
    gone = {axis for axis in axes if shape[axis] != 1}
    dropped = [group for group in route if gone.intersection(group[1])]
    if set(_targets(dropped)) != gone:
        return None
    places = tuple(axis - sum(other < axis for other in axes) for axis in range(len(shape)))
    return moved(tuple(group for group in route if group not in dropped), places)


@_cached
def reshaped(route: Route, shape: Shape, target: Shape) -> Route | None:
    """Return `route` followed by a reshape, or None if no route can express that."""
    places: dict[int, Axes] = {}
    joined, groups = [], list(route)
    for old, new in _reshape_groups(shape, target):
        if len(old) == 1:
            places[old[0]] = new
            continue
        parts = [group for group in groups if set(old).intersection(group[1])]
        if not parts:
            continue
        parts.sort(key=lambda group: group[1])
        if _targets(parts) != old:
            return None
        groups = [group for group in groups if group not in parts]
        joined.append((_sources(parts), new))
    kept = [(old, tuple(axis for part in new for axis in places[part])) for old, new in groups]
    return (*kept, *joined)


def _reshape_groups(source: Shape, target: Shape) -> list[Group]:
    """Cut a reshape into its smallest independent parts."""
    groups = []
    old, new = list(_long(source)), list(_long(target))
    while old:
        sources, targets = [old.pop(0)], [new.pop(0)]
        have, want = source[sources[0]], target[targets[0]]
        while have != want:
            if have < want:
                sources.append(old.pop(0))
                have *= source[sources[-1]]
            else:
                targets.append(new.pop(0))
                want *= target[targets[-1]]
        groups.append((tuple(sources), tuple(targets)))
    return groups


def serves(route: Route, link: Link) -> bool:
    """Say whether `route` computes `link`, given that the axes it leaves out have size 1."""
    sources = {*_sources(link.route), *link.summed}
    targets = {*_targets(link.route), *link.spread}
    left = {group[0][0]: group for group in link.route}
    for old, new in route:
        parts = [left.pop(axis) for axis in old if axis in left]
        if _sources(parts) != tuple(axis for axis in old if axis in sources):
            return False
        if _targets(parts) != tuple(axis for axis in new if axis in targets):
            return False
    return not left


def routes(links: Iterable[Link]) -> tuple[Route, ...]:
    """Return routes that between them serve all `links`: one, unless the links truly differ."""
    families: list[tuple[Route, list[Link]]] = []
    for one in sorted(set(links), key=lambda link: (-len(_sources(link.route)), link)):
        for index, (route, members) in enumerate(families):
            wider = route if serves(route, one) else _united(route, one.route)
            if all(serves(wider, member) for member in (*members, one)):
                families[index] = wider, [*members, one]
                break
        else:
            families.append((one.route, [one]))
    return tuple(route for route, _ in families)


def _united(first: Route, second: Route) -> Route:
    """Join the groups that share an axis."""
    groups = list(first)
    for old, new in second:
        near = [group for group in groups if set(old) & set(group[0]) or set(new) & set(group[1])]
        groups = [group for group in groups if group not in near]
        groups.append((_ordered(old, _sources(near)), _ordered(new, _targets(near))))
    return tuple(sorted(groups))


def _ordered(first: Sequence[int], second: Sequence[int]) -> Axes:
    both = sorted({*first, *second})
    return tuple(next((axes for axes in (second, first) if len(axes) == len(both)), both))
