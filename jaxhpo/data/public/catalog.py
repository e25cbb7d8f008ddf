"""The data sets that load by name."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from jaxhpo.data.dataset import Dataset
from jaxhpo.data.public import activities, classics, faces
from jaxhpo.errors import unknown

_READERS: dict[str, Callable[[Path | None], Dataset]] = {
    "digits": classics.digits,
    "mnist": partial(classics.idx, "mnist"),
    "fashion_mnist": partial(classics.idx, "fashion_mnist"),
    "reuters": classics.reuters,
    "cifar10": classics.cifar10,
    "cifar10_subset": classics.cifar10_subset,
    "cifar10_jpeg": classics.cifar10_jpeg,
    "cmu_faces": faces.cmu_faces,
    "savee": partial(faces.savee, by_actor=False),
    "savee_by_actor": partial(faces.savee, by_actor=True),
    "adlnormal": activities.adlnormal,
    "kasteren": activities.kasteren,
    "hapt": activities.hapt,
}


def names() -> list[str]:
    """Return the names that `load` knows."""
    return list(_READERS)


def load(name: str, data_dir: str | os.PathLike[str] | None = None) -> Dataset:
    """Return the public data set called `name`, one of `names()`.

    Its files are looked for in `data_dir` (by default `$JAXHPO_DATA`), then in the user's cache.
    Those with a published address and checksum are downloaded into the cache if they are missing.
    """
    if name not in _READERS:
        raise unknown("data set", name, _READERS)
    folder = data_dir or os.environ.get("JAXHPO_DATA")
    return _READERS[name](Path(folder).expanduser() if folder else None)
