"""The training states that a scheduler carries from stage to stage."""

import json
import shutil
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import jax
import numpy as np

from ..engine import load_arrays, save_arrays
from ..engine.jobs import State
from ..errors import JaxhpoError
from .storage import writing

T = TypeVar("T")


class States:
    """States by label and trial: in memory, and under `root` too if it is given.

    A label is one stage of one round, or a winner.
    """

    def __init__(self, root: Path | None) -> None:
        self._root = root
        self._held: dict[str, dict[int, State]] = {}

    def put(self, label: str, states: Mapping[int, State]) -> None:
        """Keep states. On return they are safe on disk."""
        self._held.setdefault(label, {}).update(states)
        if self._root is None or not states:
            return
        folder = self._root / label / str(min(states))
        with writing(self._root.parent):
            # If it is there, its trials were never recorded, or they would not have run again.
            for leftover in folder.parent.glob(f"{folder.name}.*"):
                shutil.rmtree(leftover)
            if folder.exists():
                shutil.rmtree(folder.rename(folder.with_suffix(".old")))
            _uninterrupted(save_arrays, folder, _pack(states))

    def get(self, label: str, numbers: Collection[int]) -> list[State]:
        """Return the states of some trials."""
        held = self._held.setdefault(label, {}) if numbers else {}
        if self._root is not None and not self.holds(label, numbers):
            # Orbax writes under a longer name, and renames the folder once it is whole.
            for folder in (p for p in (self._root / label).glob("*") if p.name.isdigit()):
                try:
                    held |= _unpack(_uninterrupted(load_arrays, folder))
                except (OSError, ValueError, KeyError) as error:
                    raise JaxhpoError(f"The weights in {folder} are damaged: {error}") from error
        if missing := set(numbers) - held.keys():
            raise JaxhpoError(f"The weights of trial {min(missing)} are missing from {self._root}.")
        return [held[number] for number in numbers]

    def holds(self, label: str, numbers: Collection[int]) -> bool:
        """Return whether these trials' states are in memory."""
        return self._held.get(label, {}).keys() >= set(numbers)

    def has(self, label: str) -> bool:
        """Return whether there are any states with this label."""
        return label in self._held or (self._root is not None and (self._root / label).is_dir())

    def release(self, label: str, numbers: Collection[int]) -> None:
        """Free the memory of states that will not be asked for."""
        for number in numbers:
            self._held.get(label, {}).pop(number, None)

    def keep_only(self, labels: Collection[str]) -> None:
        """Delete all states but those with these labels."""
        self._held = {label: held for label, held in self._held.items() if label in labels}
        for folder in self._root.glob("*") if self._root is not None else ():
            if folder.name not in labels:
                shutil.rmtree(folder, ignore_errors=True)


def _uninterrupted(function: Callable[..., T], *arguments: object) -> T:
    """Call `function`, and let it end before an interrupt goes on.

    Orbax's threads print tracebacks if the interpreter exits under them.
    """
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function, *arguments).result()


def _pack(states: Mapping[int, State]) -> list[np.ndarray]:
    """Return an index and one flat array for each type, since Orbax pays for each array."""
    flat: dict[np.dtype, list[np.ndarray]] = {}

    def place(leaf: np.ndarray) -> list[object]:
        flat.setdefault(leaf.dtype, []).append(leaf.ravel())
        return [list(flat).index(leaf.dtype), leaf.shape]

    index = [
        [number, [[place(np.asarray(leaf)) for leaf in lane] for lane in state]]
        for number, state in jax.device_get(list(states.items()))
    ]
    return [
        np.frombuffer(json.dumps(index).encode(), np.uint8),
        *map(np.concatenate, flat.values()),
    ]


def _unpack(arrays: list[np.ndarray]) -> dict[int, State]:
    index, *flat = arrays

    def take(kind: int, shape: list[int]) -> np.ndarray:
        leaf, flat[kind] = np.split(flat[kind], [int(np.prod(shape))])
        return leaf.reshape(shape)

    return {
        number: [[take(*leaf) for leaf in lane] for lane in state]
        for number, state in json.loads(index.tobytes())
    }
