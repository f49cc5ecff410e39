"""Single ONNX operators by family, small and large, in several dtypes."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

_RANDOM = np.random.default_rng(0)
_NUMBERS = ("float32", "float64", "int32", "int64")


@dataclass(frozen=True)
class Weights:
    """A constant that is too large to spell out."""

    array: np.ndarray

    def __str__(self) -> str:
        return f"weights{list(self.array.shape)}"


@dataclass(frozen=True)
class Case:
    family: str
    op: str
    # An array is an input, a list is a constant, and None is left out.
    operands: tuple[np.ndarray | list[Any] | Weights | None, ...]
    attributes: dict[str, Any] = field(default_factory=dict)

    @property
    def inputs(self) -> dict[str, np.ndarray]:
        return {f"x{n}": x for n, x in enumerate(self.operands) if isinstance(x, np.ndarray)}

    def model(self) -> onnx.ModelProto:
        names = ["" if x is None else f"x{n}" for n, x in enumerate(self.operands)]
        outputs = ["y", "places"] if self.op == "TopK" else ["y"]
        graph = helper.make_graph(
            [helper.make_node(self.op, names, outputs, **self.attributes)],
            self.op,
            [
                helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
                for n, x in self.inputs.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in outputs],
            [
                numpy_helper.from_array(x.array if isinstance(x, Weights) else np.array(x), name)
                for name, x in zip(names, self.operands, strict=True)
                if isinstance(x, list | Weights)
            ],
        )
        model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 20)])
        return onnx.shape_inference.infer_shapes(model)

    def __str__(self) -> str:
        operands = (
            f"{x.dtype}{list(x.shape)}" if isinstance(x, np.ndarray) else str(x)
            for x in self.operands
            if x is not None
        )
        return " ".join([self.op, *operands, *(f"{k}={v}" for k, v in self.attributes.items())])


def _data(*shape: int, dtype: str = "float32") -> np.ndarray:
    return (_RANDOM.standard_normal(shape) * (1000 if "int" in dtype else 1)).astype(dtype)


def _indices(limit: int, *shape: int) -> np.ndarray:
    return _RANDOM.integers(limit, size=shape)


def cases() -> Iterator[Case]:
    for family in (
        *(pooling, resize, reduction, transpose, gather, scatter),
        *(sort, scan, elementwise, copy, normalization, matmul, convolution),
    ):
        for op, operands, attributes in family():
            yield Case(family.__name__, op, tuple(operands), attributes)


Rows = Iterator[tuple[str, list[Any], dict[str, Any]]]


def pooling() -> Rows:
    overlapping = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
    for image in (_data(1, 64, 112, 112), _data(2, 24, 19, 23)):
        yield "MaxPool", [image], overlapping
        yield "AveragePool", [image], {"kernel_shape": [2, 2], "strides": [2, 2]}
        yield "AveragePool", [image], {"kernel_shape": [3, 3], "pads": [1] * 4}
        yield "GlobalAveragePool", [image], {}
    yield "MaxPool", [_data(1, 64, 112, 112, dtype="float64")], overlapping
    yield "MaxPool", [_data(1, 256, 20, 20)], {"kernel_shape": [5, 5], "pads": [2] * 4}
    yield "MaxPool", [_data(4, 32, 4000)], {"kernel_shape": [4], "strides": [4]}


def resize() -> Rows:
    for shape, size in (((1, 64, 56, 56), [112, 112]), ((1, 3, 480, 640), [224, 224])):
        for mode in ("nearest", "linear", "cubic"):
            yield "Resize", [_data(*shape), None, None, [*shape[:2], *size]], {"mode": mode}
    yield "Resize", [_data(1, 8, 13, 17), None, None, [1, 8, 30, 41]], {"mode": "linear"}
    yield "Resize", [_data(1, 3, 200, 200, dtype="int32"), None, None, [1, 3, 300, 300]], {}


def reduction() -> Rows:
    for dtype in _NUMBERS:
        for axes in ([0], [1], [2], [0, 1, 2]):
            yield "ReduceSum", [_data(60, 130, 250, dtype=dtype), axes], {}
        yield "ReduceMax", [_data(60, 130, 250, dtype=dtype), [2]], {}
    for axis in (0, 1):
        yield "ArgMax", [_data(700, 1000)], {"axis": axis}
        yield "ReduceMean", [_data(20, 30), [axis]], {}
        yield "ReduceMin", [_data(200_000, 3), [axis]], {}
    yield "ReduceMean", [_data(32, 49, 2048), [1]], {}
    yield "ArgMax", [_data(1, 50257)], {"axis": 1}


def transpose() -> Rows:
    for dtype in ("float32", "float64", "int8"):
        yield "Transpose", [_data(1000, 1100, dtype=dtype)], {}
        yield "Transpose", [_data(1, 480, 640, 3, dtype=dtype)], {"perm": [0, 3, 1, 2]}
    yield "Transpose", [_data(1, 3, 480, 640)], {"perm": [0, 2, 3, 1]}
    yield "Transpose", [_data(4, 200, 12, 64)], {"perm": [0, 2, 1, 3]}
    yield "Transpose", [_data(10, 12, 14)], {"perm": [2, 1, 0]}
    yield "DepthToSpace", [_data(1, 64, 90, 90)], {"blocksize": 2}


def gather() -> Rows:
    for dtype in ("float32", "int64"):
        yield "Gather", [_data(8000, 384, dtype=dtype), _indices(8000, 4, 200)], {}
        yield "Gather", [_data(500, 1000, dtype=dtype), _indices(1000, 400)], {"axis": 1}
        table, places = _data(500, 1000, dtype=dtype), _indices(1000, 500, 600)
        yield "GatherElements", [table, places], {"axis": 1}
    yield "GatherND", [_data(100, 100, 32), _indices(100, 9000, 2)], {}
    yield "Gather", [_data(50, 16), _indices(50, 7)], {}


def scatter() -> Rows:
    for dtype in ("float32", "int64"):
        table, updates = _data(500, 1000, dtype=dtype), _data(500, 300, dtype=dtype)
        places = _indices(1000, 500, 300)
        yield "ScatterElements", [table, places, updates], {"axis": 1, "reduction": "add"}
        rows = _RANDOM.permutation(500)[:60, None]
        yield "ScatterND", [table, rows, _data(60, 1000, dtype=dtype)], {}
    yield "ScatterND", [_data(20, 16), np.array([[3], [9]]), _data(2, 16)], {}


def sort() -> Rows:
    for dtype in ("float32", "float64", "int64"):
        yield "TopK", [_data(64, 1000, dtype=dtype), [5]], {}
        yield "TopK", [_data(64, 1000, dtype=dtype), [1000]], {}
    yield "TopK", [_data(1, 50257), [50]], {}
    yield "TopK", [_data(1, 100_000), [100_000]], {"largest": 0}
    yield "TopK", [_data(300, 200), [10]], {"axis": 0}
    yield "TopK", [np.sort(_data(16, 5000)), [10]], {}  # each element displaces another
    yield "TopK", [_data(4, 20), [2]], {}


def scan() -> Rows:
    for dtype in _NUMBERS:
        for axis in (0, 1):
            yield "CumSum", [_data(700, 1000, dtype=dtype), [axis]], {}
    yield "CumSum", [_data(2, 128, dtype="int64"), [1]], {}


def elementwise() -> Rows:
    for dtype in _NUMBERS:
        x = _data(700, 1000, dtype=dtype)
        yield "Add", [x, _data(1000, dtype=dtype)], {}
        yield "Div", [x, np.abs(_data(700, 1000, dtype=dtype)) + 1], {}
    for dtype in ("float32", "float64"):
        for op in ("Exp", "Log", "Tanh", "Sin", "Sqrt"):
            yield op, [np.abs(_data(700, 1000, dtype=dtype))], {}
    yield "Atan", [_data(700, 1000)], {}
    yield "Sigmoid", [_data(700, 1000)], {}
    yield "Pow", [np.abs(_data(700, 1000)), _data(700, 1000)], {}
    yield "Where", [_data(700, 1000) > 0, _data(700, 1000), _data(1000)], {}
    yield "Cast", [_data(700, 1000)], {"to": onnx.TensorProto.FLOAT16}


def copy() -> Rows:
    image = _data(1, 32, 120, 130)
    yield "Concat", [image, image], {"axis": 1}
    yield "Concat", [image, image], {"axis": 3}
    yield "Slice", [image, [1, 1], [119, 129], [2, 3], [2, 2]], {}
    yield "Pad", [image, [0, 0, 2, 2] * 2], {}
    yield "Pad", [image, [0, 0, 2, 2] * 2], {"mode": "reflect"}
    yield "Pad", [image, [0, 0, 2, 2] * 2], {"mode": "edge"}
    yield "Pad", [_data(1, 480, 640, 3, dtype="int8"), [0, 2, 2, 0] * 2], {}
    yield "Concat", [_data(500, 1000, dtype="int8")] * 3, {"axis": 1}
    yield "Tile", [_data(100, 70), [8, 9]], {}


def normalization() -> Rows:
    for dtype in ("float32", "float64"):
        x = _data(700, 1000, dtype=dtype)
        yield "Softmax", [x], {"axis": 1}
        yield "Softmax", [x], {"axis": 0}
        yield "LayerNormalization", [x, x[0], x[1]], {}
    yield "Softmax", [_data(1, 50257)], {}
    yield "LogSoftmax", [_data(700, 1000)], {}
    yield "InstanceNormalization", [_data(1, 32, 120, 130), _data(32), _data(32)], {}


def matmul() -> Rows:
    for dtype in _NUMBERS:
        yield "MatMul", [_data(300, 400, dtype=dtype) // 8, _data(400, 500, dtype=dtype) // 8], {}
    yield "MatMul", [_data(1, 2000), _data(2000, 1500)], {}
    yield "MatMul", [_data(1500, 2000), _data(2000, 1)], {}
    yield "MatMul", [_data(1000, 1000), _data(1000, 4)], {}
    yield "MatMul", [_data(500, 9, 11), _data(500, 11, 7)], {}


def convolution() -> Rows:
    """Layers that the benchmark's models lack. Each pays for its own changes of layout."""
    for image, filters, attributes in (
        ((1, 128, 56, 56), (128, 4, 3, 3), {"group": 32}),
        ((1, 64, 56, 56), (128, 1, 3, 3), {"group": 64}),
        ((1, 64, 160, 160), (3, 64, 3, 3), {}),
        ((1, 32, 128, 128), (1, 32, 3, 3), {}),
        ((1, 96, 40, 40), (96, 96, 3, 3), {"dilations": [2, 2]}),
        ((1, 1, 300, 400), (1, 1, 5, 5), {}),
        ((1, 64, 4, 32, 32), (144, 64, 1, 3, 3), {}),
        ((1, 16, 24, 24, 24), (32, 16, 3, 3, 3), {}),
        ((1, 1, 16000), (64, 1, 10), {"strides": [5]}),
        ((1, 192, 300), (192, 1, 31), {"group": 192}),
    ):
        yield "Conv", [_data(*image), Weights(_data(*filters))], attributes
    for image, filters, attributes in (
        ((1, 128, 40, 40), (128, 64, 3, 3), {"strides": [2, 2]}),
        ((1, 21, 32, 32), (21, 1, 16, 16), {"strides": [8, 8], "group": 21}),
        ((1, 128, 500), (128, 64, 16), {"strides": [8]}),
    ):
        yield "ConvTranspose", [_data(*image), Weights(_data(*filters))], attributes
