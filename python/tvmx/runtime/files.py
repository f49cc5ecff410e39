"""Hashing, mapping and atomically replacing large files."""

import contextlib
import hashlib
import mmap
import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, BinaryIO

PathLike = str | os.PathLike[str]

PARTIAL_PREFIX = ".tvmx-partial-"
_CHUNK_BYTES = 4 << 20  # part of the saved-model format


def digest(buffer: Any) -> bytes:
    """Return the SHA-256 of the SHA-256s of each 4 MiB, which all cores can work on at once."""
    with memoryview(buffer) as view:

        def of_chunk(start: int) -> bytes:
            return hashlib.sha256(view[start : start + _CHUNK_BYTES]).digest()

        starts = range(0, len(view), _CHUNK_BYTES)
        with ThreadPoolExecutor(min(8, len(os.sched_getaffinity(0)))) as pool:
            parts = (pool.map if len(starts) > 1 else map)(of_chunk, starts)
            return hashlib.sha256(b"".join(parts)).digest()


@contextlib.contextmanager
def mapped(file: BinaryIO) -> Iterator[mmap.mmap | bytes]:
    """Yield a file's content without reading it into memory."""
    if os.fstat(file.fileno()).st_size == 0:
        yield b""
        return
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        yield content


def file_digest(path: PathLike) -> bytes:
    with Path(path).open("rb") as file, mapped(file) as content:
        return digest(content)


@contextlib.contextmanager
def replacing(path: PathLike, durable: bool = True) -> Iterator[Path]:
    """Yield a path to write, in a scratch folder. It becomes `path` if the block succeeds.

    With `durable`, the data reaches the disk first, so a power cut leaves the old or the new file.
    """
    path = Path(path).resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: the folder {path.parent} does not exist")
    if path.exists() and not path.is_file():
        raise OSError(f"cannot write {path}: it is not a regular file")
    with tempfile.TemporaryDirectory(prefix=PARTIAL_PREFIX, dir=path.parent) as folder:
        partial = Path(folder) / "partial"
        yield partial
        if durable:
            with partial.open("rb") as file:
                os.fsync(file.fileno())
        partial.replace(path)
