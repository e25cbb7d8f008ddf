"""How large a data set may be. Each limit is checked before the data is read."""

from jaxhpo.errors import InputError

MEMORY_BYTES = 16 * 2**30  # what a reader may decode into memory
ARRAY_BYTES = 2**40  # the user's own arrays, which may be memory maps
ROWS = 2**31 - 1  # rows are indexed with int32 on the device
CLASSES = 2**20


def check_memory(what: str, size: int, advice: str = "") -> None:
    """Raise if `what`, of `size` bytes, is too large to read into memory."""
    if size > MEMORY_BYTES:
        raise InputError(
            f"{what} needs {size / 2**30:,.1f} GiB, but the limit for data read into memory is "
            f"{MEMORY_BYTES / 2**30:g} GiB. {advice}Larger data can go to from_arrays as a memory "
            "map: np.load(path, mmap_mode='r')."
        )


def check_arrays(rows: int, size: int) -> None:
    """Raise if arrays of this many rows and bytes are too large for a data set."""
    if rows > ROWS:
        raise InputError(f"The data has {rows:,} rows, but the limit is {ROWS:,}.")
    if size > ARRAY_BYTES:
        raise InputError(
            f"The data takes {size / 2**30:,.0f} GiB, but the limit is "
            f"{ARRAY_BYTES / 2**30:,.0f} GiB."
        )
