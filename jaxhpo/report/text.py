"""Users' names and values as short, harmless text."""

import math
import re
from typing import Any

# Control codes, the marks that reorder or break a line, and what is not a character at all.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def plain(text: str) -> str:
    """Return `text` with its control codes spelled out, as in a Python string."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def number(value: float | None, digits: int = 4) -> str:
    """Return a number to about `digits` figures, with large ones written out."""
    if value is None or math.isnan(value):
        return "n/a"
    return f"{value:,.0f}" if 10**digits - 1 < abs(value) < 1e12 else f"{value:.{digits}g}"


def label(value: Any, width: int | None = 40) -> str:
    """Return any value as one line of at most `width` characters, or whole and exact if None."""
    if isinstance(value, float) and math.isfinite(value):
        text = number(value) if width else str(value)
    elif isinstance(value, str | int | tuple | list | dict | None):
        text = str(value)
    else:
        from ..study.description import name_of

        text = name_of(value)
    text = plain(text)
    if width is None or len(text) <= width:
        return text
    # Long names tend to share their beginning, so the end is kept too.
    return f"{text[: width * 2 // 3 - 1]}…{text[width * 2 // 3 - width :]}"


def duration(seconds: float) -> str:
    """Return a time in the unit that suits it."""
    for unit, size in ("h", 3600), ("min", 60):
        if seconds >= 2 * size:
            return f"{seconds / size:,.1f} {unit}"
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1000:.0f} ms"
