"""Statements with which a kernel's host code copies memory to and from the device, and waits."""

from tvm import ir, tirx

from tvmx.kernel.index import as_expr, as_index, product
from tvmx.kernel.stages import is_call
from tvmx.kernel.walk import nodes

_TO_HOST, _TO_DEVICE = "runtime.TVMTensorCopyToBytes", "runtime.TVMTensorCopyFromBytes"


def copy_to_host(device: ir.Var, host: ir.Var) -> tirx.Stmt:
    return _copy(_TO_HOST, device, host)


def copy_to_device(device: ir.Var, host: ir.Var) -> tirx.Stmt:
    return _copy(_TO_DEVICE, device, host)


def packed_calls(stmt: tirx.Stmt) -> list[str]:
    """The names of the runtime's functions that a statement calls."""
    calls = nodes(stmt, ir.Call)
    return [str(call.args[0].value) for call in calls if is_call(call, "tirx.tvm_call_packed")]


def _copy(function: str, device: ir.Var, host: ir.Var) -> tirx.Stmt:
    size = as_expr(product(map(as_index, device.ty.shape)) * device.ty.dtype.dtype.itemsize)
    shape, byte = tirx.tvm_stack_make_shape(size), tirx.const(0, "uint8")
    array = tirx.tvm_stack_make_array(device.data, shape, 0, 1, byte, 0)
    return tirx.Evaluate(tirx.call_packed(function, array, host.data, size))
