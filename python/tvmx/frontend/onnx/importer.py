"""Walks an ONNX graph, and gives each node the first conversion that is right for it.

That is arithmetic on shapes, tvmx's converter, TVM's converter, or the op's definition in the
standard. A node that has none is refused by name.
"""

import functools
from collections import ChainMap
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from pathlib import Path

import numpy as np
import onnx
from tvm import ir, relax, tirx

from tvmx.frontend.assembling import emit_block, main_module, one_or_tuple
from tvmx.frontend.imported import (
    Imported,
    ModelError,
    Shapes,
    described,
    importing,
    refuse_unsupported,
)
from tvmx.frontend.onnx import schemas, stock
from tvmx.frontend.onnx.converters import CONVERTERS
from tvmx.frontend.onnx.inputs import dtype_named, parameters
from tvmx.frontend.onnx.node import Node
from tvmx.frontend.onnx.reading import Source, nodes_in, read_model, read_tensor
from tvmx.frontend.onnx.schemas import domain_of
from tvmx.frontend.onnx.values import Symbolic, Value, as_tensor, elements_of, fold
from tvmx.transform.rewriter import as_constant, is_constant

Scope = MutableMapping[str, Value]
Opsets = Mapping[str, int]


def import_model(source: Source, shapes: Shapes) -> Imported:
    model, folder = read_model(source)
    graph, opsets = model.graph, _opsets(model)
    _check_supported(model)
    params, symbol_names = parameters(graph, shapes)

    def body(builder: relax.BlockBuilder) -> ir.Expr:
        outputs = _Importer(builder, model, folder).graph(graph, dict(params), opsets)
        tensors = [as_tensor(value, builder) for value in outputs]
        for value, tensor in zip(graph.output, tensors, strict=True):
            if not isinstance(tensor.ty, relax.TensorType):
                raise ModelError(f"output {value.name!r} is not a tensor, as outputs must be")
        return one_or_tuple(tensors)

    has_branches = any(node.op_type == "If" for node in _all_nodes(model))
    mod = main_module(list(params.values()), body, dataflow=not has_branches)
    return described(mod, list(params), [value.name for value in graph.output], symbol_names)


def describe_node(node: onnx.NodeProto) -> str:
    if node.name:
        return f"{node.op_type} node {node.name!r}"
    return f"the {node.op_type} node that makes {next(filter(None, node.output), '')!r}"


class _Importer:
    def __init__(
        self, builder: relax.BlockBuilder, model: onnx.ModelProto, folder: Path | None
    ) -> None:
        self.builder, self.folder = builder, folder
        self.functions = {(f.domain, f.name, f.overload): f for f in model.functions}

    def graph(self, graph: onnx.GraphProto, scope: Scope, opsets: Opsets) -> list[Value]:
        if graph.sparse_initializer:
            raise ModelError("sparse weights are not supported")
        for tensor in graph.initializer:
            scope[tensor.name] = self._constant(tensor)
        self._nodes(graph.node, scope, opsets)
        return [_look_up(scope, value.name) for value in graph.output]

    def _constant(self, tensor: onnx.TensorProto) -> ir.Expr:
        dtype_named(tensor.data_type, f"the constant {tensor.name!r}")
        return as_constant(read_tensor(tensor, self.folder))

    def _nodes(self, nodes: Iterable[onnx.NodeProto], scope: Scope, opsets: Opsets) -> None:
        for node in nodes:
            with importing(describe_node(node)):
                inputs = [_look_up(scope, name) if name else None for name in node.input]
                outputs = self._node(node, inputs, scope, opsets)
            scope.update(zip(node.output, outputs, strict=False))

    def _node(
        self, proto: onnx.NodeProto, inputs: list[Value | None], scope: Scope, opsets: Opsets
    ) -> list[Value]:
        domain, op = domain_of(proto), proto.op_type
        if function := self.functions.get((proto.domain, op, proto.overload)):
            return self._call(function, proto, inputs, opsets)
        attrs = {a.name: schemas.attribute_value(a) for a in proto.attribute}
        if (domain, op) == ("", "Constant"):
            return [self._literal(*attrs.popitem())]
        if (domain, op) == ("", "If"):
            return self._branch(inputs[0], attrs, scope, opsets)
        if domain == "" and (folded := fold(op, inputs, attrs)) is not None:
            return [folded]
        opset = opsets.get(domain, 1)
        schema = schemas.find_schema(domain, op, opset)
        expected = schemas.expected_types(schema, proto, inputs) if schema else {}
        for name, ty in expected.items():
            if ty.tensor_type.elem_type:
                dtype_named(ty.tensor_type.elem_type, f"its output {name!r}")
        count = max((index + 1 for index, name in enumerate(proto.output) if name), default=0)
        node = Node(self.builder, op, opset, inputs, attrs, schemas.defaults_of(schema), count)
        try:
            outputs = [self._bound(value) for value in _convert(domain, node)[:count]]
            if len(outputs) < count:
                raise NotImplementedError(f"its output {proto.output[count - 1]!r} is unsupported")
            for name, value in zip(proto.output, outputs, strict=False):
                if name and name in expected:
                    # Before opset 22, ONNX's inference counts a window that runtimes drop.
                    schemas.check_type(name, value, expected[name], not attrs.get("ceil_mode"))
        except (NotImplementedError, ValueError, TypeError):
            if not schemas.has_definition(schema):
                raise
            return self._call(
                schemas.definition(schema, proto, inputs, opset), proto, inputs, opsets
            )
        return outputs

    def _bound(self, value: Value) -> Value:
        """Name a result, and give symbols to a shape that is not known."""
        if isinstance(value, Symbolic):
            return value
        value = self.builder.normalize(value)
        if not is_constant(value) and not isinstance(value, ir.Var | ir.Tuple):
            value = self.builder.emit(value)
        ty = value.ty
        if not isinstance(ty, relax.TensorType) or isinstance(ty.shape, relax.ShapeExpr):
            return value
        if ty.ndim < 0:
            raise NotImplementedError("the rank of its result depends on an input's values")
        symbols = [tirx.Var("size", "int64") for _ in range(ty.ndim)]
        return self.builder.match_cast(value, relax.TensorType(symbols, ty.dtype))

    def _literal(self, kind: str, value: object) -> ir.Expr:
        if isinstance(value, onnx.TensorProto):
            return self._constant(value)
        if not kind.startswith(("value_int", "value_float")):
            raise NotImplementedError(f"its attribute {kind} is not supported")
        return as_constant(np.asarray(value, "int64" if "int" in kind else "float32"))

    def _branch(
        self, condition: Value, graphs: Mapping[str, onnx.GraphProto], scope: Scope, opsets: Opsets
    ) -> list[Value]:
        arms = graphs["then_branch"], graphs["else_branch"]
        if (known := elements_of(condition)) is not None:
            return self.graph(arms[0 if known.item() else 1], ChainMap({}, scope), opsets)
        test = self.builder.emit(relax.op.reshape(condition, []))

        def results(arm: onnx.GraphProto, builder: relax.BlockBuilder) -> ir.Expr:
            values = self.graph(arm, ChainMap({}, scope), opsets)
            return relax.Tuple([as_tensor(value, builder) for value in values])

        bodies = [emit_block(self.builder, functools.partial(results, arm)) for arm in arms]
        chosen = self.builder.emit(relax.If(test, *bodies))
        return [self._bound(relax.TupleGetItem(chosen, i)) for i in range(len(arms[0].output))]

    def _call(
        self,
        function: onnx.FunctionProto,
        caller: onnx.NodeProto,
        inputs: Sequence[Value | None],
        opsets: Opsets,
    ) -> list[Value]:
        attributes = {a.name: a for a in (*function.attribute_proto, *caller.attribute)}
        scope = {n: v for n, v in zip(function.input, inputs, strict=False) if v is not None}
        body = _specialised(function, attributes, left_out=set(function.input) - set(scope))
        self._nodes(body.node, scope, {**opsets, **_opsets(function)})
        pairs = zip(function.output, caller.output, strict=False)
        return [_look_up(scope, inner) if outer else None for inner, outer in pairs]


def _convert(domain: str, node: Node) -> list[Value]:
    if domain == "" and node.op in CONVERTERS:
        return CONVERTERS[node.op](node)
    if not stock.has_converter(domain, node.op):
        raise NotImplementedError("the op is not supported")
    return stock.convert(node)


def _specialised(
    function: onnx.FunctionProto, attributes: Mapping[str, onnx.AttributeProto], left_out: set[str]
) -> onnx.FunctionProto:
    """Return a copy with one call's attributes filled in, and its missing inputs blanked."""
    copy = onnx.FunctionProto()
    copy.CopyFrom(function)
    for node in nodes_in(copy):
        node.input[:] = ["" if name in left_out else name for name in node.input]
        for attribute in [a for a in node.attribute if a.ref_attr_name]:
            name, given = attribute.name, attributes.get(attribute.ref_attr_name)
            if given is None:
                node.attribute.remove(attribute)
            else:
                attribute.CopyFrom(given)
                attribute.name = name
    return copy


def _look_up(scope: Scope, name: str) -> Value:
    if name not in scope:
        raise ModelError(f"the graph uses {name!r} before any node makes it")
    return scope[name]


def _opsets(owner: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {domain_of(opset): opset.version for opset in owner.opset_import}


def _all_nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    return [node for owner in (model.graph, *model.functions) for node in nodes_in(owner)]


def _check_supported(model: onnx.ModelProto) -> None:
    opsets = _opsets(model)
    if opsets.get("", 1) > onnx.defs.onnx_opset_version():
        raise ModelError(f"the model's opset, {opsets['']}, needs a newer onnx package")
    functions = {(function.domain, function.name) for function in model.functions}
    ops = ((domain_of(node), node.op_type) for node in _all_nodes(model))
    refuse_unsupported(
        f"{domain}.{op}" if domain else op
        for domain, op in ops
        if (domain, op) not in functions
        and not (domain == "" and (op in CONVERTERS or op == "If"))
        and not stock.has_converter(domain, op)
        and not schemas.has_definition(schemas.find_schema(domain, op, opsets.get(domain, 1)))
    )
