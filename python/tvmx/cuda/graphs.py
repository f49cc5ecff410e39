"""Replays runs of launches on static shapes as CUDA graphs.

TVM's pass finds the runs. A replay repeats only the launches, on the addresses that they had, so a
kernel must get its workspace from the caller, and no call that acts on the host may be in a run.
"""

from collections import defaultdict

import tvm_ffi
from tvm import DataType, IRModule, ir, relax, s_tir, tirx
from tvm.ir.transform import Pass, PassContext, module_pass

from tvmx.cuda.fallback import sequence
from tvmx.cuda.names import add_kernel
from tvmx.cuda.transfers import packed_calls
from tvmx.kernel.index import as_index, is_static
from tvmx.kernel.walk import nodes
from tvmx.target import CUDA_GRAPHS, Gpu
from tvmx.transform.rewriter import op_name

_STOCK_SWITCH = "relax.backend.use_cuda_graph"
# TVM's pass ends a run at a function whose name starts so.
_NEVER_CAPTURED = "vm.builtin.tvmx_stand_in"


def CaptureGraphs(gpu: Gpu) -> Pass:
    """It acts only if the target opts in, or the PassContext sets TVM's own switch."""

    def run(mod: IRModule, context: PassContext) -> IRModule:
        if not (CUDA_GRAPHS in gpu.opt_ins or context.config.get(_STOCK_SWITCH)):
            return mod
        hidden: dict[str, ir.Call] = {}
        mod = _with_workspaces_passed(mod)

        def hide(call: ir.Call) -> ir.Call:
            if _only_launches(mod, call):
                return call
            hidden[name := f"{_NEVER_CAPTURED}_{len(hidden)}"] = call
            return normalize(ir.Call(relax.ExternFunc(name), call.args, None, [call.ty]))

        def restore(call: ir.Call) -> ir.Call:
            is_extern = isinstance(call.op, relax.ExternFunc)
            if not is_extern or (was := hidden.get(str(call.op.global_symbol))) is None:
                return call
            return normalize(ir.Call(was.op, call.args, was.attrs, was.ty_args))

        normalize = relax.BlockBuilder(mod).normalize
        with PassContext(config={_STOCK_SWITCH: True}):
            captured = relax.transform.RewriteCUDAGraph()(_map_relax(mod, (ir.Call, hide)))
        return _map_relax(captured, (ir.Call, restore))

    return module_pass(run, opt_level=0, name="tvmx.cuda.CaptureGraphs")


def _only_launches(mod: IRModule, call: ir.Call) -> bool:
    """Whether TVM's pass may be left to judge a call."""
    if isinstance(call.op, ir.GlobalVar) and isinstance(kernel := mod[call.op], tirx.PrimFunc):
        allocations = nodes(kernel.body, tirx.AllocBuffer)
        scopes = {allocation.buffer.ty.storage_scope for allocation in allocations}
        scopes |= {x.ty.storage_scope for x in _block_buffers(kernel)}
        return "global" not in scopes and not packed_calls(kernel.body)
    name = op_name(call) or ""
    is_plumbing = name.startswith(("relax.memory.", "relax.builtin.")) or name == "relax.reshape"
    return is_plumbing or ir.is_prim_expr(call)


def _block_buffers(kernel: tirx.PrimFunc) -> list[ir.Var]:
    return [buffer for block in nodes(kernel.body, s_tir.SBlock) for buffer in block.alloc_buffers]


def _with_workspaces_passed(mod: IRModule) -> IRModule:
    """Give a block of bindings one storage for each kernel's first workspace, and so on."""
    result, variants = mod.clone(), {}
    for var, func in mod.functions_items():
        if isinstance(func, tirx.PrimFunc) and (taking := _taking_workspaces(func)) is not None:
            extra = list(taking.params)[len(func.params) :]
            variants[var] = add_kernel(result, f"{var.name_hint}_in_graph", taking), extra
    builder = relax.BlockBuilder(result)

    def rebuild(block: relax.BindingBlock) -> relax.BindingBlock:
        bindings: list[relax.Binding] = []

        def bind(name: str, value: ir.Expr) -> ir.Var:
            value = builder.normalize(value)
            bindings.append(relax.VarBinding(relax.Var(name, value.ty), value))
            return bindings[-1].var

        calls = [each.value for each in block.bindings if isinstance(each.value, ir.Call)]
        sizes: dict[int, int] = defaultdict(int)
        for call in (call for call in calls if call.op in variants):
            for place, buffer in enumerate(variants[call.op][1]):
                size = int(buffer.ty.shape[0]) * DataType(buffer.ty.dtype.dtype).itemsize
                sizes[place] = max(sizes[place], size)
        storages = [
            bind(
                "storage", relax.op.memory.alloc_storage(relax.ShapeExpr([n]), 0, "global", "uint8")
            )
            for n in sizes.values()
        ]
        for binding in block.bindings:
            call = binding.value
            if not isinstance(call, ir.Call) or call.op not in variants:
                bindings.append(binding)
                continue
            kernel, extra = variants[call.op]
            pairs = zip(storages, extra, strict=False)
            tensors = [bind("workspace", _tensor_in(*pair)) for pair in pairs]
            value = builder.normalize(ir.Call(kernel, [*call.args, *tensors]))
            bindings.append(relax.VarBinding(binding.var, value))
        return relax.BindingBlock(bindings) if sizes else block

    result = _map_relax(result, (relax.BindingBlock, rebuild))
    used = set(nodes(list(result.functions.values()), ir.GlobalVar))
    for var in variants:
        if var not in used and "global_symbol" not in mod[var].attrs:
            del result[var]
    return result


def _taking_workspaces(func: tirx.PrimFunc) -> tirx.PrimFunc | None:
    """The same kernel with its flat workspaces of static size as parameters, if it has any."""

    def is_workspace(stmt: tirx.Stmt) -> bool:
        if not isinstance(stmt, tirx.AllocBuffer) or stmt.buffer.ty.storage_scope != "global":
            return False
        return len(stmt.buffer.ty.shape) == 1 and is_static(as_index(stmt.buffer.ty.shape[0]))

    stmts = list(func.body.seq) if isinstance(func.body, tirx.SeqStmt) else []
    if not (extra := [stmt.buffer for stmt in stmts if is_workspace(stmt)]):
        return None
    body = sequence([stmt for stmt in stmts if not is_workspace(stmt)])
    taking = tirx.PrimFunc([*func.params, *extra], body, func.ret_type, func.attrs)
    return taking.without_attr("global_symbol")


def _tensor_in(storage: ir.Var, buffer: ir.Var) -> ir.Expr:
    shape = relax.ShapeExpr([int(buffer.ty.shape[0])])
    return relax.op.memory.alloc_tensor(storage, 0, shape, str(buffer.ty.dtype.dtype))


def _map_relax(mod: IRModule, callback: tuple[type, object]) -> IRModule:
    result = mod.clone()
    for var, func in mod.functions_items():
        if isinstance(func, relax.Function):
            result[var] = tvm_ffi.structural_map(func, callback)
    return result
