"""Links a built module and its weights into a shared library."""

import contextlib
import json
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tvm
from tvm.runtime import Module
from tvm.support import cc

from tvmx.runtime.manifest import Manifest

# TVM would pass the weights through LLVM, which is slow. The "large" section goes last in the
# library, so that the code still reaches its own data when the weights exceed 2 GB.
_WEIGHTS = """\
.section .lrodata, "a"
.globl {symbol}
.balign 64
{symbol}:
.incbin "weights.bin"
.section .note.GNU-stack, "", %progbits
"""

_STDERR = 2
# LLVM aborts if two threads generate code from one module. Stderr is borrowed under this too.
_export_lock = threading.Lock()


def find_compiler(manifest: Manifest, compiler: str | None = None) -> list[str]:
    """Return the command of a C compiler that links for the model's architecture."""
    if compiler is None and manifest.architecture != platform.machine():
        target = json.loads(manifest.target)
        triple = target.get("host", target)["mtriple"]
        compiler = f"{triple.replace('-unknown-', '-')}-gcc"
    command = shlex.split(compiler or cc.get_cc() or "cc")
    if not command or not shutil.which(command[0]):
        raise FileNotFoundError(
            f"saving a model for {manifest.architecture} needs a C compiler to link it, and "
            f"{shlex.join(command)!r} was not found. Install it, or name another compiler"
        )
    return command


def link(module: Module, output: Path, compiler: list[str]) -> None:
    """Write the library, with the files that go into it beside it."""
    folder = output.parent

    def pack_weights(module: Module, *_: object) -> str:
        with _without_scope_warnings():
            packed = tvm.get_global_func("runtime.ModulePackImportsToTensor")(module)
        np.from_dlpack(packed).tofile(folder / "weights.bin")
        symbol = tvm.get_global_func("runtime.ModuleImportsBlobName")()
        (folder / "weights.s").write_text(_WEIGHTS.format(symbol=symbol))
        return "weights.s"

    def run_compiler(library: str, parts: list[str], options: tuple[str, ...] = ()) -> None:
        if not module.imports:  # TVM packs a module only along with its imports
            parts = [*parts, pack_weights(module)]
        command = [*compiler, "-shared", "-fPIC", *options, "-o", library, *parts, "-lm"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        if done.returncode:
            raise OSError(f"{compiler[0]} could not link the model: {done.stderr.strip()}")

    try:
        with _export_lock:
            module.export_library(
                str(output), fcompile=run_compiler, fpack_imports=pack_weights, workspace_dir=folder
            )
    except RuntimeError as error:  # how TVM reports a file that it could not write
        raise OSError(f"could not write the model's code: {error}") from error


@contextlib.contextmanager
def _without_scope_warnings() -> Iterator[None]:
    """Saving a module that has run, TVM logs a line for each weight. Pass on all other lines."""
    with tempfile.TemporaryFile() as log, os.fdopen(os.dup(_STDERR), "wb") as stderr:
        os.dup2(log.fileno(), _STDERR)
        try:
            yield
        finally:
            os.dup2(stderr.fileno(), _STDERR)
            log.seek(0)
            stderr.writelines(line for line in log if b"Scope Saving:" not in line)
