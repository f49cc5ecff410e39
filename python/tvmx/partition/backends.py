"""Hands a partitioned module's regions to their code generators."""

import tvm
from tvm import IRModule, relax
from tvm.ir.transform import Pass, PassContext, Sequential, module_pass

from tvmx import _native  # noqa: F401 - registers the global functions


def RunBackends() -> Pass:
    """Replace each region with a call of what `relax.ext.<backend>` generates for it.

    Composites that are in no region become ordinary code again. A backend with no generator is a
    ValueError.
    """
    passes = [
        module_pass(_generate, opt_level=0, name="tvmx.GenerateRegions"),
        tvm.get_global_func("tvmx.transform.InlineComposites")(),
    ]
    return Sequential(passes, name="tvmx.RunBackends")


def _generate(mod: IRModule, _context: PassContext) -> IRModule:
    regions = _regions(mod)
    if not regions:
        return mod
    for name, backend in regions.items():
        if tvm.get_global_func(f"relax.ext.{backend}", allow_missing=True) is None:
            raise ValueError(
                f"`{name}` is marked for the backend {backend!r}, but no code generator is "
                f"registered as `relax.ext.{backend}`"
            )
    # RunCodegen rewrites the calls in its entry functions alone, by default the public ones.
    callers = [
        name.name_hint
        for name, function in mod.functions_items()
        if isinstance(function, relax.Function) and name.name_hint not in regions
    ]
    mod = relax.transform.RunCodegen(entry_functions=callers)(mod)
    for never_called in _regions(mod):
        del mod[never_called]
    return mod


def _regions(mod: IRModule) -> dict[str, str]:
    """Map the name of each function that is marked for a backend to that backend."""
    return {
        name.name_hint: str(function.attrs["Codegen"])
        for name, function in mod.functions_items()
        if function.attrs and "Codegen" in function.attrs
    }
