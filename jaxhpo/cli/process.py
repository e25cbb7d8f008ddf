"""What the command line does because it owns its process: streams, the cache, exit codes."""

import atexit
import contextlib
import os
import sys
import traceback
from collections.abc import Iterator
from typing import TextIO

from ..errors import InputError, JaxhpoError
from ..report.text import plain

FAILURE, MISTAKE = 1, 2
STUDY_MODULE = "jaxhpo_study"
"""The `__name__` under which a user's file runs."""


def keep_compilations() -> None:
    """Turn on JAX's cache of compiled programs, wherever the user has not set it otherwise."""
    import jax

    from ..cache import cache_folder

    if jax.config.values["jax_compilation_cache_dir"] is None:
        folder = cache_folder() / "compiled"
        try:
            folder.mkdir(parents=True, exist_ok=True, mode=0o700)  # What it holds gets executed.
        except OSError:
            return  # A read-only home costs only time.
        jax.config.update("jax_compilation_cache_dir", str(folder))
    for threshold in ("compile_time_secs", "entry_size_bytes"):
        if (name := f"jax_persistent_cache_min_{threshold}").upper() not in os.environ:
            jax.config.update(name, 0)


@contextlib.contextmanager
def reserved_stdout() -> Iterator[TextIO]:
    """Yield standard output, and send all other printing to standard error meanwhile.

    The descriptor moves too, since a user's file may print from C or from a child process.
    """
    sys.stdout.flush()
    with os.fdopen(os.dup(1), "w", encoding="utf-8", errors="replace", newline="") as stdout:
        os.dup2(2, 1)
        try:
            with contextlib.redirect_stdout(sys.stderr):
                yield stdout
        finally:
            sys.stdout.flush()
            os.dup2(stdout.fileno(), 1)
            atexit.register(os.dup2, 2, 1)  # It runs before any handler that the user's file left.


def say(text: str) -> None:
    """Print a line on standard error."""
    print(plain(text), file=sys.stderr)


def report_error(error: Exception) -> int:
    """Print a user's mistake and return its exit code. Any other error is raised again."""
    theirs = [
        f"{frame.f_code.co_filename}, line {line}: "
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__") == STUDY_MODULE
    ]
    expected = isinstance(error, JaxhpoError | OSError)
    if os.environ.get("JAXHPO_TRACEBACK") or not (expected or theirs):
        raise error
    kind = "" if expected else f"{type(error).__name__}: "
    for line in f"Error: {''.join(theirs[-1:])}{kind}{error}".split("\n"):
        say(line)
    return MISTAKE if theirs or isinstance(error, InputError) else FAILURE
