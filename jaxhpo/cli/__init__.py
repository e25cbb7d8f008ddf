"""The `jaxhpo` command. Each command imports what it needs, so that help never waits for JAX."""

import sys
from collections.abc import Sequence

from .commands import app
from .process import report_error

__all__ = ["main"]


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit code."""
    try:
        app(sys.argv[1:] if arguments is None else list(arguments), prog_name="jaxhpo")
    except SystemExit as stop:
        if isinstance(stop.code, int | None):
            return stop.code or 0
        raise
    except Exception as error:
        return report_error(error)
    return 0
