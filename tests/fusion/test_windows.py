"""Convolutions and pools with random strides, dilations and edges, and their gradients."""

import numpy as np
import pytest
from fusion_checks import CASES, check, normal, with_gradient
from jax import lax


def sizes(random, span):
    """Return a length and edges, negative ones too, that leave room for a window of `span`."""
    low, high = random.integers(-1, 4, 2).tolist()
    return max(span - low - high, 3) + int(random.integers(4)), (low, high)


@pytest.mark.parametrize("seed", range(4 * CASES))
def test_random_convolutions(seed):
    random = np.random.default_rng(seed)
    rank = int(random.integers(1, 3))
    strides, spread, spacing = random.choice([1, 1, 2], (3, rank)).tolist()
    letters = "HW"[:rank]
    numbers = (f"N{letters}C", f"{letters}IO", f"N{letters}C")

    def case():
        batch, inputs, outputs, *taps = random.integers(1, 5, 3 + rank).tolist()
        spans = [(k - 1) * step + 1 for k, step in zip(taps, spacing, strict=True)]
        lengths, edges = zip(*(sizes(random, span) for span in spans), strict=True)
        if seed % 2:
            edges = [((span - 1) // 2, span // 2) for span in spans]

        def convolve(x, kernel):
            return lax.conv_general_dilated(x, kernel, strides, edges, spread, spacing, numbers)

        arrays = normal(batch, *lengths, inputs), normal(*taps, inputs, outputs)
        return with_gradient(convolve), *arrays

    check(
        [case() for _ in range(3)],
        slack=seed % 3,
        batched=seed % 4 == 3,
        platform=["cpu", "gpu"][seed % 3 == 2],
    )


@pytest.mark.parametrize("seed", range(3 * CASES))
def test_random_pools(seed):
    random = np.random.default_rng(seed)
    window, strides = random.integers(1, 4, (2, 2)).tolist()

    def case():
        lengths, edges = zip(*(sizes(random, span) for span in window), strict=True)
        edges = np.clip(edges, 0, np.subtract(window, 1)[:, None]).tolist()

        def pool(x):
            kinds = [(-np.inf, lax.max), (0.0, lax.add)]
            return [lax.reduce_window(x, *kind, window, strides, edges) for kind in kinds]

        return with_gradient(pool), normal(*lengths)

    check([case() for _ in range(3)], slack=seed % 3, platform=["cpu", "gpu"][seed % 2])
