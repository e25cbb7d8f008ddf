"""Made-up data for the tiny presets, which check the scripts and say nothing of the papers."""

import numpy as np

import jaxhpo as hp


def blobs(name: str, shape: tuple[int, ...], rows: int = 200) -> hp.data.Dataset:
    """Return noisy copies of three patterns."""
    rng = np.random.default_rng(list(name.encode()))
    y = np.arange(rows) % 3
    x = rng.normal(size=(3, *shape))[y] + 2 * rng.normal(size=(rows, *shape))
    return hp.data.from_arrays(x.astype(np.float32), y, name=f"generated data in place of {name}")
