import os
from pathlib import Path

import jax
import pytest

# Tests start processes of their own, which need a share of the device.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# The oracles compare to float32 rounding, and a GPU's default products keep only ten bits.
if jax.default_backend() != "cpu":
    os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"
    jax.config.update("jax_default_matmul_precision", "highest")


@pytest.fixture(scope="session")
def real_data():
    """Return a function from a data set's folder name to its path; it skips without the data."""
    root = Path(os.environ.get("JAXHPO_DATA", Path(__file__).parents[2] / "shared" / "data"))

    def folder(name):
        if not (root / name).is_dir():
            pytest.skip(f"{name} is not in the data folder; set JAXHPO_DATA")
        return root / name

    return folder


@pytest.fixture
def two_cores(monkeypatch):
    """Plan as for a CPU with two cores, whatever this machine has."""
    from jaxhpo.engine import backend

    for module in "engine.engine", "engine.plans", "supervised.task":
        monkeypatch.setattr(f"jaxhpo.{module}.local_backend", lambda: backend.cpu_backend(1, 1, 2))
