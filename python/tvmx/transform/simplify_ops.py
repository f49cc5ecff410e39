"""Rules that restate operators as simpler ones, which the other rules and fusion understand."""

import tvm_ffi
from tvm import ir, relax, tirx

from tvmx.kernel.index import is_static, product
from tvmx.kernel.report import SCHEDULED
from tvmx.kernel.stages import NotStagedError, read_stages
from tvmx.transform.rewriter import Graph, array_of, is_constant, op_name, shape_of, tensor_dtype

_RESHAPES = ("relax.expand_dims", "relax.squeeze", "relax.flatten", "relax.nn.batch_flatten")
_EXTREMES = {tirx.Max: relax.op.maximum, tirx.Min: relax.op.minimum}


def name_reshapes(graph: Graph, call: ir.Expr) -> ir.Expr | None:
    return graph.reshape(call.args[0], shape_of(call)) if op_name(call) in _RESHAPES else None


def expand_small_powers(graph: Graph, call: ir.Expr) -> ir.Expr | None:
    """Squares and cubes of floats become products: `pow` is a scalar library call."""
    if op_name(call) != "relax.power" or tensor_dtype(call) not in ("float32", "float64"):
        return None
    x, exponent = call.args
    if not (is_constant(exponent) and exponent.ty.ndim <= x.ty.ndim):
        return None
    if not is_static(product(shape_of(exponent)), 1) or array_of(exponent).item() not in (2, 3):
        return None
    square = graph.emit(relax.op.multiply(x, x))
    return square if array_of(exponent).item() == 2 else graph.emit(relax.op.multiply(square, x))


def split_into_slices(graph: Graph, item: ir.Expr) -> ir.Expr | None:
    """A piece of a split becomes a slice, which its consumer can read in place."""
    if not isinstance(item, ir.TupleGetItem):
        return None
    if (split := graph.producer(item.tuple_value, "relax.split")) is None:
        return None
    axis = split.attrs.axis % item.ty.ndim
    sizes = [piece.shape.values[axis] for piece in split.ty.fields]
    if not all(isinstance(size, tirx.IntImm) for size in sizes):
        return None
    if not is_static(shape_of(split.args[0])[axis], sum(map(int, sizes))):
        return None
    begin = sum(map(int, sizes[: item.index]))
    end = begin + int(sizes[item.index])
    return graph.emit(relax.op.strided_slice(split.args[0], [axis], [begin], [end]))


def expand_batch_norm(graph: Graph, item: ir.Expr) -> ir.Expr | None:
    """Batch norm for inference becomes a shift, a scale and a shift, which fuse as an epilogue."""
    if not (isinstance(item, ir.TupleGetItem) and item.index == 0):
        return None
    norm = graph.producer(item.tuple_value, "relax.nn.batch_norm")
    if norm is None or norm.attrs.training or tensor_dtype(item) not in ("float32", "float64"):
        return None
    x, attrs, op = norm.args[0], norm.attrs, relax.op
    shape = [n if d == attrs.axis % x.ty.ndim else 1 for d, n in enumerate(shape_of(x))]
    gamma, beta, mean, variance = (graph.reshape(arg, shape) for arg in norm.args[1:])
    widened = graph.emit(op.add(variance, relax.const(attrs.epsilon, tensor_dtype(x))))
    gain = gamma if attrs.scale else relax.const(1, tensor_dtype(x))
    scale = graph.emit(op.divide(gain, graph.emit(op.sqrt(widened))))
    scaled = graph.emit(op.multiply(graph.emit(op.subtract(x, mean)), scale))
    return graph.emit(op.add(scaled, beta)) if attrs.center else scaled


def global_pool_as_mean(graph: Graph, call: ir.Expr) -> ir.Expr | None:
    if not (op_name(call) or "").startswith("relax.nn.adaptive_avg_pool"):
        return None
    layout, size = str(call.attrs.layout), call.attrs.output_size
    if size is None or set(map(int, size)) != {1} or layout != call.attrs.out_layout:
        return None
    if not layout.isalpha() or "float" not in tensor_dtype(call):
        return None
    axes = [axis for axis, letter in enumerate(layout) if letter in "DHW"]
    return graph.emit(relax.op.mean(call.args[0], axes, keepdims=True))


def raise_scalar_bounds(graph: Graph, call: ir.Expr) -> ir.Expr | None:
    """A kernel that bounds a tensor by a scalar, as importers write Clip, becomes an operator."""
    if op_name(call) != "relax.call_tir" or not isinstance(call.args[1], ir.Tuple):
        return None
    operands = call.args[1].fields
    tensors = all(isinstance(x.ty, relax.TensorType) for x in (call, *operands))
    if not (tensors and len(operands) == 2 and operands[1].ty.ndim == 0):
        return None
    func = graph.mod[call.args[0]]
    if SCHEDULED in func.attrs or not tvm_ffi.structural_equal(call.ty, operands[0].ty):
        return None
    try:
        stage, *others = read_stages(func).stages
    except NotStagedError:
        return None
    x, bound, result = func.params
    if others or stage.combiner or type(stage.value) not in _EXTREMES:
        return None
    if not (stage.tensor.buffer.same_as(result) and all(a is not None for a in stage.axes)):
        return None
    expected = type(stage.value)(tirx.BufferLoad(x, list(stage.axes)), tirx.BufferLoad(bound, []))
    if not tvm_ffi.structural_equal(stage.value, expected):
        return None
    return graph.emit(_EXTREMES[type(stage.value)](*operands))
