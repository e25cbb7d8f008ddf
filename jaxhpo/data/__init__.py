"""Data sets: public ones by name, and readers for your own."""

from jaxhpo.data.arrays import from_arrays
from jaxhpo.data.catalog import load
from jaxhpo.data.dataset import Dataset
from jaxhpo.data.encoding import Encoding
from jaxhpo.data.spec import Spec
from jaxhpo.data.splits import Split

__all__ = ["Dataset", "Encoding", "Spec", "Split", "from_arrays", "load"]
