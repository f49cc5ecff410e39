"""Takes a Relax module as a model."""

import dataclasses
from collections.abc import Iterator

import tvm
from tvm import IRModule, ir, relax

from tvmx.frontend.imported import Imported, ModelError, Shapes, described, fixed_sizes
from tvmx.runtime.files import digest


def fingerprint(mod: IRModule) -> bytes | None:
    """A module that holds or asks for outside code has none, since that code may change."""
    functions = mod.functions.values()
    if "external_mods" in (mod.attrs or ()) or any("Codegen" in (f.attrs or ()) for f in functions):
        return None
    return digest(tvm.ir.save_json(mod).encode())


def import_model(mod: IRModule, shapes: Shapes) -> Imported:
    if "main" not in mod or not isinstance(mod["main"], relax.Function):
        raise ModelError("the module has no Relax function named main; tvmx.build takes any module")
    names = [str(param.name) for param in mod["main"].params]
    return with_shapes(described(mod, names), shapes)


def with_shapes(imported: Imported, shapes: Shapes) -> Imported:
    """Replace the symbols that `shapes` gives sizes to."""
    sizes = fixed_sizes(imported.inputs, shapes)
    if not shapes:
        return imported
    bound = {symbol: sizes[name] for name, symbol in _symbols(imported) if name in sizes}
    mod = imported.mod.clone()
    mod["main"] = mod["main"].bind_symbolic_vars(bound)
    fixed = described(mod, [x.name for x in imported.inputs], [y.name for y in imported.outputs])
    for limit in imported.limits:
        limit.check(sizes.get(limit.dimension, limit.least), "shapes")
    for spec in fixed.inputs:
        if spec.name in shapes and spec.shape != tuple(shapes[spec.name]):
            raise ValueError(f"shapes cannot make input {spec} into {list(shapes[spec.name])}")
    limits = tuple(limit for limit in imported.limits if limit.dimension not in sizes)
    return dataclasses.replace(fixed, limits=limits)


def _symbols(imported: Imported) -> Iterator[tuple[int | str, ir.Var]]:
    for spec, param in zip(imported.inputs, imported.mod["main"].params, strict=True):
        if isinstance(param.ty.shape, relax.ShapeExpr):
            for name, extent in zip(spec.shape or (), param.ty.shape.values, strict=True):
                if isinstance(extent, ir.Var):
                    yield name, extent
