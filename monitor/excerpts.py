"""Reading a run folder's files a piece at a time, while they grow or are replaced."""

import os

from peergrad.learning.errors import InputError
from peergrad.monitor.folder import RunFolder
from peergrad.protocol.control import Excerpt, Read

EXCERPT_BYTES = 2**18  # of a log
MAX_LINE_BYTES = 48 * 2**20  # a JSON file is one line


def read_excerpt(folder: RunFolder, request: Read) -> Excerpt:
    path = folder.path / request.file
    try:
        with path.open("rb") as file:
            about = os.fstat(file.fileno())
            # A JSON file is replaced so often that its inode comes round again.
            stamp = about.st_mtime_ns if path.suffix == ".json" else 0
            edition = f"{about.st_ino}-{stamp}"
            known = edition == request.edition and 0 <= request.offset <= about.st_size
            offset = file.seek(request.offset if known else 0)
            data = file.read(EXCERPT_BYTES) + file.readline(MAX_LINE_BYTES)
    except FileNotFoundError:
        return Excerpt("", 0, b"")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    data = data[: data.rfind(b"\n") + 1]
    return Excerpt(edition, offset, data, more=len(data) >= EXCERPT_BYTES)
