"""Which rows make up each batch, computed from the step's number alone.

With no shuffled table to build or carry, a lane can start at any step, and an epoch costs no sort.
The same code runs in a program (`xp` is jax.numpy) and on the host (`xp` is numpy). All numbers are
uint32, whose division needs no fixing of signs.
"""

from typing import Any

import numpy as np

_ROUNDS = 12


def _mix(bits: Any) -> Any:
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    return (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)


def shuffled(xp: Any, places: Any, rows: Any, key: Any, epoch: Any) -> Any:
    """Return the row at each of `places` (..., n) in the epoch's permutation of range(rows).

    This is the swap-or-not shuffle of Hoang, Morris and Rogaway (2012). Each round pairs x with
    pivot - x, and swaps the pair on one bit of a hash that both members compute alike.
    """
    rounds = np.arange(1, _ROUNDS + 1, dtype=np.uint32) * np.uint32(0x9E3779B9)
    salts = _mix(_mix(epoch ^ key[..., :1]) + key[..., 1:] + rounds)
    pivots = (salts ^ (salts >> 16)) % rows
    for turn in range(_ROUNDS):
        partners = pivots[..., turn : turn + 1] - places
        partners = xp.minimum(partners, partners + rows)  # The other one has wrapped around.
        coin = _mix(xp.maximum(places, partners) + salts[..., turn : turn + 1])
        places = xp.where(coin >= np.uint32(2**31), partners, places)
    return places


def batch_places(step: Any, rows: Any, batch: Any, width: int) -> tuple[Any, Any, Any]:
    """Return a step's epoch, its `width` places in that epoch, and which of those count.

    An epoch's last batch is filled up from the epoch's start, with places that do not count.
    """
    steps = (rows + batch - 1) // batch
    offsets = np.arange(width, dtype=np.uint32)
    places = step % steps * batch + offsets
    return step // steps, places % rows, (offsets < batch) & (places < rows)
