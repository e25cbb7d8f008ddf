"""Parameters, the spaces made of them, and configs."""

from jaxhpo.space.config import Config, fingerprint
from jaxhpo.space.parameters import Choice, Float, Int, Ordinal, Parameter
from jaxhpo.space.space import MAX_DIMENSIONS, Space

__all__ = [
    "MAX_DIMENSIONS",
    "Choice",
    "Config",
    "Float",
    "Int",
    "Ordinal",
    "Parameter",
    "Space",
    "fingerprint",
]
