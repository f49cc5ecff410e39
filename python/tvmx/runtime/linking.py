"""Turns a built module into machine code: in memory, or with its weights in a shared library."""

import itertools
import json
import platform
import shlex
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import tvm
import tvm_ffi.libinfo
from tvm.runtime import Module
from tvm.support import cc

from tvmx.runtime.manifest import Manifest
from tvmx.runtime.pages import WEIGHTS_SYMBOL
from tvmx.runtime.stderr import without_scope_warnings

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

# LLVM aborts if two threads generate code from one module.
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
    try:
        with _export_lock:
            parts = [*_write_code(module, folder), _write_weights(module, folder)]
    except RuntimeError as error:  # how TVM reports a file that it could not write
        raise OSError(f"could not write the model's code: {error}") from error
    command = [
        *compiler,
        "-shared",
        "-fPIC",
        *_header_options(parts),
        "-o",
        str(output),
        *parts,
        "-lm",
    ]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        raise OSError(f"{compiler[0]} could not link the model: {done.stderr.strip()}")


def jit(module: Module) -> Module:
    """Generate a built module's machine code in memory, on a thread for each of its parts."""
    runnable = tvm.runtime.Executable(module).jit()
    look_up = tvm_ffi.get_global_func("ffi.ModuleGetFunction")
    parts = [part for part in runnable.imports if part.kind == "llvm"]
    with ThreadPoolExecutor() as pool:
        # LLVM compiles a part when it is first asked for any name.
        list(pool.map(lambda part: look_up(part, "", False), parts))
    return runnable


def _write_code(module: Module, folder: Path) -> list[str]:
    """Like `export_library`, but with a thread for each part."""

    def write(number: int, part: Module) -> str:
        name = f"part{number}.{part.get_write_formats()[0] if part.kind == 'c' else 'o'}"
        part.write_to_file(str(folder / name))
        return name

    with ThreadPoolExecutor() as pool:
        return list(pool.map(write, itertools.count(), module._collect_dso_modules()))


def _write_weights(module: Module, folder: Path) -> str:
    with without_scope_warnings():
        packed = tvm.get_global_func("runtime.ModulePackImportsToTensor")(module)
    np.from_dlpack(packed).tofile(folder / "weights.bin")
    (folder / "weights.s").write_text(_WEIGHTS.format(symbol=WEIGHTS_SYMBOL))
    return "weights.s"


def _header_options(parts: list[str]) -> list[str]:
    """A backend's code generator may have left source code."""
    if all(part.endswith((".o", ".s")) for part in parts):
        return []
    ffi = tvm_ffi.libinfo
    paths = tvm.libinfo.find_include_path(), ffi.find_include_path(), ffi.find_dlpack_include_path()
    return [f"-I{path}" for path in paths]
