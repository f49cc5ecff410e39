"""What a tuning record is for: a kernel's code, its constant parameters and a machine."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import tvm_ffi
from tvm import IRModule, s_tir, tirx
from tvm.target import Target

from tvmx.kernel.precision import precision_of
from tvmx.target import describe_cpu, resolve_target

_CONSTANTS = "tvmx.constants"


@dataclass(frozen=True, eq=False)
class Workload:
    mod: IRModule  # one unscheduled kernel, as MetaSchedule keys it
    target: Target

    @classmethod
    def of(cls, func: tirx.PrimFunc, constants: Sequence[int], target: Target) -> "Workload":
        func = func.without_attr("op_pattern")
        func = func.with_attrs({"global_symbol": "main", _CONSTANTS: list(constants)})
        if target.kind.name == "llvm":
            target = Target({**target.export(), "num-cores": describe_cpu(target).cores})
        return cls(IRModule({"main": func}), target)

    @property
    def func(self) -> tirx.PrimFunc:
        return kernel_in(self.mod)

    @property
    def constants(self) -> tuple[int, ...]:
        return tuple(map(int, self.func.attrs.get(_CONSTANTS, ())))

    @cached_property
    def key(self) -> str:
        """Names the workload in a file of records."""
        facts = [tvm_ffi.structural_hash(self.mod), _machine(self.target), _cores(self.target)]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]

    def objection_to(self, mod: IRModule, target: Target | None) -> str | None:
        """Say why a record of the same code, made for `target`, does not hold for this workload."""
        if target is None:
            return None
        if _machine(self.target) not in (_machine(target), _machine(resolve_target(target))):
            return f"for another target, {' '.join(filter(None, _machine(target)))}"
        # Only tvmx's own records were compared with the default, and only under these conditions.
        if _CONSTANTS not in kernel_in(mod).attrs:
            return None
        if _cores(target) != _cores(self.target):
            return f"for a thread count of {_cores(target)}, not {_cores(self.target)}"
        if Workload(mod, target).constants != self.constants:
            return "for other constant arguments"
        if (precision := precision_of(kernel_in(mod))) != precision_of(self.func):
            return f"for the precision {precision}"
        return None


def kernel_in(mod: IRModule) -> tirx.PrimFunc:
    (func,) = mod.functions.values()
    return func


def copy_of(mod: IRModule) -> IRModule:
    """Schedule only copies. TVM may change a schedule's input, if that has several loop nests."""
    return IRModule({var.name_hint: s_tir.renew_defs(func) for var, func in mod.functions_items()})


def code_of(func: tirx.PrimFunc) -> tirx.PrimFunc:
    """Drop the attributes, in which TVM's own tuning and building disagree."""
    return tirx.PrimFunc(func.params, func.body, func.ret_type)


def _machine(target: Target) -> list[str]:
    names = [str(target.attrs.get(key, "")) for key in ("mtriple", "mcpu", "arch")]
    return [str(target.kind.name), *names, *sorted(map(str, target.attrs.get("mattr", ())))]


def _cores(target: Target) -> int:
    return int(target.attrs.get("num-cores", 0))
