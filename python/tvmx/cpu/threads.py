"""Makes parallel kernels use every core, on whichever thread they are called."""

from tvm import ir, tirx

from tvmx.cpu.builder import Builder
from tvmx.kernel.index import as_expr
from tvmx.kernel.walk import nodes
from tvmx.target import Cpu

_CONFIGURE = "tvmx.runtime.configure_threads"


def with_pool_configured(func: tirx.PrimFunc, cpu: Cpu) -> tirx.PrimFunc:
    """Have a parallel kernel size the calling thread's pool first.

    The global that does so is looked up, so the kernel also runs in a process without tvmx.
    """
    kinds = [loop.kind for loop in nodes(func.body, tirx.For)]
    if tirx.ForKind.PARALLEL not in kinds or cpu.pointer_bits != 64:
        return func
    b = Builder(cpu)
    words = b.registers(3, "int64", "lookup")  # the name's address and length, then the result
    name, found = (words[as_expr(position)] for position in (0, 2))
    # TVM's passes reject a cast from a pointer, so libc hands the address back as a word.
    b.assign(words, 0, tirx.call_extern("int64", "strchr", _CONFIGURE, ord(_CONFIGURE[0])))
    b.assign(words, 1, as_expr(len(_CONFIGURE)))
    b.assign(words, 2, as_expr(0))
    b.emit(_call("TVMFFIFunctionGetGlobal", tirx.address_of(name), tirx.address_of(found)))
    with b.when(tirx.NE(found, as_expr(0))):
        b.emit(_call("TVMFFIObjectDecRef", found))
        b.emit(tirx.Evaluate(tirx.call_packed(_CONFIGURE)))
    return func.with_body(tirx.SeqStmt([b.finish(), func.body]))


def _call(function: str, *args: ir.Expr) -> tirx.Stmt:
    return tirx.Evaluate(tirx.call_extern("int32", function, *args))
