"""Finding a table's header, below any title, and its delimiter."""

import collections
import csv
import dataclasses
import itertools
import unicodedata
from collections.abc import Collection, Sequence

from jaxhpo.errors import InputError, unknown

SAMPLE_ROWS = 100  # the header must be among this many first lines
DELIMITERS = ",;\t|"


@dataclasses.dataclass(frozen=True)
class Layout:
    """How a text file is laid out: its `names` end on line `header_line`, counting from 1."""

    delimiter: str
    names: list[str]
    header_line: int


def plain(text: str) -> str:
    """Return text with one form of each accented or wide letter, and one space between words."""
    return " ".join(unicodedata.normalize("NFKC", text).split())


def key(name: object) -> str:
    """Return what is left of a column's name without letter case and stray spaces."""
    return plain(str(name)).casefold()


def resolve(name: object, names: Sequence[str]) -> str:
    """Return the one column that `name` means. Its exact spelling beats another letter case."""
    alike = [other for other in names if key(other) == key(name)]
    found = [other for other in alike if other == str(name).strip()] or alike
    if not found:
        raise unknown("column", name, names)
    if len(found) > 1:
        raise InputError(f"The column name {name!r} fits all of {found}. Give its exact spelling.")
    return found[0]


def find_header(rows: Sequence[Sequence[str]], wanted: Collection[str]) -> tuple[int, bool]:
    """Return the header's position in `rows`, and whether it has any of the `wanted` names."""
    keys = {key(name) for name in wanted}
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    named = [at for at, row in enumerate(rows) if not keys.isdisjoint(map(key, row))]
    # A title or a line such as "Target:,price" may mention a name too, but is narrower.
    # A header may leave the first cell, above the row numbers, empty.
    best = max(named, key=lambda at: filled[at] + (not rows[at][0].strip()), default=None)
    if best is not None and 2 * filled[best] >= max(filled):
        return best, True
    usual = collections.Counter(filter(None, filled)).most_common(1)
    return next((at for at, n in enumerate(filled) if n and n >= 0.75 * usual[0][0]), 0), False


def find_layout(lines: Sequence[str], wanted: Collection[str]) -> Layout:
    """Return the layout under which a file's first lines make the most regular table."""
    candidates = []
    for delimiter in DELIMITERS:
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        rows, ends = zip(*((row, reader.line_num) for row in reader), strict=True)
        at, is_named = find_header(rows, wanted)
        names = rows[at]
        widths = collections.Counter(len(row) for row in rows[at + 1 :] if any(row))
        # Some programs end every row, but not the header, with a delimiter, or the reverse.
        width = widths.most_common(1)[0][0] if widths else len(names)
        spare = [row[len(names) :] for row in rows[at + 1 :]] + [names[width:]]
        if not any(cell.strip() for cell in itertools.chain(*spare)):
            names = (names + [""] * width)[:width]
        score = (is_named, len(names) > 1, widths[len(names)], len(names))
        candidates.append((score, Layout(delimiter, names, ends[at])))
    return max(candidates, key=lambda candidate: candidate[0])[1]
