"""Checks what a schedule rule has made, before it replaces the kernel."""

from typing import Any

import tvm_ffi
from tvm import DataType, ir, sym, tirx

from tvmx.cuda.fallback import is_launch
from tvmx.cuda.transfers import packed_calls
from tvmx.kernel.index import as_index, product
from tvmx.kernel.walk import nodes
from tvmx.target import Gpu

# These functions of TVM's runtime read their tensors on the CPU, wherever those are.
_CPU_ONLY = "tvm.contrib.sort."


class BrokenKernelError(Exception):
    """A scheduled kernel could not run on the target. The message says why."""


def verify(func: tirx.PrimFunc, gpu: Gpu) -> None:
    if undefined := tirx.analysis.undefined_vars(func.body, _given(func)):
        raise BrokenKernelError(f"it uses {undefined[0].name} before defining it")
    for name in packed_calls(func.body):
        if name.startswith(_CPU_ONLY):
            raise BrokenKernelError(f"{name} reads device memory from the host")
    for node in _outside_launches(func):
        if isinstance(node, tirx.BufferStore):
            raise BrokenKernelError(f"the host writes {node.buffer.name}")
        if isinstance(node, ir.TensorLoad) and node.source in set(func.params):
            raise BrokenKernelError(f"the host reads {node.source.name}")
        if is_launch(node):
            _check_launch(node, gpu)


def _given(func: tirx.PrimFunc) -> list[ir.Var]:
    """The parameters, and the symbols in their shapes."""
    return [*func.params, *nodes([param.ty for param in func.params], ir.Var)]


def _outside_launches(func: tirx.PrimFunc) -> list[Any]:
    """The launches, and the accesses to memory that are in none."""
    found: list[Any] = []

    def visit(node: Any) -> Any:
        found.append(node)
        return tvm_ffi.WalkResult.SKIP if is_launch(node) else None

    kinds = (tirx.AttrStmt, tirx.BufferStore, ir.TensorLoad)
    tvm_ffi.structural_walk(func.body, (kinds, visit), order="pre")
    return found


def _check_launch(launch: tirx.Stmt, gpu: Gpu) -> None:
    if calls := packed_calls(launch):
        raise BrokenKernelError(f"a thread calls {calls[0]}")
    threads = 1
    for binding in filter(is_launch, nodes(launch, tirx.AttrStmt)):
        most = sym.Analyzer().const_int_bound(binding.value).max_value
        if binding.node.thread_tag.startswith("threadIdx"):
            threads *= most
        elif most > gpu.max_blocks:
            raise BrokenKernelError(f"it may launch more than {gpu.max_blocks} blocks")
    if threads > gpu.max_threads:
        raise BrokenKernelError(f"a block has more than {gpu.max_threads} threads")
    shared = 0
    for kind in (allocation.buffer.ty for allocation in nodes(launch, tirx.AllocBuffer)):
        size = product(map(as_index, kind.shape))
        if not isinstance(size, int) or kind.storage_scope == "global":
            raise BrokenKernelError("a thread allocates global memory, or a symbolic amount")
        if kind.storage_scope == "shared":
            shared += size * DataType(kind.dtype.dtype).itemsize
    if shared > gpu.shared_bytes:
        raise BrokenKernelError(f"it takes {shared} bytes of shared memory, of {gpu.shared_bytes}")
