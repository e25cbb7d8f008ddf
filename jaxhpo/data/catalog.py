"""The data sets that load by name."""

import os

import numpy as np

from jaxhpo.data.arrays import from_arrays
from jaxhpo.data.dataset import Dataset
from jaxhpo.errors import unknown


def load(name: str, data_dir: str | os.PathLike[str] | None = None) -> Dataset:
    """Return the data set called `name`."""
    if name != "digits":
        raise unknown("data set", name, ["digits"])
    from sklearn.datasets import load_digits

    x, y = load_digits(return_X_y=True)
    return from_arrays((x / 16).astype(np.float32), y, name="digits")
