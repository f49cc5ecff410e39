"""Keeps compiled models on disk, named by a digest of all that they depend on.

An entry is a saved model, so it appears atomically and is verified on each use. That is why no
lock is needed: whatever other processes do, a reader finds a whole entry or none.
"""

import contextlib
import dataclasses
import functools
import json
import logging
import os
import shutil
import time
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from tvm.ir.transform import PassContext
from tvm.runtime import Module
from tvm.target import Target

from tvmx.frontend.imported import Shapes
from tvmx.runtime.files import PARTIAL_PREFIX, digest
from tvmx.runtime.manifest import Manifest
from tvmx.runtime.saved import DamagedModelError, SavedModel, write_model
from tvmx.target import describe_cpu

_log = logging.getLogger(__name__)

DEFAULT_MEGABYTES = 4096
_SUFFIX = ".tvmx-entry"
_ABANDONED_SECONDS = 3600  # a partial entry this old was left by a process that was killed


def cache_key(model: bytes, records: bytes, target: Target, shapes: Shapes, precision: str) -> str:
    """`model` and `records` are the fingerprints of the model and of the tuning records."""
    context = PassContext.current()
    facts = {
        "model": model.hex(),
        "records": records.hex(),
        "shapes": {name: [str(size) for size in shape] for name, shape in shapes.items()},
        "precision": precision,
        "target": str(target),
        "cpu": dataclasses.asdict(describe_cpu(target)) if target.kind.name == "llvm" else None,
        "passes": [context.opt_level, str(context.required_pass), str(context.disabled_pass)],
        "config": {str(key): str(value) for key, value in context.config.items()},
        "compiler": _compiler_identity(),
    }
    return digest(json.dumps(facts, sort_keys=True).encode()).hex()


class Cache:
    """A failure to read or write it is logged, and never fails a compilation."""

    def __init__(self) -> None:
        root = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
        self.folder = Path(os.environ.get("TVMX_CACHE_DIR") or Path(root, "tvmx")).expanduser()
        megabytes = os.environ.get("TVMX_CACHE_MB") or str(DEFAULT_MEGABYTES)
        if not megabytes.isdecimal():
            raise ValueError(f"TVMX_CACHE_MB must be a whole number, not {megabytes!r}")
        self.capacity = int(megabytes) << 20

    def get(self, key: str) -> SavedModel | None:
        path = self.folder / f"{key}{_SUFFIX}"
        try:
            self._check_private()
            saved = SavedModel(path)
        except FileNotFoundError:
            return None
        except (OSError, DamagedModelError) as error:
            _log.warning("not using the cached model: %s", error)
            return None
        with contextlib.suppress(OSError):  # a read-only cache still serves
            os.utime(path)
        return saved

    def put(self, key: str, module: Module, manifest: Manifest) -> SavedModel | None:
        path = self.folder / f"{key}{_SUFFIX}"
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._check_private()
            write_model(module, manifest, path, durable=False)
            saved = SavedModel(path)
            self._trim()
        except (OSError, DamagedModelError) as error:
            _log.warning("not caching the model in %s: %s", self.folder, error)
            return None
        return saved

    def _check_private(self) -> None:
        """Entries are code, so whoever can write the folder could run anything as this user."""
        status = self.folder.stat()
        if status.st_uid not in (0, os.geteuid()) or status.st_mode & 0o002:
            raise PermissionError(f"other users can write to {self.folder}")

    def _trim(self) -> None:
        """Keep the entries that fit, the most recently used first."""
        for path, status in self._files(f"{PARTIAL_PREFIX}*"):
            if time.time() - status.st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(path, ignore_errors=True)
        room = self.capacity
        for path, status in sorted(self._files(f"*{_SUFFIX}"), key=lambda f: -f[1].st_mtime_ns):
            if status.st_size <= room:
                room -= status.st_size
            else:
                path.unlink(missing_ok=True)

    def _files(self, pattern: str) -> Iterator[tuple[Path, os.stat_result]]:
        for path in self.folder.glob(pattern):
            with contextlib.suppress(FileNotFoundError):  # another process has just removed it
                yield path, path.stat()


@functools.cache
def _compiler_identity() -> list[str]:
    """tvmx goes by its content, since a checkout changes under one version number."""
    package = Path(__file__).parent
    files = sorted([*package.rglob("*.py"), *package.glob("*.so")])
    versions = [metadata.version(name) for name in ("apache-tvm", "apache-tvm-ffi", "numpy")]
    return [*versions, digest(b"".join(file.read_bytes() for file in files)).hex()]
