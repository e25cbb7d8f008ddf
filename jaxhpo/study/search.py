"""From a pure rule to the next trials: initial configs, constraints, repeats and the budget."""

import io
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from ..algorithms import Algorithm
from ..errors import InputError
from ..space import Space
from .memory import Memory
from .table import FAILED, OWN, Table

_WAITING, _SKIPPED = -1, -2
"""A slot without a trial: the budget has not reached it, or it is forbidden."""

_PATIENCE = 5
"""Rounds in a row that a rule may spend on forbidden configs before it is given random ones."""
_DRAWS = 100_000
"""Random configs to try before concluding that the constraints leave none."""
_LISTED = 2_000_000
"""The largest discrete space that is searched through for its last configs."""
_CHUNK = 4096
_LARGEST = float(np.finfo(np.float32).max)


class Cursor(NamedTuple):
    """Where a search stands: just after its rule has asked, before it is told.

    Attributes:
        idle: How many of the latest asks in a row gave no trial.
        slots: For each position, the number of its trial.
    """

    state: Any
    asks: int
    idle: int
    positions: np.ndarray
    codes: np.ndarray
    slots: np.ndarray


class Proposal(NamedTuple):
    """The next trials: their codes, and the trials that they repeat."""

    codes: np.ndarray
    sources: np.ndarray
    cursor: Any = None


@jax.jit
def _key(seed: np.uint32, count: np.uint32) -> jax.Array:
    return jax.random.fold_in(jax.random.key(seed), count)


class Search:
    """Runs a rule for a study. All that changes is in a `Cursor`, which the study stores.

    Args:
        initial: Codes (n, d) that take the place of the rule's first positions.
        staged: Whether trials may stop short of their full duration.
        mutable: Whether trials change their configs, so that none can answer for another.
    """

    def __init__(
        self,
        space: Space,
        rule: Algorithm,
        *,
        budget: int,
        seed: int,
        initial: np.ndarray,
        staged: bool = False,
        mutable: bool = False,
    ) -> None:
        self._space, self._rule, self._budget, self._seed = space, rule, budget, np.uint32(seed)
        self._initial, self._staged, self._mutable = initial, staged, mutable
        self._distinct = rule.distinct and not mutable
        self._memory = Memory(space.dimensions)

    def propose(self, table: Table, cursor: Cursor | None) -> Proposal | None:
        """Return the next trials, or None at the end. All of `table` must have finished."""
        if (room := self._budget - len(table)) <= 0:
            return None
        if not self._mutable:
            self._memory.learn(table)
        while cursor is None or not (cursor.slots == _WAITING).any():
            if (cursor := self._ask(table, cursor)) is None:
                return self._run_out(table)
        # What the budget cuts off keeps waiting, in case a larger budget extends the study.
        taken = np.flatnonzero(cursor.slots == _WAITING)[:room]
        slots, codes = cursor.slots.copy(), cursor.codes[taken]
        slots[taken] = len(table) + np.arange(len(taken))
        new = self._mutable or self._distinct
        sources = np.full(len(taken), OWN) if new else self._memory.sources(codes)
        return Proposal(codes, sources, cursor._replace(slots=slots))

    def save(self, cursor: Cursor) -> bytes:
        """Return a cursor as the bytes of an .npz file."""
        leaves = jax.tree.leaves_with_path(cursor.state)
        arrays = {f"state{jax.tree_util.keystr(path)}": leaf for path, leaf in leaves}
        arrays |= {name: value for name, value in cursor._asdict().items() if name != "state"}
        np.savez(buffer := io.BytesIO(), allow_pickle=False, **arrays)
        return buffer.getvalue()

    def restore(self, saved: bytes, table: Table) -> Cursor:
        """Return the cursor that `save` was given."""
        with np.load(io.BytesIO(saved), allow_pickle=False) as file:
            arrays = dict(file)
        counts = int(arrays.pop("asks")), int(arrays.pop("idle"))
        positions, codes, slots = (arrays.pop(name) for name in ("positions", "codes", "slots"))
        shapes, structure = jax.tree.flatten_with_path(
            jax.eval_shape(self._rule.init, _key(self._seed, np.uint32(0)))
        )
        wanted = {f"state{jax.tree_util.keystr(path)}": leaf.shape for path, leaf in shapes}
        if wanted == {name: array.shape for name, array in arrays.items()}:
            state = jax.tree.unflatten(structure, [arrays[name] for name in wanted])
        else:
            state = self._relearn(table, int(slots[slots >= 0].min()))
        return Cursor(state, *counts, positions, codes, slots)

    def _relearn(self, table: Table, count: int) -> Any:
        """Rebuild the state from the first `count` trials, for a rule that an upgrade changed."""
        size, state = self._rule.population, self._rule.init(_key(self._seed, np.uint32(0)))
        for asks, start in enumerate(range(0, count, size), 1):
            numbers = np.resize(np.arange(start, min(start + size, count)), size)
            _, state = self._rule.ask(_key(self._seed, np.uint32(asks)), state)
            positions = self._space.positions(table.rows["code"][numbers])
            state = self._rule.tell(state, positions, self._losses(table, numbers))
        return self._rule.ask(_key(self._seed, np.uint32(0)), state)[1]

    def _losses(self, table: Table, slots: np.ndarray) -> np.ndarray:
        numbers = np.maximum(slots, 0)
        if not len(table):
            return np.full(len(slots), np.inf, np.float32)
        losses = (table.sign * table.rows["score"][numbers]).clip(-_LARGEST, _LARGEST)
        if self._staged:
            # The logarithm of a float32 is within 89 of zero, so the tiers never overlap.
            tiers = table.rows["tier"][numbers]
            losses = np.sign(losses) * np.log1p(np.abs(losses)) + 200 * tiers
        return np.where((slots < 0) | (table.rows["status"][numbers] == FAILED), np.inf, losses)

    def _tell(self, table: Table, cursor: Cursor) -> Any:
        positions = cursor.positions
        if self._mutable:
            positions, tried = positions.copy(), cursor.slots >= 0
            positions[tried] = self._space.positions(table.rows["code"][cursor.slots[tried]])
        return self._rule.tell(cursor.state, positions, self._losses(table, cursor.slots))

    def _ask(self, table: Table, last: Cursor | None) -> Cursor | None:
        """Tell the rule its last round and ask for the next, or return None if none can follow."""
        rule, space = self._rule, self._space
        asks, idle = (0, 0) if last is None else (last.asks, last.idle)
        asked = asks * rule.population
        if self._distinct and len(self._memory) == space.size:
            return None
        # The points that initial configs displaced come up again when a grid starts over.
        if rule.points is not None and (
            asked >= rule.points + len(self._initial) or idle * rule.population > 10 * _DRAWS
        ):
            return None
        state = self._tell(table, last) if last else rule.init(_key(self._seed, np.uint32(0)))
        on_device, state = rule.ask(_key(self._seed, np.uint32(asks + 1)), state)
        positions = np.array(on_device)
        codes = space.decode(positions)

        def swap(slots: np.ndarray, given: np.ndarray) -> None:
            if len(given):
                codes[slots], positions[slots] = given, space.positions(given)

        initial = self._initial[asked : asked + rule.population]
        swap(np.arange(len(initial)), initial)
        usable = allowed = space.allowed(codes)
        if self._distinct:
            usable = allowed & (self._memory.sources(codes) == OWN)
        # A forbidden config is told as the worst, which teaches the rule where the boundary is.
        # That would only waste its first round, and it may never learn.
        spare = np.flatnonzero(~usable if asks == 0 or idle >= _PATIENCE else allowed & ~usable)
        if len(spare) and rule.points is None:
            fresh = self._fresh(len(spare), codes[usable], asks)
            swap(spare[: len(fresh)], fresh)
            usable[spare[: len(fresh)]] = True
            if not usable.any():
                return None
        idle = 0 if usable.any() else idle + 1
        return Cursor(state, asks + 1, idle, positions, codes, np.where(usable, _WAITING, _SKIPPED))

    def _fresh(self, count: int, taken: np.ndarray, asks: int) -> np.ndarray:
        """Return up to `count` random allowed codes, and for a distinct rule only new ones."""
        found = taken
        for codes in _draws(
            self._space, 2 * count + 16, np.random.default_rng([int(self._seed), asks])
        ):
            if self._distinct:
                new = self._memory.sources(np.concatenate([found, codes]))[len(found) :] == OWN
                codes = codes[new]
            found = np.concatenate([found, codes[self._space.allowed(codes)]])
            if len(found) >= len(taken) + count:
                break
        return found[len(taken) :][:count]

    def _run_out(self, table: Table) -> Proposal | None:
        size = self._space.size
        certain = size is not None and size <= (10 * _DRAWS if self._rule.points else _LISTED)
        tried = "No config" if certain else f"None of over {_DRAWS:,} configs tried"
        if not len(table):
            raise InputError(
                f"{tried} satisfies the space's `where` constraints. Loosen them, or narrow the "
                "ranges to where they hold."
            )
        if not certain and len(self._memory) != size:
            warnings.warn(
                f"The study ends after {len(table):,} trials: it finds no more configs that are "
                "new and satisfy the space's constraints.",
                stacklevel=2,
            )
        return None


def _draws(space: Space, first: int, generator: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield ever more random codes, and then all those of a discrete space, in a random order."""
    listed = space.size is not None and space.size <= _LISTED
    count, left = first, min(space.size or 0, _DRAWS) if listed else _DRAWS
    while left > 0:
        yield space.decode(generator.random((count, space.dimensions)))
        count, left = max(count, min(4 * count, _CHUNK)), left - count
    if listed:
        order = generator.permutation(space.size or 0)
        for start in range(0, len(order), _CHUNK):
            yield space.numbered(order[start : start + _CHUNK])


def encode_initial(space: Space, configs: list[Mapping[str, Any]], seed: int) -> np.ndarray:
    """Return the codes of `configs`, with random allowed values for what they leave out."""
    generator, codes = np.random.default_rng(seed), np.empty((len(configs), space.dimensions))
    for index, config in enumerate(configs):
        for _ in range(1 if len(config) >= space.dimensions else 1000):
            codes[index] = space.encode(config, generator.random(space.dimensions))
            if space.allowed(codes[index : index + 1])[0]:
                break
        else:
            raise InputError(f"The initial config {dict(config)} breaks a `where` constraint.")
    return codes
