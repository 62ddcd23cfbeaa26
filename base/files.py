"""Private files that a crash or a full disk leaves whole, locks, and temporary folders."""

import fcntl
import os
import shutil
import stat
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from peergrad.base.errors import RunError

LOCK = ".lock"
_LONGEST_FOR_SOCKETS = 70  # bytes, which leaves room for the rest of the path on macOS too


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunError(
            f"Cannot write {path}: {error.strerror or error}.\nWhat was written before is whole."
        ) from error


def owner_only(path: str | Path, flags: int) -> int:
    """An `opener` for `open`: no other user can read a file that it makes."""
    return os.open(path, flags, 0o600)


def private_folder(path: Path, *contents: str) -> None:
    """Make it if need be, and shut other users out of it and of what matches these patterns."""
    path.mkdir(0o700, parents=True, exist_ok=True)
    inside = (each for pattern in contents for each in path.glob(pattern))
    for each in (path, *inside):
        mode = each.stat().st_mode if each.exists() else 0
        # A sticky folder, such as /tmp, is everyone's. Another's, or one on FAT, cannot be changed.
        if mode & 0o077 and not mode & stat.S_ISVTX:
            with suppress(OSError):
                each.chmod(mode & 0o700)


@contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[BinaryIO]:
    """A private file, which takes the place of `path` once complete and, if `durable`, on disk."""
    draft = path.with_name(f".{path.name}.part")
    with writing(path):
        path.parent.mkdir(0o700, exist_ok=True)
        try:
            with open(draft, "wb", opener=owner_only) as file:
                yield file
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def lock(folder: Path, wait: bool = False) -> int:
    """A descriptor that holds the folder's lock until `unlock` or the process's end.

    Raises BlockingIOError if another holds it. The lock is on a file that is open for writing,
    since NFS tells its server of no other kind.
    """
    while True:
        with ExitStack() as failing:
            descriptor = owner_only(folder / LOCK, os.O_RDWR | os.O_CREAT)
            failing.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            with suppress(FileNotFoundError):  # its last holder may have removed it meanwhile
                if os.path.samestat(os.fstat(descriptor), (folder / LOCK).stat()):
                    failing.pop_all()
                    return descriptor


def unlock(folder: Path, descriptor: int) -> None:
    with suppress(OSError):
        (folder / LOCK).unlink()
    os.close(descriptor)


def is_locked(folder: Path) -> bool:
    try:
        with (folder / LOCK).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


@contextmanager
def in_temporary_files() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunError(
            f"Cannot write a temporary file in {tempfile.tempdir or 'TMPDIR'}: "
            f"{error.strerror or error}.\nMake room there, or set TMPDIR to another folder."
        ) from error


@contextmanager
def scratch_folder(within: str | None = None) -> Iterator[Path]:
    """A private temporary folder. If this process is killed, a waiting shell removes it."""
    with in_temporary_files():
        folder = tempfile.mkdtemp(prefix="peergrad-", dir=within)
    with ExitStack() as held:
        held.callback(shutil.rmtree, folder, ignore_errors=True)
        command = ["/bin/sh", "-c", 'read _; command -p rm -rf -- "$0"', folder]
        null = subprocess.DEVNULL
        remover = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=null, stderr=null, start_new_session=True
        )
        held.enter_context(remover)
        held.callback(remover.kill)  # a fork of this process may keep its input open
        yield Path(folder)


def socket_folder() -> AbstractContextManager[Path]:
    """A `scratch_folder` for Unix sockets, whose paths have at most 107 bytes."""
    fits = len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_FOR_SOCKETS
    return scratch_folder(None if fits else "/tmp")
