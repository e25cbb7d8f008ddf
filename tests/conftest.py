import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    """Return a function from a data set's folder name to its path; it skips without the data."""
    root = Path(os.environ.get("JAXHPO_DATA", Path(__file__).parents[2] / "shared" / "data"))

    def folder(name):
        if not (root / name).is_dir():
            pytest.skip(f"{name} is not in the data folder; set JAXHPO_DATA")
        return root / name

    return folder
