"""Finding, downloading and opening the files of public data sets."""

import contextlib
import dataclasses
import hashlib
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from jaxhpo.cache import cache_folder
from jaxhpo.data import limits
from jaxhpo.errors import InputError

# What the standard library's archive readers, and parsers of what is inside, raise on bad bytes.
DAMAGE = (
    OSError,
    EOFError,
    ValueError,
    LookupError,
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
)


@dataclasses.dataclass(frozen=True)
class File:
    """One file of a public data set.

    Attributes:
        folder: Its folder within the data folder.
        name: Its name there.
        source: Where to get it. With `sha256`, this is the address to download.
        sha256: The checksum of the published file.
    """

    folder: str
    name: str
    source: str
    sha256: str | None = None

    def find(self, data_dir: Path | None) -> Path | None:
        """Return the user's own copy, if there is one."""
        places = [data_dir / self.folder / self.name, data_dir / self.name] if data_dir else []
        return next((path for path in places if path.is_file()), None)

    def locate(self, data_dir: Path | None) -> Path:
        """Return the user's own copy, or else the one in the cache, downloading it if possible."""
        if path := self.find(data_dir):
            return path
        import pooch

        cache = cache_folder() / self.folder
        where = (data_dir / self.folder if data_dir else cache) / self.name
        remedy = f"Get it from {self.source} and put it at {where}"
        remedy += "." if data_dir else f", or at $JAXHPO_DATA/{self.folder}/{self.name}."
        if self.sha256 is None:
            if (cache / self.name).is_file():
                return cache / self.name
            raise InputError(f"{self.name} is missing. {remedy}")
        try:
            return Path(pooch.retrieve(self.source, f"sha256:{self.sha256}", self.name, cache))
        except (OSError, ValueError) as error:
            cause = type(error).__name__ if isinstance(error, OSError) else "wrong checksum"
            raise InputError(
                f"{self.name} is missing, and downloading it failed ({cause}). {remedy}"
            ) from error

    @contextlib.contextmanager
    def reading(self, data_dir: Path | None) -> Iterator[Path]:
        """Yield the file's path. A failure to parse it becomes an error that names the file."""
        path = self.locate(data_dir)
        try:
            limits.check_memory(str(path), path.stat().st_size)
            yield path
        except DAMAGE as error:
            raise InputError(
                f"{path} is truncated, damaged or the wrong file ({error}). "
                f"Get it again from {self.source}"
            ) from error


def verified(content: bytes, sha256: str | None) -> bytes:
    """Return `content` if it has this checksum."""
    if hashlib.sha256(content).hexdigest() != sha256:
        raise ValueError("its SHA-256 checksum is not the published one")
    return content


def expect(what: str, found: int, expected: int) -> None:
    """Check a count, for files that have no published checksum."""
    if found != expected:
        raise ValueError(f"it has {found:,} {what}, not {expected:,}")


def members(path: Path, pattern: str) -> Iterator[tuple[PurePosixPath, bytes]]:
    """Stream the files of a zip or tar archive whose paths end like `pattern`. None is unpacked."""
    total = 0

    def wanted(name: str, size: int) -> bool:
        nonlocal total
        total += size
        limits.check_memory(str(path), total)
        member = PurePosixPath(name)
        return member.match(pattern) and not member.name.startswith(".")

    if path.suffix == ".zip":
        with zipfile.ZipFile(path) as zipped:
            for info in zipped.infolist():
                if not info.is_dir() and wanted(info.filename, info.file_size):
                    yield PurePosixPath(info.filename), zipped.read(info)
        return
    with tarfile.open(path) as tar:
        for entry in tar:
            if entry.isfile() and wanted(entry.name, entry.size):
                yield PurePosixPath(entry.name), tar.extractfile(entry).read()  # type: ignore[union-attr]
        # The compression's own checksum is at the very end, past where tarfile stops.
        while tar.fileobj.read(2**20):  # type: ignore[union-attr]
            pass
