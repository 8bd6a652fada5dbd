"""Write a file whole or not at all, and one writer at a time."""

from __future__ import annotations

import os
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from crosstally.util.remote import StorageOptions, is_remote, store_of


@contextmanager
def locked(path: str | os.PathLike[str]) -> Iterator[None]:
    """Wait for others who read and then rewrite `path`. The lock is on its folder, since a write replaces the file."""
    if sys.platform == "win32":  # it has no flock
        yield
        return
    if is_remote(path):  # nor has an object store
        yield
        return
    import fcntl

    folder = os.open(Path(path).resolve().parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        os.close(folder)


def write_atomically(path: str | os.PathLike[str], content: bytes | memoryview, options: StorageOptions = None) -> None:
    if store := store_of(path, options):
        store.write(os.fspath(path), content)
        return
    if Path(path).exists() and not Path(path).is_file():
        Path(path).write_bytes(content)  # a pipe or device must not be replaced
        return
    target = Path(path).resolve()
    # A hidden name, so that a draft left by a killed process is never read as part of a folder.
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, f"Cannot write {os.fspath(path)!r}: {error.strerror}") from None
    finally:
        draft.unlink(missing_ok=True)
