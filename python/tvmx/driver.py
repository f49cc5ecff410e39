"""Runs phases over a module, and owns what is common to all: errors, dumps and verification."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import TypeVar

from tvm import IRModule, relax, tirx
from tvm.ir import Call, GlobalVar
from tvm.ir.transform import Pass, PassContext, Sequential
from tvm.target import Target

from tvmx.errors import CompileError, OpError, calls_in, describe_call, describe_error

Result = TypeVar("Result")

_dump_folder: ContextVar[Path | None] = ContextVar("dump_folder", default=None)


class Phase:
    """A named run of passes."""

    def __init__(self, name: str, *passes: Pass) -> None:
        self.name = name
        self.passes = passes


@contextlib.contextmanager
def dump_phases(folder: str | os.PathLike[str]) -> Iterator[None]:
    """Make this thread's builds write the IR after each phase, and verify it after each pass.

    The files are TVMScript, named `0-input.py`, `1-normalize.py` and so on.
    """
    Path(folder).mkdir(parents=True, exist_ok=True)
    token = _dump_folder.set(Path(folder))
    try:
        yield
    finally:
        _dump_folder.reset(token)


def is_observed() -> bool:
    """Whether someone is waiting to see the passes run, through dumps or instruments."""
    return _dump_folder.get() is not None or bool(PassContext.current().instruments)


def run_phases(
    mod: IRModule, target: Target, phases: Iterable[Phase], last: str = "lower"
) -> IRModule:
    """Run the phases in order, up to and including the one named `last`."""
    folder = _dump_folder.get()
    if folder:
        (folder / "0-input.py").write_text(mod.script())
        _verify(mod, "input", "the module")
    with target:
        for number, phase in enumerate(phases, start=1):
            try:
                for step in phase.passes:
                    # A Sequential obeys the PassContext's `opt_level` and `disabled_pass`.
                    mod = run_step(phase.name, Sequential([step], name=f"tvmx.{phase.name}"), mod)
                    if folder:
                        _verify(mod, phase.name, f"the result of {step.info.name}")
            finally:
                if folder:
                    (folder / f"{number}-{phase.name}.py").write_text(mod.script())
            if phase.name == last:
                break
    return mod


def run_step(phase: str, step: Callable[[IRModule], Result], mod: IRModule) -> Result:
    """Return `step(mod)`, or raise a CompileError that says what in `mod` made it fail."""
    try:
        return step(mod)
    except CompileError:
        raise
    except OpError as error:
        function = _function_of(error.call, mod)
        raise CompileError(error.reason, phase, function, describe_call(error.call)) from (
            error.__cause__ or error
        )
    except Exception as error:
        fails = functools.partial(_fails, step, type(error))
        raise _blame(phase, describe_error(error), mod, fails) from error


def _verify(mod: IRModule, phase: str, subject: str) -> None:
    def is_ill_formed(part: IRModule) -> bool:
        return not relax.analysis.check_well_formed(part)

    if is_ill_formed(mod):
        raise _blame(phase, f"{subject} is not well formed", mod, is_ill_formed)


def _fails(step: Callable[[IRModule], object], kind: type, part: IRModule) -> bool:
    try:
        step(part)
    except Exception as error:  # noqa: BLE001 - only a probe: the caller raises the first error
        return type(error) is kind
    return False


def _blame(
    phase: str, reason: str, mod: IRModule, fails: Callable[[IRModule], bool]
) -> CompileError:
    """Name the smallest function that fails alone. A kernel is named by a call of it."""
    parts = {name: _with_callees(mod, name) for name in mod.get_global_vars()}
    for name, part in sorted(parts.items(), key=lambda item: len(item[1].functions)):
        if not fails(part):
            continue
        if isinstance(mod[name], tirx.PrimFunc):
            for caller, call in calls_in(mod):
                if any(name.same_as(expr) for expr in (call.op, *call.args)):
                    return CompileError(reason, phase, caller, describe_call(call))
        return CompileError(reason, phase, name.name_hint)
    return CompileError(reason, phase)


def _with_callees(mod: IRModule, entry: GlobalVar) -> IRModule:
    functions, pending = {}, [entry]
    while pending:
        name = pending.pop()
        if name not in functions and name.name_hint in mod:
            functions[name] = function = mod[name.name_hint]
            if isinstance(function, relax.Function):
                pending.extend(relax.analysis.all_global_vars(function))
    return IRModule(functions, attrs=mod.attrs, global_infos=mod.global_infos)


def _function_of(call: Call, mod: IRModule) -> str | None:
    """Find a call that the failed pass may have copied, by its types or else by its op."""
    alike = [(name, other) for name, other in calls_in(mod) if other.op == call.op]
    exact = [name for name, other in alike if describe_call(other) == describe_call(call)]
    return next(iter(exact or [name for name, _ in alike]), None)
