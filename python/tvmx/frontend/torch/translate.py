"""Translates the nodes of an FX graph to Relax, and holds each result to PyTorch's own type."""

import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import sympy
import torch
import tvm
from torch.fx import Node
from tvm import IRModule, ir, relax, tirx

from tvmx.frontend.assembling import main_module, one_or_tuple
from tvmx.frontend.imported import identifier, importing
from tvmx.frontend.torch import layers, movement, ordering, pointwise  # noqa: F401 - fill CONVERTERS
from tvmx.frontend.torch.step import CONVERTERS, Step, dtype_name, require
from tvmx.kernel.index import as_expr, as_index, greatest, least, same_shape
from tvmx.transform.rewriter import shape_of

_SIZE_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Max": greatest,
    "Min": least,
}


def without_converter(table: Mapping[Any, Any]) -> dict[Any, Any]:
    """Keep, of a table of decompositions, those of the ops that have no converter."""
    return {op: decomposition for op, decomposition in table.items() if op not in CONVERTERS}


def is_size(node: Node) -> bool:
    """Sizes need no translation, since each node that uses one knows it as a formula."""
    return isinstance(node.meta.get("val"), int | torch.SymInt | torch.SymBool | torch.SymFloat)


def constant(tensor: torch.Tensor) -> ir.Expr:
    """Return a copy, so that the caller may change its own."""
    tensor = tensor.detach().to_dense().cpu()
    copy = tvm.runtime.empty(tuple(tensor.shape), dtype_name(tensor.dtype))
    if tensor.numel():
        torch.from_dlpack(copy).copy_(tensor)
    return relax.const(copy)


class Translator:
    def __init__(self) -> None:
        self.symbols: dict[sympy.Symbol, tirx.Var] = {}
        self.values: dict[Node, Any] = {}

    def parameter(self, node: Node) -> relax.Var:
        self.values[node] = relax.Var(identifier(node.name), self.type_of(node.meta.get("val")))
        return self.values[node]

    def module(
        self, params: Sequence[relax.Var], nodes: Iterable[Node], outputs: Sequence[Node]
    ) -> IRModule:
        def body(builder: relax.BlockBuilder) -> ir.Expr:
            for node in nodes:
                with importing(f"{node.target} node {node.name!r}"):
                    self.values[node] = self._translate(builder, node)
            return one_or_tuple([self.values[node] for node in outputs])

        return main_module(params, body)

    def type_of(self, example: Any) -> relax.TensorType:
        require(isinstance(example, torch.Tensor), f"{type(example).__name__} is not a tensor")
        require(example.device.type == "cpu", f"it is on the device {example.device}")
        require(example.layout == torch.strided, "it is sparse")
        return relax.TensorType(list(map(self.size, example.shape)), dtype_name(example.dtype))

    def size(self, size: Any) -> Any:
        formula = size.node.expr if isinstance(size, torch.SymInt) else size
        if isinstance(formula, int | sympy.Integer):
            return int(formula)
        if isinstance(formula, sympy.Symbol):
            require(formula.name.startswith("s"), "a size depends on a tensor's values")
            return self.symbols.setdefault(formula, tirx.Var(formula.name, "int64"))
        name = type(formula).__name__
        if name in ("Pow", "PowByNatural") and formula.args[1].is_Integer and formula.args[1] > 0:
            name, operands = "Mul", [formula.args[0]] * int(formula.args[1])
        else:
            require(name in _SIZE_OPERATORS, f"the size {formula} is not supported")
            operands = formula.args
        return as_index(functools.reduce(_SIZE_OPERATORS[name], map(self.size, operands)))

    def _translate(self, builder: relax.BlockBuilder, node: Node) -> Any:
        if node.target is operator.getitem:
            return self.values[node.args[0]][node.args[1]]
        example = node.meta["val"]
        is_list = isinstance(example, tuple | list)
        examples = example if is_list else [example]
        types = [None if x is None else self.type_of(x) for x in examples]
        step = Step(builder, node, types)
        results = CONVERTERS[node.target](step, *torch.fx.map_arg(_in_order(node), self._operand))
        results = results if isinstance(results, list) else [results]
        for user in node.users if is_list else ():
            require(user.args[1] < len(results) or not user.users, "a side result is not supported")
        typed = [_with_type(step, result, ty) for result, ty in zip(results, types, strict=False)]
        return [*typed, *[None] * (len(types) - len(typed))] if is_list else typed[0]

    def _operand(self, node: Node) -> Any:
        return self.size(node.meta["val"]) if is_size(node) else self.values[node]


def _in_order(node: Node) -> list[Any]:
    rest = node.target._schema.arguments[len(node.args) :]
    return [*node.args, *(node.kwargs.get(a.name, a.default_value) for a in rest)]


def _with_type(step: Step, result: ir.Expr, ty: relax.TensorType) -> ir.Expr:
    result = step.tensor(result, str(ty.dtype))
    result = result if isinstance(result, ir.Var | ir.GenericConst) else step.emit(result)
    wanted = [as_index(extent) for extent in ty.shape.values]
    if result.ty.shape is not None and same_shape(shape_of(result), wanted):
        return result
    # PyTorch may know more of its symbols than TVM can prove, so a run checks the rest.
    is_dynamic = result.ty.shape is None or not all(
        isinstance(n, int) for n in (*shape_of(result), *wanted)
    )
    require(is_dynamic, f"its result would be {result.ty}, not {ty}")
    return step.builder.match_cast(result, relax.TensorType(list(map(as_expr, wanted)), ty.dtype))
