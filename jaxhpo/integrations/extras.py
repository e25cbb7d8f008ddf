"""Optional packages."""

import importlib
from typing import Any

from ..errors import JaxhpoError


class MissingExtra(JaxhpoError, ImportError):
    """A package that jaxhpo does not install by default."""


def require(module: str, extra: str) -> Any:
    """Import `module`, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtra(
            f"This needs jaxhpo's extra [{extra}]: pip install {module}. ({error})"
        ) from error
