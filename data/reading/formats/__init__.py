"""The formats of data files. Each is one file here, with a subclass of `DataFormat`."""

from pathlib import Path

from peergrad.base.errors import InputError
from peergrad.base.registry import subclasses_in
from peergrad.data.reading.formats.base import DataFile, DataFormat
from peergrad.data.reading.formats.unread import refuse_unread
from peergrad.data.reading.layout import Hints
from peergrad.data.reading.rows import Rows

FORMATS = subclasses_in(__name__, DataFormat)  # type: ignore[type-abstract]
BY_RANK = sorted((kind() for kind in FORMATS.values()), key=lambda each: each.rank)


def read_rows(path: Path, hints: Hints, name: str | None = None) -> Rows:
    """In the format of this `name`, or else in the first that recognises the file."""
    file = DataFile(path, hints)
    try:
        rows = (FORMATS[name]() if name else _recognised(file)).read(file)
    except MemoryError:
        raise InputError(f"{file.origin} does not fit in memory. Use a part of it.") from None
    if not len(rows):
        raise InputError(f"{file.origin} has no rows.")
    return rows


def _recognised(file: DataFile) -> DataFormat:
    if found := next((each for each in BY_RANK if each.rank < 2 and each.recognises(file)), None):
        return found
    refuse_unread(file)
    return next(each for each in BY_RANK if each.rank >= 2 and each.recognises(file))
