"""Small ONNX models, written in ONNX's text syntax."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

import tvmx
from executing import floats


def model_of(text, opset=21, **weights):
    """Parse `(inputs) => (outputs) { nodes }`."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]>'
    model = onnx.parser.parse_model(f"{header} graph {text}")
    for name, value in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    return model


def dense(scale=1.0):
    """A layer from x: float32[batch, 4] to y: float32[batch, 3]."""
    text = "(float[batch, 4] x) => (float[batch, 3] y) { h = MatMul(x, w) y = Relu(h) }"
    return model_of(text, w=floats(4, 3) * np.float32(scale))


def dense_result(x, scale=1.0):
    return np.maximum(x @ floats(4, 3) * scale, 0)


def assert_close(got, want):
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, strict=True)


def assert_matches_onnxruntime(model, *input_sets):
    compiled = tvmx.compile(model, cache=False)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    for inputs in input_sets:
        for got, want in zip(compiled(**inputs), session.run(None, inputs), strict=True):
            assert_close(got, want)
    return compiled
