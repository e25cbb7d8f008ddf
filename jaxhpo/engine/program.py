"""A bucket's loop, batched over lanes and compiled for one device."""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .. import fusion
from .backend import Backend
from .candidate import Lane, Piece
from .clock import Clock
from .leaves import KEY
from .planner import Shape
from .runs import Run

Stacked = list[jax.Array]
"""A state's leaves, each with a leading axis of lanes."""


class Lanes(NamedTuple):
    """A pack's lane values, stacked. The feeds of aligned lanes have a single row."""

    values: Any
    numbers: Any
    feeds: Any


class _Compiled:
    """A function that one thread compiles, on first use, while the others wait for it."""

    def __init__(
        self, function: Any, device: Any, options: Mapping[str, Any], clock: Clock
    ) -> None:
        self._function, self._options, self._clock = function, dict(options), clock
        self._sharding = jax.device_put(np.int32(0), device).sharding
        self._lock = threading.Lock()
        self._compiled: Callable[..., Any] | None = None

    @property
    def ready(self) -> bool:
        """Whether it is compiled."""
        return self._compiled is not None

    def preparation(self, *arguments: Any) -> Callable[[], Any]:
        """Return a function that compiles for arguments of these shapes."""
        shapes = jax.tree.map(
            lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=self._sharding), arguments
        )

        def prepare() -> Any:
            with self._clock.timing("compiling"), self._lock:
                if self._compiled is None:
                    self._compiled = self._function.lower(*shapes).compile(self._options)
            return self._compiled

        return prepare

    def __call__(self, *arguments: Any) -> Any:
        return (self._compiled or self.preparation(*arguments)())(*arguments)


class Initialiser:
    """A merged `init`, which starts one lane at a time."""

    def __init__(self, merged: fusion.Merged, device: Any, backend: Backend, clock: Clock) -> None:
        self._merged = merged
        self._shared = jax.device_put(merged.shared, device)
        function = jax.jit(lambda shared, values, key: merged(shared, values, key))
        self._function = _Compiled(function, device, backend.quick_options, clock)

    def prepare(self, run: Run) -> None:
        """Compile ahead of the first call."""
        if not self._function.ready:
            self._function.preparation(self._shared, self._merged.values(run.candidate.init), KEY)()

    def __call__(self, run: Run) -> list[np.ndarray]:
        values = self._merged.values(run.candidate.init)
        return jax.device_get(self._function(self._shared, values, run.init_key))


class Program:
    """The compiled functions of one shape. States and results have a leading axis of lanes."""

    def __init__(self, shape: Shape, device: Any, backend: Backend, clock: Clock) -> None:
        self.shape, self.device, self._block = shape, device, backend.block
        self.loop, self.pieces = shape.bucket.loop, shape.bucket.pieces
        shared = {name: merged.shared for name, merged in self.pieces.items()}
        self._common = jax.device_put(shared, device), self.loop.data(device)
        self.first_shapes = self._stacked(self.loop.first_shapes(self.pieces))

        def compiled(function: Callable[..., Any]) -> _Compiled:
            return _Compiled(jax.jit(function), device, backend.quick_options, clock)

        options = backend.tuned_options if shape.tuned else backend.options
        self._start = compiled(self._traced_start)
        self._advance = _Compiled(
            jax.jit(self._traced_advance, donate_argnums=3), device, options, clock
        )
        self._measure = compiled(self._traced_measure)
        self._take = compiled(lambda state, lane: [leaf[lane] for leaf in state])
        self._clock, self._lock = clock, threading.Lock()
        self._preparations: list[Callable[[], Any]] = []
        self.state_shapes: list[jax.ShapeDtypeStruct] = []

    def lanes(self, runs: Sequence[Run]) -> Lanes:
        """Stack the values of `runs`, one for each lane."""
        values: dict[Any, Any] = {}
        for run in runs:
            if run.candidate.traces not in values:
                traces = run.candidate.pieces.items()
                values[run.candidate.traces] = {n: self.pieces[n].values(t) for n, t in traces}
        fed = runs[:1] if self.shape.aligned else runs
        numbers, feed = runs[0].candidate.numbers, runs[0].candidate.feed
        return Lanes(
            jax.tree.map(lambda *a: np.stack(a), *(values[run.candidate.traces] for run in runs)),
            {n: np.array([run.candidate.numbers[n] for run in runs], np.float32) for n in numbers},
            {n: np.array([run.candidate.feed[n] for run in fed], np.uint32) for n in feed}
            | {"key": np.stack([run.key for run in fed])},
        )

    def preparations(self, run: Run) -> list[Callable[[], Any]]:
        """Return the compilations that must precede a pack, the longest first."""
        with self._clock.timing("compiling"), self._lock:
            if not self._preparations:
                common, lanes = self._common, self.lanes([run] * self.shape.lanes)
                state = jax.eval_shape(self._traced_start, common, lanes, self.first_shapes)
                first = np.zeros(len(lanes.feeds["key"]), "u4")
                count = np.zeros(self.shape.lanes, "u4")
                window = self.loop.training_window(self.pieces, lanes.feeds, first)[0]
                chunk = next(iter(self.loop.measuring_windows(lanes.feeds)))
                self.state_shapes = state
                self._preparations = [
                    self._advance.preparation(common, lanes, window, state, first, count),
                    self._measure.preparation(common, lanes, chunk, state),
                    self._start.preparation(common, lanes, self.first_shapes),
                ]
        return self._preparations

    def start(self, lanes: Lanes, leaves: Stacked) -> Stacked:
        """Return the first state."""
        return self._start(self._common, lanes, leaves)

    def advance(
        self, lanes: Lanes, window: Any, state: Stacked, first: np.ndarray, count: np.ndarray
    ) -> Stacked:
        """Take `count` steps in each lane, from its feed's step `first` on. Consumes `state`."""
        return self._advance(self._common, lanes, window, state, first, count)

    def measure(self, lanes: Lanes, window: Any, state: Stacked) -> Any:
        """Return what the loop measures."""
        return self._measure(self._common, lanes, window, state)

    def take(self, state: Stacked, lane: int) -> Stacked:
        """Return a copy of one lane's state, still on the device."""
        return self._take(state, np.int32(lane))

    def _stacked(self, shapes: Sequence[jax.ShapeDtypeStruct]) -> list[jax.ShapeDtypeStruct]:
        return [jax.ShapeDtypeStruct((self.shape.lanes, *s.shape), s.dtype) for s in shapes]

    def _each(
        self, function: Callable[..., Any], common: Any, lanes: Lanes, fed: Any, own: Any
    ) -> Any:
        """Apply `function(lane, own, *fed[1:])` in every lane. `fed[0]` is the window."""
        shared, data = common

        def one(values: Any, numbers: Any, own: Any, feed: Any, fed: Any) -> Any:
            pieces = {n: Piece(merged, shared[n], values[n]) for n, merged in self.pieces.items()}
            return function(Lane(pieces, numbers, feed, data, fed[0]), own, *fed[1:])

        def only(tree: Any) -> Any:
            return jax.tree.map(lambda leaf: leaf[0], tree)

        apart, together = (lanes.values, lanes.numbers, own), (lanes.feeds, fed)
        if self.shape.lanes == 1:
            return jax.tree.map(lambda leaf: leaf[None], one(*only(apart), *only(together)))
        if self.shape.aligned:
            batched = jax.vmap(one, (0, 0, 0, None, None), axis_size=self.shape.lanes)
            return batched(*apart, *only(together))
        return jax.vmap(one)(*apart, *together)

    def _traced_start(self, common: Any, lanes: Lanes, leaves: Stacked) -> Stacked:
        return self._each(self.loop.start, common, lanes, (None,), leaves)

    def _traced_measure(self, common: Any, lanes: Lanes, window: Any, state: Stacked) -> Any:
        return self._each(self.loop.measure, common, lanes, (window,), state)

    def _traced_advance(
        self, common: Any, lanes: Lanes, window: Any, state: Stacked, first: Any, count: Any
    ) -> Stacked:
        blocks = ((count.max() + self._block - 1) // self._block).astype(np.int32)
        ragged = self.shape.lanes > 1 or self._block > 1

        def train(lane: Lane, own: tuple[Stacked, jax.Array], first: jax.Array) -> Stacked:
            state, count = own

            def step(_: Any, carry: tuple[jax.Array, Stacked]) -> tuple[jax.Array, Stacked]:
                taken, old = carry
                new = self.loop.step(lane, old, first + taken)
                new = [
                    fusion.fit(a, b.shape).astype(b.dtype) for a, b in zip(new, old, strict=True)
                ]
                if ragged:  # A lane that has reached its mark stands still.
                    new = [jnp.where(taken < count, a, b) for a, b in zip(new, old, strict=True)]
                return taken + 1, new

            def block(_: Any, carry: Any) -> Any:
                return jax.lax.fori_loop(0, self._block, step, carry)

            body = block if self._block > 1 else step
            return jax.lax.fori_loop(0, blocks, body, (np.uint32(0), state))[1]

        return self._each(train, common, lanes, (window, first), (state, count))
