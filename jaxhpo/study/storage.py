"""A study's folder: one SQLite file, with one writer and any number of readers."""

import contextlib
import shutil
import sqlite3
import tempfile
import weakref
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import numpy as np

from ..errors import InputError, JaxhpoError
from .description import Description
from .table import STATUSES, Batch, row_type

FORMAT = 1
DATABASE = "study.db"
_APPLICATION = int.from_bytes(b"jhpo")
_PATIENCE = 120.0
"""Seconds to wait for a reader or for a commit, either of which normally takes milliseconds."""
_CHUNK = 8192

_SCHEMA = f"""
BEGIN;
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {FORMAT};
CREATE TABLE study (name TEXT PRIMARY KEY, value NOT NULL, checksum INTEGER NOT NULL);
CREATE TABLE trials (
    number INTEGER PRIMARY KEY, round INTEGER NOT NULL, source INTEGER NOT NULL,
    status TEXT NOT NULL, tier INTEGER NOT NULL, score REAL, seconds REAL NOT NULL,
    code BLOB NOT NULL, details TEXT, checksum INTEGER NOT NULL
);
COMMIT;
"""
_ENTRIES = {"id", "description", "identity", "cursor", "timings", "notes", "announce"}
_COLUMNS = ("round", "source", "status", "tier", "score", "seconds")

Entries = Mapping[str, str | bytes]


class Stored(NamedTuple):
    """All that a study's file holds."""

    description: Description
    entries: dict[str, Any]
    trials: Batch


def read(folder: Path) -> Stored:
    """Read a study, which may be running. Nothing is written."""
    file = folder / DATABASE
    if not file.is_file():
        raise InputError(f"There is no study in {folder}: it has no {DATABASE}.")
    with _reading(file), contextlib.closing(sqlite3.connect(":memory:")) as snapshot:
        try:
            _copy(file, "ro", snapshot)
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_READONLY_ROLLBACK:
                raise
            # A writer died in a commit. Undoing that is a write, so a reader does it in a copy.
            with tempfile.TemporaryDirectory() as spare:
                for name in (f"{DATABASE}-journal", DATABASE):
                    shutil.copyfile(folder / name, Path(spare, name))
                _copy(Path(spare, DATABASE), "rw", snapshot)
        return _parse(snapshot, file)


class Writer:
    """The one writer of a study's folder. It holds the lock until it is closed or dropped."""

    def __init__(self, folder: Path) -> None:
        self._file = folder / DATABASE
        self._connection: sqlite3.Connection | None = None
        # The system frees this lock when its holder dies, however that happens.
        lock = filelock.FileLock(folder / "study.lock", timeout=0, thread_local=False)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise JaxhpoError(
                f"The study in {folder} is in use by another writer. Wait for it to end, close() "
                "it if it is a Study in this process, or read it with hp.load."
            ) from None
        except OSError as error:
            raise InputError(f"{folder} cannot be used as a study's folder: {error}") from None
        self._resources = contextlib.ExitStack()
        self._resources.callback(lock.release)
        self.close = weakref.finalize(self, self._resources.close)

    def read(self) -> Stored | None:
        """Return the stored study, or None if there is none yet."""
        if not self._file.exists():
            return None
        with _reading(self._file):
            return _parse(self._connect(), self._file)

    def write(self, entries: Entries, trials: Batch | None = None) -> None:
        """Store the entries and the trials in one transaction."""
        with writing(self._file.parent):
            if self._file.exists():
                _write(self._connect(), entries, trials)
                return
            # The file gets its name only once it is whole, so an empty one is always damage.
            draft = self._file.with_suffix(".new")
            for leftover in (draft, f"{draft}-journal", f"{self._file}-journal"):
                Path(leftover).unlink(missing_ok=True)
            with contextlib.closing(_open(draft, "rwc")) as connection:
                connection.executescript(_SCHEMA)
                _write(connection, entries, trials)
            draft.replace(self._file)

    def _connect(self) -> sqlite3.Connection:
        if self._connection is None:
            self._connection = _open(self._file, "rw")
            self._resources.callback(self._connection.close)
        return self._connection


@contextlib.contextmanager
def writing(folder: Path) -> Iterator[None]:
    """Turn a failure to write, such as a full disk, into advice."""
    try:
        yield
    except (OSError, sqlite3.OperationalError) as error:
        raise JaxhpoError(
            f"The study in {folder} could not be written: {error}. What it held before is safe. "
            "Check the disk's free space, and run the same call again to carry on."
        ) from error


@contextlib.contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error, ValueError, TypeError, KeyError, AttributeError) as error:
        # These say something about the surroundings, and nothing about the content.
        outside = ("SQLITE_BUSY", "SQLITE_CANTOPEN", "SQLITE_IOERR", "SQLITE_READONLY")
        if isinstance(error, OSError) or getattr(error, "sqlite_errorname", "").startswith(outside):
            raise JaxhpoError(f"{file} could not be read: {error}.") from None
        raise JaxhpoError(
            f"{file} is damaged ({error}), and has been left as it is. "
            "Restore it from a copy, or start again in another folder."
        ) from None


def _open(file: Path, mode: str) -> sqlite3.Connection:
    connection = sqlite3.connect(
        f"{file.resolve().as_uri()}?mode={mode}",
        uri=True,
        timeout=_PATIENCE,
        check_same_thread=False,
    )
    # The journal stays SQLite's default, DELETE: WAL needs memory that all readers share, so it
    # does not work on a network file system. EXTRA makes a commit outlast a power cut.
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(connection.close)
        connection.execute("PRAGMA synchronous = EXTRA")
        on_failure.pop_all()
    return connection


def _copy(file: Path, mode: str, snapshot: sqlite3.Connection) -> None:
    """Copy the pages in one go, since the writer cannot commit while they are being read."""
    with contextlib.closing(_open(file, mode)) as connection:
        connection.execute("BEGIN")
        connection.execute("SELECT count(*) FROM sqlite_master").fetchall()
        connection.backup(snapshot)


def _checksum(value: str | bytes | None, start: int = 0) -> int:
    return zlib.crc32(value.encode() if isinstance(value, str) else value or b"", start)


def _checksums(rows: np.ndarray, details: list[str | None]) -> list[int]:
    records = rows.view(f"V{rows.itemsize}").tolist()
    return list(map(_checksum, details, map(zlib.crc32, records)))


def _write(connection: sqlite3.Connection, entries: Entries, trials: Batch | None) -> None:
    with connection:
        connection.executemany(
            "INSERT OR REPLACE INTO study VALUES (?, ?, ?)",
            [(name, value, _checksum(value)) for name, value in entries.items()],
        )
        if trials is not None:
            numbers, rows = trials.numbers.tolist(), trials.rows
            columns = {name: rows[name].tolist() for name in _COLUMNS}
            columns["status"] = [STATUSES[status] for status in columns["status"]]
            codes = [code.tobytes() for code in rows["code"]]
            details = [trials.details.get(number) for number in numbers]
            checksums = _checksums(rows, details)
            connection.executemany(
                "INSERT OR REPLACE INTO trials VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                zip(numbers, *columns.values(), codes, details, checksums, strict=True),
            )


def _parse(connection: sqlite3.Connection, file: Path) -> Stored:
    """Return the content of a database. What is amiss raises one of the errors of `_reading`."""

    def ask(query: str) -> object:
        return connection.execute(query).fetchone()[0]

    if ask("PRAGMA application_id") != _APPLICATION:
        raise ValueError("it is not a jaxhpo study")
    if (version := ask("PRAGMA user_version")) != FORMAT:
        raise JaxhpoError(
            f"{file} has format {version}, which is newer than this version of jaxhpo can read "
            f"(format {FORMAT}). Upgrade jaxhpo."
        )
    if ask("SELECT count(*) FROM sqlite_master WHERE type IN ('view', 'trigger')"):
        raise ValueError("it holds SQL that jaxhpo did not write")
    if (verdict := ask("PRAGMA quick_check(1)")) != "ok":
        raise ValueError(" ".join(str(verdict).split()))
    entries = {}
    for name, value, checksum in connection.execute("SELECT * FROM study").fetchall():
        if _checksum(value) != checksum:
            raise ValueError(f"its {name} does not match its checksum")
        entries[name] = value
    if missing := _ENTRIES - entries.keys():
        raise ValueError(f"it has no {min(missing)}")
    description = Description.parse(entries["description"])
    count = int(str(ask("SELECT count(*) FROM trials")))
    trials = _parse_trials(connection, np.empty(count, row_type(description.space.dimensions)))
    return Stored(description, entries, trials)


def _parse_trials(connection: sqlite3.Connection, rows: np.ndarray) -> Batch:
    found = connection.execute("SELECT * FROM trials ORDER BY number")
    all_details: dict[int, str] = {}
    for start in range(0, len(rows), _CHUNK):
        part = rows[start : start + _CHUNK]
        numbers, *columns, codes, details, checksums = zip(*found.fetchmany(_CHUNK), strict=True)
        if numbers != tuple(range(start, start + len(part))):
            raise ValueError("trials are missing")
        for name, column in zip(_COLUMNS, columns, strict=True):
            # SQLite stores a NaN as NULL, and NumPy reads None as NaN.
            part[name] = list(map(STATUSES.index, column)) if name == "status" else column
        part["code"] = np.frombuffer(b"".join(codes), "<f8").reshape(part["code"].shape)
        if _checksums(part, list(details)) != list(checksums):
            raise ValueError("a trial does not match its checksum")
        all_details.update((n, text) for n, text in zip(numbers, details, strict=True) if text)
    return Batch(np.arange(len(rows)), rows, all_details)
