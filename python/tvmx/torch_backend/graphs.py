"""Replaces each run of supported ops in a traced graph with a call of a compiled segment."""

import itertools
import logging
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, get_args

import torch
from torch._decomp import core_aten_decompositions
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch.fx import GraphModule, Node

from tvmx.frontend.imported import ModelError
from tvmx.frontend.torch.movement import only_restrides
from tvmx.frontend.torch.step import CONVERTERS
from tvmx.frontend.torch.translate import Translator, is_size, without_converter
from tvmx.kernel.precision import Precision
from tvmx.torch_backend.segment import Segment

_log = logging.getLogger(__name__)


def backend(
    graph: GraphModule,
    examples: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """Take `torch.compile`'s `options`, of which there is one: "precision", as for `build`."""
    if mode is not None:
        raise ValueError(f"mode={mode!r} is for Inductor; the backend tvmx takes no mode")
    precision = _precision_in(options or {})
    tensors = [example for example in examples if isinstance(example, torch.Tensor)]
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        _log.warning("this call needs gradients, so it runs in PyTorch; use torch.no_grad()")
        return graph.forward

    def compiler(traced: GraphModule, _examples: Sequence[Any]) -> Callable[..., Any]:
        return make_boxed_func(_with_segments(traced, precision).forward)

    def in_pytorch(traced: GraphModule, _examples: Sequence[Any]) -> Callable[..., Any]:
        _log.warning("this graph turns gradients on, so it runs in PyTorch")
        return make_boxed_func(traced.forward)

    # This yields ATen ops with no mutation or aliasing, and applies those around our function.
    trace = aot_autograd(
        inference_compiler=compiler,
        fw_compiler=in_pytorch,
        decompositions=without_converter(core_aten_decompositions()),
    )
    return trace(graph, examples)


def _precision_in(options: Mapping[str, Any]) -> Precision:
    precision = options.get("precision", "float32")
    if options.keys() - {"precision"} or precision not in get_args(Precision):
        raise ValueError(f"the only option is 'precision', one of {get_args(Precision)}: {options}")
    return precision


def _with_segments(traced: GraphModule, precision: Precision) -> GraphModule:
    graph = traced.graph
    graph.eliminate_dead_code()
    nodes = [node for node in graph.nodes if node.op == "call_function"]
    if any("as_strided" in str(node.target) and not only_restrides(node) for node in nodes):
        _log.warning("as_strided depends on where tensors lie, so this graph runs in PyTorch")
        return traced
    placeholders = graph.find_nodes(op="placeholder")
    # Each symbol is one of the graph's inputs.
    symbols = {n.meta["val"].node.expr: n for n in placeholders if _is_symbolic(n)}
    weights = {placeholders[index] for index in _weight_positions()}
    weights.update(graph.find_nodes(op="get_attr"))

    obstacles: dict[Node, str | None] = {}
    for node in nodes:
        if node.target is operator.getitem:
            obstacles[node] = obstacles.get(node.args[0], "")
        elif not is_size(node):
            obstacles[node] = _obstacle(node, set(symbols))
    if reasons := sorted(set(filter(None, obstacles.values()))):
        _log.warning("these ops run in PyTorch: %s", "; ".join(reasons))

    # A size that is read off a tensor would make that tensor a result, for nothing.
    for node in filter(_is_symbolic, nodes):
        if (source := symbols.get(node.meta["val"].node.expr)) is not None:
            node.replace_all_uses_with(source)
            graph.erase_node(node)
    runs = itertools.groupby(obstacles, key=lambda node: obstacles[node] is None)
    segments = [
        Segment(list(run), weights, precision) for is_supported, run in runs if is_supported
    ]
    result = _rebuilt(traced, segments, symbols)
    result.graph.eliminate_dead_code()
    result.recompile()
    return result


def _rebuilt(traced: GraphModule, segments: list[Segment], symbols: dict[Any, Node]) -> GraphModule:
    """Copy the graph, with a call in place of each segment's nodes."""
    graph = torch.fx.Graph()
    copies: dict[Node, Node] = {}
    segment_of = {node: segment for segment in segments for node in segment.nodes}
    waiting: list[Node] = []  # sizes that are read off a segment's results
    for node in traced.graph.nodes:
        if (segment := segment_of.get(node)) is None:
            waiting.append(node)
        elif node is segment.nodes[-1]:
            operands = [*(symbols[symbol] for symbol in segment.symbols), *segment.inputs]
            call = graph.call_function(segment.run, tuple(copies[n] for n in operands))
            for index, output in enumerate(segment.outputs):
                copies[output] = graph.call_function(operator.getitem, (call, index))
        for other in list(waiting):
            if all(source in copies for source in other.all_input_nodes):
                copies[other] = graph.node_copy(other, copies.__getitem__)
                waiting.remove(other)
    return GraphModule(traced, graph)


def _obstacle(node: Node, symbols: set[Any]) -> str | None:
    """Say why a node must run in PyTorch, if it must, by translating it alone."""
    if node.target not in CONVERTERS:
        return str(node.target)
    translator = Translator()
    try:
        params = [translator.parameter(n) for n in node.all_input_nodes if not is_size(n)]
        translator.module(params, [node], [])
    except (ModelError, NotImplementedError) as error:
        return f"{node.target} ({error.__cause__ or error})"
    return None if translator.symbols.keys() <= symbols else f"{node.target} (its size is unknown)"


def _is_symbolic(node: Node) -> bool:
    return isinstance(node.meta.get("val"), torch.SymInt)


def _weight_positions() -> list[int]:
    """The inputs that are a module's parameters and buffers."""
    context = torch._guards.TracingContext.try_get()
    return list(context.fw_metadata.static_input_indices) if context and context.fw_metadata else []
