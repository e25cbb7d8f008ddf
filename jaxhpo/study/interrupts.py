"""Ctrl-C and SIGTERM."""

import _thread
import contextlib
import signal
import sys
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .result import Result

CTRL_C = 128 + signal.SIGINT
_USUAL_HANDLERS = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}


class Interrupted(KeyboardInterrupt, SystemExit):
    """A study was interrupted. Uncaught, it ends the script with `code` and no traceback.

    Attributes:
        code: 130 after Ctrl-C and 143 after SIGTERM, as a shell would report.
        result: The trials so far, or None if the study had not begun.
    """

    def __init__(self, code: int, result: "Result | None" = None) -> None:
        SystemExit.__init__(self, code)
        self.result = result


def exit_code(interrupt: KeyboardInterrupt) -> int:
    """Return the code that a process ends with after this interrupt."""
    return interrupt.args[0] if isinstance(interrupt, Interrupted) else CTRL_C


def at_prompt() -> bool:
    """Return whether this is a notebook or a REPL, which an exit would close."""
    return hasattr(sys, "ps1") or bool(sys.flags.inspect)


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    """Make sure that Ctrl-C or SIGTERM ends the block with `Interrupted`.

    A signal for which the program has a handler of its own is left to that.
    """
    received: list[int] = []

    def interrupt(number: int, _: object) -> None:
        received.append(number)
        raise Interrupted(128 + number)

    def unraisable(event: Any) -> None:
        # Python drops an exception from a garbage-collection callback, and JAX has one.
        if isinstance(event.exc_value, Interrupted):
            threading.Timer(0.01, _thread.interrupt_main, [received[-1]]).start()
        else:
            usual_hook(event)

    usual_hook = sys.unraisablehook
    with contextlib.ExitStack() as undo:
        if threading.current_thread() is threading.main_thread():
            undo.callback(setattr, sys, "unraisablehook", usual_hook)
            sys.unraisablehook = unraisable
            for number, usual in _USUAL_HANDLERS.items():
                if signal.getsignal(number) == usual:
                    undo.callback(signal.signal, number, signal.signal(number, interrupt))
        try:
            yield
        except Exception:
            # On its way out of compiled code or an import, it may have become another exception.
            if received:
                raise Interrupted(128 + received[0]) from None
            raise


def farewell(result: "Result | None") -> str:
    """Return what to tell the user: the best so far, and how to carry on."""
    if result is None:
        return "Interrupted before the study began."
    finished = len(result.trials) - result.counts["pending"]
    lines = [f"Interrupted after {finished:,} of {result.budget:,} trials."]
    lines += [f"Best so far: {result.metric} {t.score:.6g} with {t.config}" for t in result.top(1)]
    if result.path is None:
        lines.append("Nothing was stored. With path= (or --out), a study can be resumed.")
    else:
        lines.append(f"To resume, run the same call again. The study is in {result.path}.")
    return "\n".join(lines)
