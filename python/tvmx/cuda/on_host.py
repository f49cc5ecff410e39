"""The last resort, for a kernel that only a CPU can run: copy its tensors there and back."""

from tvm import tirx
from tvm_ffi import DLDeviceType

from tvmx.cuda.fallback import resembling, sequence, with_replaced, without_blocks
from tvmx.cuda.transfers import copy_to_device, copy_to_host
from tvmx.kernel.extremes import with_nan_kept
from tvmx.kernel.report import with_report
from tvmx.target import Gpu


def on_host(func: tirx.PrimFunc, gpu: Gpu) -> tirx.PrimFunc:
    func = with_nan_kept(without_blocks(func))
    tensors = [param for param in func.params if isinstance(param.ty, tirx.BufferType)]
    copies = {tensor: resembling(tensor, "global") for tensor in tensors}
    steps = [
        *map(tirx.AllocBuffer, copies.values()),
        *(_on(gpu.device_type, copy_to_host(*pair)) for pair in copies.items()),
        with_replaced(func.body, copies),
        *(_on(gpu.device_type, copy_to_device(*pair)) for pair in copies.items()),
    ]
    body = _on(int(DLDeviceType.kDLCPU), sequence(steps))
    return with_report(func.with_body(body), "fallback", "on the CPU")


def _on(device_type: int, stmt: tirx.Stmt) -> tirx.Stmt:
    """Say where the memory is that a statement allocates, or passes to the runtime."""
    return tirx.AttrStmt("default", "device_type", device_type, stmt)
