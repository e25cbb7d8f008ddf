"""The usual task: a Flax model, a data set, an optimizer, and a score on validation rows."""

from .augment import Augment
from .final import Final, load_model
from .task import Supervised

__all__ = ["Augment", "Final", "Supervised", "load_model"]
