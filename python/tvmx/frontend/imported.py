"""What every importer returns, and what it raises."""

import contextlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tvm import IRModule, ir, relax, tirx

from tvmx.errors import describe_error, plain_numbers
from tvmx.runtime.signature import UNKNOWN, Limit, TensorSpec

Shapes = Mapping[str, Sequence[int]]


class ModelError(ValueError):
    """A model cannot be read, or uses something that tvmx does not support."""


@contextlib.contextmanager
def importing(node: str) -> Iterator[None]:
    """Raise any error inside as a ModelError that names the node."""
    try:
        yield
    except Exception as error:  # TVM's converters and the checks of an op raise every kind
        reason = " ".join(describe_error(error).split())
        raise ModelError(f"cannot import {node}: {reason}") from error


def refuse_unsupported(ops: Iterable[str]) -> None:
    """Take the op of each node that has no conversion, and name them all in one error."""
    if counts := Counter(ops):
        listed = (f"{op} ({n} node{'s' * (n > 1)})" for op, n in sorted(counts.items()))
        raise ModelError(f"the model has unsupported ops: {', '.join(listed)}")


@dataclass(frozen=True)
class Imported:
    mod: IRModule  # its `main` takes the inputs, and holds the weights as constants
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    limits: tuple[Limit, ...] = ()


def described(
    mod: IRModule,
    input_names: Sequence[str],
    output_names: Sequence[str] | None = None,
    symbol_names: Mapping[tirx.Var, str] | None = None,
) -> Imported:
    """Pair a module with the names that its source gave to inputs, outputs and dimensions."""
    main = mod["main"]
    for name, param in zip(input_names, main.params, strict=True):
        ty = param.ty
        if not isinstance(ty, relax.TensorType) or ty.dtype is None or ty.ndim < 0:
            raise ModelError(f"input {name!r} must be a tensor of known dtype and rank, not {ty}")

    def dimension(extent: ir.Expr) -> int | str:
        if isinstance(extent, tirx.IntImm):
            return int(extent)
        if symbol_names is not None and isinstance(extent, ir.Var):
            return symbol_names.get(extent, UNKNOWN)
        return plain_numbers(str(extent))

    def spec(name: str, ty: Any) -> TensorSpec:
        if not isinstance(ty, relax.TensorType):
            return TensorSpec(name, None, "unknown")
        shape = None if ty.ndim < 0 else (UNKNOWN,) * ty.ndim
        if isinstance(ty.shape, relax.ShapeExpr):
            shape = tuple(map(dimension, ty.shape.values))
        return TensorSpec(name, shape, str(ty.dtype or "unknown"))

    results = list(_leaves(main.ret_ty))
    names = output_names or [f"output_{index}" for index in range(len(results))]
    return Imported(
        mod,
        tuple(spec(name, param.ty) for name, param in zip(input_names, main.params, strict=True)),
        tuple(spec(name, ty) for name, ty in zip(names, results, strict=True)),
    )


def fixed_sizes(inputs: Sequence[TensorSpec], shapes: Shapes) -> dict[str, int]:
    """Return the size that `shapes` gives each named dimension, after checking that it fits."""
    by_name = {spec.name: spec for spec in inputs}
    sizes: dict[str, int] = {}
    for name, shape in shapes.items():
        if name not in by_name:
            raise ValueError(f"shapes names {name!r}, but the model's inputs are {list(by_name)}")
        spec = by_name[name]
        complaint = f"shapes gives {list(shape)} for input {name!r}, which is {spec.type}"
        if not all(hasattr(size, "__index__") and size >= 0 for size in shape):
            raise ValueError(f"{complaint}: sizes must be whole numbers, and not negative")
        if spec.shape is None:
            continue
        if len(shape) != len(spec.shape):
            raise ValueError(complaint)
        for dimension, size in zip(spec.shape, shape, strict=True):
            if isinstance(dimension, int) and dimension != size:
                raise ValueError(complaint)
            is_named = isinstance(dimension, str) and dimension != UNKNOWN
            if is_named and sizes.setdefault(str(dimension), int(size)) != size:
                raise ValueError(f"{complaint}: {dimension} is also {sizes[str(dimension)]}")
    return sizes


def identifier(name: str) -> str:
    """A user's name, made safe for the IR and the symbols and text that come of it."""
    return re.sub(r"^(?![A-Za-z])", "v", re.sub(r"\W", "_", name, flags=re.ASCII))


def _leaves(ty: Any) -> Iterator[Any]:
    if isinstance(ty, relax.TupleType):
        for field in ty.fields:
            yield from _leaves(field)
    else:
        yield ty
