"""Reading a table's cells, as text or as the types that its file gives them."""

import csv
import dataclasses
import datetime
import itertools
import os
import zipfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from jaxhpo.data import limits
from jaxhpo.data.table import header
from jaxhpo.errors import InputError

FOOTER_ROWS = 5  # a row of totals may have remarks below it
TOTALS = ("total", "totals", "grand total", "sum")
BAD_CELL_ADVICE = (
    "Correct or empty the cell. To train, you may also list the column in categorical= or ignore=."
)


@dataclasses.dataclass
class Cells:
    """A table's columns by name. Text is trimmed, and an empty cell is null.

    Attributes:
        columns: The columns. Take them out as they are used, to free their memory.
        rows: Each row's number below the header, for messages.
        delimiter: A text file's delimiter, or None.
        notes: What was left out.
    """

    columns: dict[str, pa.ChunkedArray]
    rows: np.ndarray
    delimiter: str | None = None
    notes: list[str] = dataclasses.field(default_factory=list)

    def keep(self, kept: np.ndarray) -> None:
        """Keep only the rows where `kept` is true."""
        if not kept.all():
            self.rows = self.rows[kept]
            for name in self.columns:
                self.columns[name] = self.columns[name].filter(kept)

    def refuse(self, name: str, column: pa.ChunkedArray, bad: Any, problem: str) -> InputError:
        """Return the error about the first cell of `column` at which `bad` is true."""
        at = int(np.argmax(bad))
        return InputError(
            f"Column {name!r} has {column[at].as_py()!r:.60} in row {self.rows[at]} below the "
            f"header, {problem}"
        )


def present(column: pa.ChunkedArray) -> np.ndarray:
    """Return where a column has a value."""
    return ~column.is_null(nan_is_null=True).to_numpy()


def is_text(column: pa.ChunkedArray) -> bool:
    """Whether a column holds strings."""
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def read(source: Any, wanted: Collection[str], *, encoding: str, sheet: str | None = None) -> Cells:
    """Read a file, or a table in memory. Its header should have some of the `wanted` names."""
    if not isinstance(source, str | os.PathLike):
        return _from_memory(source)
    path = Path(source).expanduser()
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    limits.check_memory(str(path), path.stat().st_size)
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            return _from_parquet(path)
        if path.suffix.lower() in (".xlsx", ".xlsm", ".xls", ".ods"):
            cells = _from_workbook(path, wanted, sheet)
        else:
            cells = _from_text(path, wanted, encoding)
    except InputError:
        raise
    except (OSError, ValueError, LookupError, ImportError, csv.Error, zipfile.BadZipFile) as error:
        if isinstance(error, UnicodeError) or "invalid UTF8" in str(error):
            raise InputError(
                f"{path} is not {encoding} text. Save it as CSV UTF-8, or name its encoding, such "
                "as encoding='cp1252'."
            ) from error
        raise InputError(f"{path} cannot be read as a table: {error}") from error
    _drop_furniture(cells)
    return cells


def _from_text(path: Path, wanted: Collection[str], encoding: str) -> Cells:
    with path.open(encoding=encoding, newline="") as file:
        lines = list(itertools.islice(iter(lambda: file.readline(2**24), ""), header.SAMPLE_ROWS))
    if not "".join(lines).strip():
        raise InputError(f"{path} is empty.")
    lines[0] = lines[0].removeprefix("\ufeff")
    layout = header.find_layout(lines, wanted)
    if len(lines) == layout.header_line < header.SAMPLE_ROWS:
        raise InputError(f"{path} has no rows below its header.")
    remarks, ragged = [], []

    def on_ragged_row(row: Any) -> str:
        text = row.text.strip(layout.delimiter + " \t")
        if text and (row.actual_columns > 1 or "\n" in text) and not text.startswith("#"):
            ragged.append(row)
            return "error"
        remarks.extend([text] if text else [])
        return "skip"

    # In small blocks the columns' memory is interleaved, and none of it is freed until all is.
    block_size = min(2**27, max(2**20, path.stat().st_size // 16, 64 * max(map(len, lines))))
    positions = [str(position) for position in range(len(layout.names))]
    try:
        # All as text: a reader's own guesses take 1.234 and 01/02/2024 for what they may not be.
        columns = pyarrow.csv.read_csv(
            path,
            pyarrow.csv.ReadOptions(
                column_names=positions,
                skip_rows=layout.header_line,
                encoding=encoding,
                use_threads=False,
                block_size=block_size,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=layout.delimiter,
                newlines_in_values=True,
                invalid_row_handler=on_ragged_row,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(positions, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        ).columns
    except pa.ArrowInvalid as error:
        if not ragged:
            raise
        raise InputError(
            f"Row {ragged[0].number} of {path} has {ragged[0].actual_columns} cells, but the "
            f"header has {len(positions)}: {ragged[0].text!r:.80}. Is the file cut off, "
            f"or is there an unclosed quote or a {layout.delimiter!r} inside an unquoted cell?"
        ) from error
    last = (columns[-1][-1].as_py() or "") if len(columns[-1]) else ""
    if any(line.count(layout.delimiter) == len(columns) - 1 for line in last.splitlines()[1:]):
        raise InputError(f"{path} has an unclosed quote, before {last!r:.60}.")
    pa.default_memory_pool().release_unused()
    cells = _cells(layout.names, columns)
    cells.delimiter = layout.delimiter
    if remarks:
        cells.notes.append(
            f"Skipped {len(remarks):,} lines of remarks, such as {remarks[0]!r:.60}."
        )
    return cells


def _from_parquet(path: Path) -> Cells:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path) as file:
        limits.check_memory(str(path), 8 * file.metadata.num_rows * file.metadata.num_columns)
        table = file.read(use_threads=False)
    index = (table.schema.pandas_metadata or {}).get("index_columns", [])
    names = [name for name in table.column_names if name not in index]
    columns = [table[name] for name in names]
    del table
    return _cells(names, columns)


def _from_workbook(path: Path, wanted: Collection[str], sheet: str | None) -> Cells:
    import pandas as pd

    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as zipped:
            limits.check_memory(str(path), sum(info.file_size for info in zipped.infolist()))
    found = []
    with pd.ExcelFile(path) as book:
        for name in book.sheet_names if sheet is None else [sheet]:
            top = pd.read_excel(book, name, header=None, na_filter=False, nrows=header.SAMPLE_ROWS)
            if not top.empty:
                found.append((name, *header.find_header(top.map(str).to_numpy().tolist(), wanted)))
        if not found:
            raise InputError(f"{path} is empty.")
        name, at, _ = max(found, key=lambda candidate: candidate[2])
        grid = pd.read_excel(book, name, header=None, na_filter=False, dtype=object).to_numpy()
    cells = _cells(list(grid[at]), [_from_objects(values) for values in grid[at + 1 :].T])
    if len(found) > 1:
        cells.notes.append(f"Read the sheet {name!r}. Choose another with sheet=.")
    return cells


def _from_memory(source: Any) -> Cells:
    import pandas as pd

    if isinstance(source, pd.Series):
        source = [source.to_dict()]
    elif isinstance(source, Mapping) and all(np.ndim(value) == 0 for value in source.values()):
        source = [source]
    is_records = isinstance(source, list) and all(isinstance(row, Mapping) for row in source)
    if is_records or isinstance(source, Mapping):
        try:
            source = pd.DataFrame(source)
        except ValueError as error:
            raise InputError(f"These columns make no table: {error}.") from error
    if isinstance(source, pd.DataFrame):
        limits.check_memory("The table", 4 * source.size)
        return _cells(list(source.columns), [_from_series(series) for _, series in source.items()])
    if hasattr(source, "__arrow_c_stream__"):
        table = pa.table(source)
        return _cells(table.column_names, table.columns)
    raise InputError(
        "A table must be a file's path, a DataFrame, a dict of columns or a list of dicts, "
        f"not {type(source).__name__}."
    )


def _from_series(series: Any) -> pa.ChunkedArray:
    import pandas as pd

    if isinstance(series.dtype, pd.PeriodDtype):
        series = series.dt.to_timestamp()
    elif isinstance(getattr(series.dtype, "categories", None), pd.IntervalIndex):
        series = series.cat.rename_categories(str)
    try:
        return pa.table([pa.array(series)], ["values"])[0]
    except (pa.ArrowException, OverflowError, TypeError):
        return _from_objects(series.astype(object).where(series.notna(), None))


def _from_objects(values: Iterable[Any]) -> pa.ChunkedArray:
    """Return Python values as a typed column if they have one type, and else as text."""
    cells = [None if isinstance(value, str) and not value.strip() else value for value in values]
    types = {type(cell) for cell in cells} - {type(None)}
    if types == {datetime.datetime} or (types <= {int, float} and float in types):
        return pa.chunked_array([pa.array(cells, pa.float64() if float in types else None)])
    return pa.chunked_array([[None if cell is None else str(cell) for cell in cells]], pa.string())


def _cells(names: Sequence[Any], columns: list[pa.ChunkedArray]) -> Cells:
    """Name and trim the columns, emptying the list so that none is held twice."""
    if not columns or not len(columns[0]):
        raise InputError("The table has no rows below its header.")
    cells = Cells({}, np.arange(1, len(columns[0]) + 1, dtype=np.int32))
    for position, given in enumerate(names):
        column = _trimmed(columns.pop(0))
        name = str(given).strip()
        if name in cells.columns:
            raise InputError(f"The table has two columns called {name!r}. Rename one.")
        if name or column.null_count < len(column):
            cells.columns[name or f"Unnamed: {position}"] = column
    return cells


def _trimmed(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_string_view(column.type):
        column = column.cast(pa.large_string())
    if not is_text(column):
        return column
    trimmed = pc.utf8_trim_whitespace(column)
    blank = pc.equal(trimmed, "")
    if pc.any(blank).as_py():
        return pc.if_else(blank, None, trimmed)
    return column if trimmed.equals(column) else trimmed


def _drop_furniture(cells: Cells) -> None:
    """Drop what a file has besides its data: empty rows, a repeated header, a row of totals."""
    filled = np.zeros(len(cells.rows), bool)
    is_header = np.ones(len(cells.rows), bool)
    for name, column in cells.columns.items():
        filled |= present(column)
        if is_header.any() and not name.startswith("Unnamed: "):
            is_header &= is_text(column) and pc.equal(column, name).fill_null(False).to_numpy()
    kept = filled & ~is_header
    if not kept.any():
        raise InputError("The table has no rows below its header.")
    for row in np.flatnonzero(kept)[-FOOTER_ROWS:]:
        first = next(column for column in cells.columns.values() if column[row].is_valid)
        label = first[row].as_py()
        is_total = str(label).rstrip(":").casefold() in TOTALS
        if is_total and pc.sum(pc.equal(first, label)).as_py() == 1:
            kept[row] = False
            cells.notes.append(f"Left out the row {label!r} at the end.")
    cells.keep(kept)
