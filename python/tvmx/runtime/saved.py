"""The file that holds a compiled model.

It is a shared library that stock TVM loads. The system's loader ignores what is appended to it:

    library | manifest (JSON) | manifest's length (u64) | format (u32) | digest (32) | "tvmxmodl"

Numbers are little-endian. The digest covers all that precedes it. Every format ends in the last
three fields, and a release reads all the formats before its own.
"""

import struct
import tempfile
import weakref
from pathlib import Path

import tvm_ffi
from tvm.runtime import Module

from tvmx.runtime.files import PathLike, digest, file_digest, mapped, replacing
from tvmx.runtime.linking import find_compiler, link
from tvmx.runtime.manifest import Manifest
from tvmx.runtime.pages import unmap_saved_weights
from tvmx.runtime.stderr import without_scope_warnings

FORMAT = 1
_MAGIC = b"tvmxmodl"
_LAYOUT = struct.Struct("<QI")
_SEAL = struct.Struct("<32s8s")


class DamagedModelError(ValueError):
    """A file is not a saved model, or not as it was written."""


def write_model(
    module: Module,
    manifest: Manifest,
    path: PathLike,
    compiler: str | None = None,
    durable: bool = True,
) -> None:
    command = find_compiler(manifest, compiler)
    text = manifest.to_json().encode()
    with replacing(path, durable) as partial:
        link(module, partial, command)
        with partial.open("ab") as file:
            file.write(text + _LAYOUT.pack(len(text), FORMAT))
            file.flush()
            file.write(_SEAL.pack(file_digest(partial), _MAGIC))


class SavedModel:
    """A file that has been verified. It is held open, so it may be replaced or deleted."""

    def __init__(self, path: PathLike) -> None:
        self._file = Path(path).open("rb")  # noqa: SIM115 - closed with this object
        weakref.finalize(self, self._file.close)
        with mapped(self._file) as content:
            sealed = len(content) - _SEAL.size
            layout = sealed - _LAYOUT.size
            if layout < 0 or content[-len(_MAGIC) :] != _MAGIC:
                raise DamagedModelError(f"{path} is not a model saved by tvmx, or it is truncated")
            length, version = _LAYOUT.unpack(content[layout:sealed])
            if version > FORMAT:
                raise DamagedModelError(
                    f"{path} is in format {version}, and this tvmx reads up to {FORMAT}: upgrade it"
                )
            with memoryview(content) as view, view[:sealed] as covered:
                intact = digest(covered) == _SEAL.unpack(content[sealed:])[0]
            if not intact:
                raise DamagedModelError(f"{path} is damaged: its checksum does not match")
            self.manifest = Manifest.from_json(content[layout - length : layout])

    def load(self) -> Module:
        """Load the library, which runs its code."""
        # Under a name used before, the system would hand back the library that it loaded then.
        with tempfile.TemporaryDirectory() as folder, without_scope_warnings():
            alias = Path(folder) / "model.so"
            alias.symlink_to(f"/proc/self/fd/{self._file.fileno()}")
            module = tvm_ffi.load_module(alias, keep_module_alive=False)
            unmap_saved_weights(alias)
        return module

    def copy_to(self, path: PathLike) -> None:
        with replacing(path) as partial, mapped(self._file) as content:
            partial.write_bytes(content)


def looks_saved(start: bytes) -> bool:
    """Whether a file with this start is meant as a saved model, even one that was cut short."""
    return start.startswith(b"\x7fELF")
