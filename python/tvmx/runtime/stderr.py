"""Keeps TVM from logging a line for each weight of a module that was saved after it ran."""

import contextlib
import os
import re
import tempfile
import threading
from collections.abc import Iterator

_STDERR = 2
_NOISE = re.compile(rb"Scope (Saving|Loaded):")
_lock = threading.Lock()


@contextlib.contextmanager
def without_scope_warnings() -> Iterator[None]:
    """All other lines are passed on."""
    with _lock, tempfile.TemporaryFile() as log, os.fdopen(os.dup(_STDERR), "wb") as stderr:
        os.dup2(log.fileno(), _STDERR)
        try:
            yield
        finally:
            os.dup2(stderr.fileno(), _STDERR)
            log.seek(0)
            stderr.writelines(line for line in log if not _NOISE.search(line))
