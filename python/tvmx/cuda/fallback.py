"""The fallback for any kernel: threads take its provably independent loops, and no more."""

import itertools
from collections.abc import Mapping, Sequence

import tvm_ffi
from tvm import IRModule, ir, s_tir, tirx
from tvm.ir.transform import Sequential

from tvmx.cuda.builder import Builder
from tvmx.cuda.dependences import aliased_buffers, independent_loops, perfect_nest
from tvmx.cuda.transfers import copy_to_host
from tvmx.kernel.builder import flat_buffer
from tvmx.kernel.extremes import with_nan_kept
from tvmx.kernel.index import as_expr, as_index, greatest, product
from tvmx.kernel.report import with_report
from tvmx.kernel.walk import nodes
from tvmx.target import Gpu

# A larger buffer does not go on a thread's stack.
MAX_PRIVATE_ELEMENTS = 1024


def loop_by_loop(func: tirx.PrimFunc, gpu: Gpu) -> tirx.PrimFunc:
    """Give each loop nest a launch."""
    func = with_nan_kept(without_blocks(func))
    placer = _Placer(Builder(gpu), aliased_buffers(func.body))
    placer.place(func.body)
    detail = "loop by loop" + (", partly in one thread" if placer.has_serial_loop else "")
    return with_report(func.with_body(placer.finish()), "fallback", detail)


def without_blocks(func: tirx.PrimFunc) -> tirx.PrimFunc:
    steps = s_tir.transform
    passes = [
        steps.LowerInitBlock(),
        steps.ConvertBlocksToOpaque(),
        steps.LowerMatchBuffer(),
        steps.LowerOpaqueBlock(),
    ]
    return Sequential(passes)(IRModule({"main": func}))["main"]


def is_launch(stmt: tirx.Stmt) -> bool:
    return isinstance(stmt, tirx.AttrStmt) and stmt.attr_key == "thread_extent"


def resembling(buffer: ir.Var, scope: str) -> ir.Var:
    return tirx.decl_buffer(buffer.ty.shape, buffer.ty.dtype, buffer.name, scope=scope, layout=None)


def with_replaced(stmt: tirx.Stmt, buffers: Mapping[ir.Var, ir.Var]) -> tirx.Stmt:
    return tvm_ffi.structural_map(stmt, (ir.Var, lambda var: buffers.get(var, var)))


class _Placer:
    """Decides which statements the host runs, and which it launches."""

    def __init__(self, b: Builder, aliased: set[ir.Var]) -> None:
        self.b, self._aliased = b, aliased
        self.has_serial_loop = False
        self._hoisted: list[tirx.Stmt] = []

    def finish(self) -> tirx.Stmt:
        return sequence([*self._hoisted, self.b.finish()])

    def place(self, stmt: tirx.Stmt) -> None:
        b = self.b
        if is_launch(stmt) or not _touches_memory(stmt):
            b.emit(stmt)
        elif isinstance(stmt, tirx.SeqStmt):
            # What a thread has defined, only that thread can use.
            apart = list(itertools.takewhile(lambda s: not _defines_in_thread(s), stmt.seq))
            for child in apart:
                self.place(child)
            if rest := list(stmt.seq)[len(apart) :]:
                self._launch(sequence(rest))
        elif isinstance(stmt, tirx.IfThenElse) and not _touches_memory(stmt.condition):
            with b.when(stmt.condition):
                self.place(stmt.then_case)
            if stmt.else_case is not None:
                with b.otherwise():
                    self.place(stmt.else_case)
        elif isinstance(stmt, tirx.AttrStmt) and stmt.attr_key == "extern_scope":
            self.place(stmt.body)
        elif self._repeats_launches(stmt):
            with b.loop(as_index(stmt.extent), as_index(stmt.min)) as position:
                b.emit(tirx.Bind(stmt.loop_var, as_expr(position).astype(stmt.loop_var.ty.dtype)))
                self.place(stmt.body)
        else:
            self._launch(stmt)

    def _repeats_launches(self, stmt: tirx.Stmt) -> bool:
        """Whether it is an ordered loop around loops that are declared parallel."""
        if not isinstance(stmt, tirx.For) or stmt.step is not None:
            return False
        if _touches_memory([stmt.min, stmt.extent]) or stmt.kind == tirx.ForKind.PARALLEL:
            return False
        is_parallel = any(loop.kind == tirx.ForKind.PARALLEL for loop in nodes(stmt, tirx.For))
        return is_parallel and not independent_loops(stmt, self._aliased)

    def _launch(self, stmt: tirx.Stmt) -> None:
        b, stmt = self.b, self._with_memory_placed(stmt)
        loops, body = perfect_nest(stmt)
        threaded = independent_loops(stmt, self._aliased)
        for loop in reversed([loop for loop in loops if loop not in set(threaded)]):
            body = _serial(loop, body)
        body = tvm_ffi.structural_map(body, (tirx.For, lambda loop: _serial(loop, loop.body)))
        self.has_serial_loop |= not threaded and bool(nodes(body, tirx.For, tirx.While))

        checks = nodes(body, tirx.AssertStmt)
        if checks:
            failed = b.workspace(1, "int32")
            body = _noting_failures(body, failed)
            with b.each_thread(1):
                b.assign(failed, 0, tirx.const(0, "int32"))
        extents = [greatest(as_index(loop.extent), 0) for loop in threaded]
        with b.each_thread(product(extents)) as item:
            for loop, coord in zip(threaded, b.unravel(item, extents), strict=True):
                value = as_expr(coord + as_index(loop.min)).astype(loop.loop_var.ty.dtype)
                b.emit(tirx.Bind(loop.loop_var, value))
            b.emit(body)
        if checks:
            self._raise_failure(checks, failed)

    def _with_memory_placed(self, stmt: tirx.Stmt) -> tirx.Stmt:
        """A thread keeps a small buffer on its stack. The host allocates any other."""
        private, large = {}, set()
        for buffer in (allocation.buffer for allocation in nodes(stmt, tirx.AllocBuffer)):
            size = product(map(as_index, buffer.ty.shape))
            is_small = isinstance(size, int) and 0 < size <= MAX_PRIVATE_ELEMENTS
            private[buffer] = resembling(buffer, "local" if is_small else "global")
            if not is_small:
                large.add(private[buffer])
        stmt = with_replaced(stmt, private)
        if not large:
            return stmt

        def hoist(allocation: tirx.AllocBuffer) -> tirx.Stmt:
            if allocation.buffer not in large:
                return allocation
            self._hoisted.append(allocation)
            return tirx.Evaluate(0)

        # The threads now share that buffer, so a loop is no longer parallel by declaration.
        serial = (tirx.For, lambda loop: _serial(loop, loop.body))
        return tvm_ffi.structural_map(stmt, [(tirx.AllocBuffer, hoist), serial])

    def _raise_failure(self, checks: Sequence[tirx.AssertStmt], failed: ir.Var) -> None:
        b, code = self.b, flat_buffer(1, "int32", "code")
        stack = tirx.call_intrin(code.data.ty, "tirx.tvm_stack_alloca", "shape", 1)
        b.emit(tirx.DeclBuffer(code, data=stack))
        b.emit(copy_to_host(failed, code))
        for number, check in enumerate(checks, start=1):
            b.emit(tirx.AssertStmt(code[0] != number, check.error_kind, check.message_parts))


def _noting_failures(body: tirx.Stmt, failed: ir.Var) -> tirx.Stmt:
    """A thread cannot raise an error. It leaves the number of the assertion, and stops."""
    numbers = itertools.count(1)

    def note(check: tirx.AssertStmt) -> tirx.Stmt:
        code = tirx.BufferStore(failed, tirx.const(next(numbers), "int32"), [as_expr(0)])
        stop = tirx.SeqStmt([code, tirx.Return(tirx.const(0, "int32"))])
        return tirx.IfThenElse(check.condition, tirx.Evaluate(0), stop)

    return tvm_ffi.structural_map(body, (tirx.AssertStmt, note))


def _touches_memory(node: object) -> bool:
    return bool(nodes(node, tirx.BufferStore, ir.TensorLoad))


def _defines_in_thread(stmt: tirx.Stmt) -> bool:
    if isinstance(stmt, tirx.AllocBuffer):
        return bool(stmt.buffer.ty.storage_scope != "global")
    return isinstance(stmt, tirx.Bind | tirx.DeclBuffer) and _touches_memory(stmt)


def _serial(loop: tirx.For, body: tirx.Stmt) -> tirx.For:
    return tirx.For(loop.loop_var, loop.min, loop.extent, tirx.ForKind.SERIAL, body, step=loop.step)


def sequence(stmts: Sequence[tirx.Stmt]) -> tirx.Stmt:
    flat = [s for stmt in stmts for s in (stmt.seq if isinstance(stmt, tirx.SeqStmt) else [stmt])]
    return flat[0] if len(flat) == 1 else tirx.SeqStmt(flat)
