"""Writes and compiles the C++ that calls CUTLASS for some matmuls."""

import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import tvm
from tvm_ffi import libinfo

ELEMENTS = {"float16": "cutlass::half_t", "bfloat16": "cutlass::bfloat16_t", "float32": "float"}
ACTIVATIONS = {
    "relax.nn.relu": "ReLu",
    "relax.nn.gelu": "GELU",
    "relax.nn.silu": "SiLu",
    "": "Identity",
}
# The unit, the tiles of a block, a warp and an instruction, the stages, and the width of a store.
_HALF = "TensorOp", (128, 128, 32), (64, 64, 32), (16, 8, 16), 3, 8
_TF32 = "TensorOp", (128, 128, 16), (64, 64, 16), (16, 8, 8), 3, 4
_FLOAT = "Simt", (128, 128, 8), (32, 64, 8), (1, 1, 1), 2, 1

_PRELUDE = """\
#include <cutlass/epilogue/thread/linear_combination_generic.h>
#include <cutlass/gemm/device/gemm.h>
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/extra/c_env_api.h>
#include <tvm/ffi/function.h>

namespace {
using namespace cutlass;
using Argument = tvm::ffi::TensorView;

template <class Gemm>
void Run(Argument left, Argument right, void* bias, Argument out, int depth, int columns) {
  using T = typename Gemm::ElementA;
  const int64_t rows = out.numel() / columns;
  if (rows == 0) return;
  if (rows > INT32_MAX) TVM_FFI_THROW(ValueError) << "CUTLASS takes under 2**31 rows";
  const bool is_transposed = std::is_same_v<typename Gemm::LayoutB, layout::ColumnMajor>;
  // With a stride of 0, each row adds the same bias.
  typename Gemm::Arguments arguments(
      {static_cast<int>(rows), columns, depth}, {static_cast<T*>(left.data_ptr()), depth},
      {static_cast<T*>(right.data_ptr()), is_transposed ? depth : columns},
      {static_cast<T*>(bias), 0}, {static_cast<T*>(out.data_ptr()), columns},
      {1.0f, bias ? 1.0f : 0.0f});
  cudaSetDevice(out.device().device_id);
  auto stream = static_cast<cudaStream_t>(TVMFFIEnvGetStream(kDLCUDA, out.device().device_id));
  Status status = Gemm::can_implement(arguments);
  if (status == Status::kSuccess) status = Gemm()(arguments, nullptr, stream);
  if (status != Status::kSuccess)
    TVM_FFI_THROW(RuntimeError) << "CUTLASS failed: " << cutlassGetStatusString(status);
}
}  // namespace
"""


@dataclass(frozen=True)
class Gemm:
    """`activation(left @ right + bias)`. The count of rows is read at run time."""

    symbol: str  # made of the names of ops
    dtype: str
    uses_tf32: bool
    depth: int
    columns: int
    is_transposed: bool  # whether `right` is stored as [columns, depth]
    activation: str
    # Positions among the function's arguments.
    left: int
    right: int
    bias: int | None


def find_nvcc() -> str | None:
    return shutil.which("nvcc", path=os.pathsep.join([*os.get_exec_path(), "/usr/local/cuda/bin"]))


def library_source(gemms: Sequence[Gemm]) -> str:
    return _PRELUDE + "".join(_function(number, gemm) for number, gemm in enumerate(gemms))


def compile_library(gemms: Sequence[Gemm], arch: str) -> tvm.runtime.Module:
    """Return one object file, with CUDA's runtime in it so that any linker will do."""
    if (compiler := find_nvcc()) is None:
        raise FileNotFoundError("CUTLASS needs nvcc, on PATH or in /usr/local/cuda/bin")
    headers = [Path(tvm.__file__).parent / "3rdparty/cutlass/include", *libinfo.include_paths()]
    options = ["-std=c++17", f"-arch={arch}", "--expt-relaxed-constexpr", "-Xcompiler=-fPIC"]
    nvcc = [compiler, *options, *(f"-I{path}" for path in headers)]
    with tempfile.TemporaryDirectory() as folder:
        source, part, whole = (Path(folder, name) for name in ("gemms.cu", "part.o", "gemms.o"))
        source.write_text(library_source(gemms))
        _run(*nvcc, "-c", source, "-o", part)
        _run("ld", "-r", part, *_library_folders(nvcc, part), "-lcudart_static", "-o", whole)
        return tvm.runtime.load_static_library(str(whole), [gemm.symbol for gemm in gemms])


def _library_folders(nvcc: Sequence[object], part: Path) -> list[str]:
    """Ask nvcc, since what is on PATH may be only a script that starts it."""
    plan = _run(*nvcc, "--dryrun", part)
    line = next(line for line in plan.splitlines() if "LIBRARIES=" in line)
    return [word for word in shlex.split(line) if word.startswith("-L")]


def _run(*command: object) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed on the code for CUTLASS:\n{done.stderr}")
    return done.stderr


def _function(number: int, gemm: Gemm) -> str:
    kind = _HALF if gemm.dtype != "float32" else _TF32 if gemm.uses_tf32 else _FLOAT
    unit, *tiles, stages, width = kind
    element, order = ELEMENTS[gemm.dtype], "ColumnMajor" if gemm.is_transposed else "RowMajor"
    shapes = ", ".join("gemm::GemmShape<{}, {}, {}>".format(*tile) for tile in tiles)
    bias = "nullptr" if gemm.bias is None else f"args[{gemm.bias}].cast<Argument>().data_ptr()"
    return f"""
using Gemm{number} = gemm::device::Gemm<
    {element}, layout::RowMajor, {element}, layout::{order},
    {element}, layout::RowMajor, float, arch::OpClass{unit}, arch::Sm80, {shapes},
    epilogue::thread::LinearCombinationGeneric<
        epilogue::thread::{ACTIVATIONS[gemm.activation]}, {element}, {width}, float, float>,
    gemm::threadblock::GemmIdentityThreadblockSwizzle<>, {stages}>;

extern "C" int __tvm_ffi_{gemm.symbol}(void*, const TVMFFIAny* given, int count, TVMFFIAny*) {{
  TVM_FFI_SAFE_CALL_BEGIN();
  tvm::ffi::PackedArgs args(reinterpret_cast<const tvm::ffi::AnyView*>(given), count);
  Run<Gemm{number}>(args[{gemm.left}].cast<Argument>(), args[{gemm.right}].cast<Argument>(),
      {bias}, args[count - 1].cast<Argument>(), {gemm.depth}, {gemm.columns});
  TVM_FFI_SAFE_CALL_END();
}}
"""
