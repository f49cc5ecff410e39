"""Compiles a lowered module's CPU kernels on all cores. TVM would use one."""

from concurrent.futures import ThreadPoolExecutor

from tvm import IRModule, ir, relax, tirx
from tvm.ir.transform import Pass, PassContext, module_pass
from tvm.runtime import Module
from tvm.target import Target

from tvmx._native import core
from tvmx.kernel.walk import nodes

# A module of fewer statements takes about as long to start as to compile.
MIN_STATEMENTS = 300


def CompileKernels(target: Target, tir_pipeline: str | Pass | None = "default") -> Pass:
    """Replace kernels by external modules, which `relax.build` then only links."""

    def run(mod: IRModule, context: PassContext) -> IRModule:
        # Instruments expect one thread, and LLVM's options are the whole process's.
        if target.kind.name != "llvm" or context.instruments or target.attrs.get("cl-opt"):
            return mod
        sizes = _standalone_kernels(mod)
        if sizes:  # with no kernel left, TVM would make a C module, which it cannot run as it is
            del sizes[min(sizes, key=sizes.__getitem__)]
        shares = share_out(sizes, min(core.usable_cores(), sum(sizes.values()) // MIN_STATEMENTS))
        if len(shares) < 2:
            return mod

        def compile_share(names: list[ir.GlobalVar]) -> Module:
            with context:
                return tirx.build(IRModule({n: mod[n] for n in names}), target, tir_pipeline)

        with ThreadPoolExecutor(len(shares)) as pool:
            compiled = list(pool.map(compile_share, shares))
        result = mod.with_attr("external_mods", [*(mod.get_attr("external_mods") or ()), *compiled])
        for name in sizes:
            result[name] = relax.ExternFunc(mod[name].attrs["global_symbol"], name.ty)
        return result

    return module_pass(run, opt_level=0, name="tvmx.CompileKernels")


def share_out(sizes: dict[ir.GlobalVar, int], count: int) -> list[list[ir.GlobalVar]]:
    """Deal kernels into at most `count` shares of like size, the largest first."""
    shares: list[list[ir.GlobalVar]] = [[] for _ in range(max(min(count, len(sizes)), 1))]
    totals = [0] * len(shares)
    for name in sorted(sizes, key=lambda name: (-sizes[name], name.name_hint)):
        smallest = totals.index(min(totals))
        shares[smallest].append(name)
        totals[smallest] += sizes[name]
    return shares


def _standalone_kernels(mod: IRModule) -> dict[ir.GlobalVar, int]:
    """The kernels' sizes in statements. None, if one may call another or has its own target."""
    sizes = {}
    for name, func in mod.functions_items():
        if isinstance(func, tirx.PrimFunc):
            callees = nodes(func.body, ir.GlobalVar)
            if callees or "global_symbol" not in func.attrs or "target" in func.attrs:
                return {}
            sizes[name] = len(nodes(func.body, tirx.BufferStore))
    return sizes
