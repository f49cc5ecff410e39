"""Keeps the user's names out of C. TVM prints them as they are, even `batch size` or `int`."""

import re

import tvm_ffi
from tvm import IRModule, ir, relax, tirx
from tvm.ir.transform import Pass, PassContext, module_pass


def NameKernels() -> Pass:
    """Rename each private kernel whose name is no identifier. A public one is a ValueError."""

    def run(mod: IRModule, _: PassContext) -> IRModule:
        result, renamed = mod.clone(), {}
        for var, func in mod.functions_items():
            old = str(func.attrs.get("global_symbol", var.name_hint))
            if not isinstance(func, tirx.PrimFunc) or re.fullmatch(r"[A-Za-z_]\w*", old, re.ASCII):
                continue
            if "global_symbol" in func.attrs:
                raise ValueError(f"a public GPU kernel must be named as in C, unlike {old!r}")
            del result[var]
            renamed[var] = add_kernel(result, _identifier(old), func)
        for var, func in result.functions_items() if renamed else ():
            result[var] = tvm_ffi.structural_map(func, (ir.GlobalVar, lambda v: renamed.get(v, v)))
        return result

    return module_pass(run, opt_level=0, name="tvmx.cuda.NameKernels")


def add_kernel(mod: IRModule, name: str, func: tirx.PrimFunc) -> ir.GlobalVar:
    """Add a function under this name, or under a longer one if it is taken."""
    while name in mod:
        name += "_"
    var = ir.GlobalVar(name)
    relax.expr._update_type(var, func.ty)
    mod[var] = func
    return var


def with_plain_names(func: tirx.PrimFunc) -> tirx.PrimFunc:
    renamed: dict[ir.Var, ir.Var] = {}

    def rename(var: ir.Var) -> ir.Var:
        if var not in renamed:
            # No keyword, macro or function ends so. TVM gives a buffer a suffix itself.
            name = _identifier(var.name) + ("" if isinstance(var.ty, tirx.BufferType) else "_")
            renamed[var] = var if name == var.name else ir.Var(name, var.ty)
        return renamed[var]

    return tvm_ffi.structural_map(func, (ir.Var, rename))


def _identifier(text: str) -> str:
    name = re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")
    return name if name[:1].isalpha() else f"v{name}"
