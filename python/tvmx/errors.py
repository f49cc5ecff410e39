"""The errors of a build, which say where it failed."""

import contextlib
import re
import threading
from collections.abc import Iterator
from typing import Any

import tvm_ffi
from tvm import IRModule, relax
from tvm.ir import Call, Expr, Op

# An exception that passes through TVM's C++ is rebuilt from its class name and text. Ours are
# looked up here instead, so that they keep their fields and their cause.
_latest = threading.local()


class _KeptWhole(RuntimeError):
    def __init__(self, message: str) -> None:
        super().__init__(message)
        setattr(_latest, type(self).__name__, self)

    def __init_subclass__(cls) -> None:
        class Restored(RuntimeError):
            def __new__(_, message: str) -> Any:
                return getattr(_latest, cls.__name__, None) or RuntimeError(message)

        tvm_ffi.register_error(cls.__name__, cls)  # names the class on the way out
        tvm_ffi.register_error(cls.__name__, Restored)


class CompileError(_KeptWhole):
    """A build failed. `__cause__` is the error behind it.

    `function` and `op` are None where the failure cannot be traced to one.
    """

    def __init__(
        self, reason: str, phase: str, function: str | None = None, op: str | None = None
    ) -> None:
        where = f" in function '{function}'" if function else ""
        super().__init__(
            f"phase '{phase}' failed{where}" + (f" at {op}" if op else "") + f": {reason}"
        )
        self.reason = reason
        self.phase = phase
        self.function = function
        self.op = op

    def __reduce__(self) -> tuple[type, tuple[str | None, ...]]:
        return type(self), (self.reason, self.phase, self.function, self.op)


class OpError(_KeptWhole):
    """What a pass raises about one call. The driver adds the phase and the function."""

    def __init__(self, call: Call, reason: str) -> None:
        super().__init__(f"{describe_call(call)}: {reason}")
        self.call = call
        self.reason = reason


@contextlib.contextmanager
def blaming_op(call: Call) -> Iterator[None]:
    """Raise any error inside as an OpError about `call`."""
    try:
        yield
    except Exception as error:
        raise OpError(call, describe_error(error)) from error


def describe_error(error: BaseException) -> str:
    return str(error).strip() or type(error).__name__


def plain_numbers(text: str) -> str:
    """Drop the types that TVM prints around the numbers in an extent."""
    return re.sub(r"T\.int64\((-?\d+)\)", r"\1", text)


def describe_call(call: Call) -> str:
    """Return, for example, `relax.add(float32[n, 4], float32[4]) -> float32[n, 4]`."""
    callee, args = call.op, list(call.args)
    if isinstance(callee, Op) and callee.name.startswith("relax.call_tir"):
        callee, args = args[0], list(args[1].fields)
    name = getattr(callee, "name_hint", None) or getattr(callee, "name", "a function")
    result = "" if call.ty.is_missing() else f" -> {_describe_type(call.ty)}"
    return f"{name}({', '.join(_describe_type(arg.ty) for arg in args)}){result}"


def _describe_type(ty: object) -> str:
    if isinstance(ty, relax.TupleType):
        return f"({', '.join(map(_describe_type, ty.fields))})"
    if not isinstance(ty, relax.TensorType):
        return str(ty)
    if isinstance(ty.shape, relax.ShapeExpr):
        extents = [plain_numbers(str(extent)) for extent in ty.shape.values]
    else:
        extents = ["?"] * ty.ndim if ty.ndim >= 0 else ["..."]
    return f"{ty.dtype or 'unknown'}[{', '.join(extents)}]"


def calls_in(mod: IRModule) -> Iterator[tuple[str, Call]]:
    """Yield each call that a Relax function binds, with the function's name."""

    def bound_in(value: Expr) -> Iterator[Call]:
        if isinstance(value, Call):
            yield value
        elif isinstance(value, relax.Function):
            yield from bound_in(value.body)
        elif isinstance(value, relax.If):
            yield from bound_in(value.true_branch)
            yield from bound_in(value.false_branch)
        elif isinstance(value, relax.SeqExpr):
            for block in value.blocks:
                for binding in block.bindings:
                    yield from bound_in(binding.value)

    for name, function in mod.functions_items():
        if isinstance(function, relax.Function):
            yield from ((name.name_hint, call) for call in bound_in(function))
