"""Times one call of a tiny model, a three-layer MLP at batch 1, in tvmx and ONNX Runtime."""

import timeit

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import tvmx

WIDTHS = (32, 64, 64, 10)
CALLS = 5000


def mlp() -> onnx.ModelProto:
    random, nodes, weights = np.random.default_rng(0), [], []
    for layer, shape in enumerate(zip(WIDTHS[1:], WIDTHS, strict=False)):
        for name, size in ((f"w{layer}", shape), (f"b{layer}", shape[0])):
            weights.append(numpy_helper.from_array(random.standard_normal(size, "float32"), name))
        operands = [f"x{layer}", f"w{layer}", f"b{layer}"]
        nodes.append(helper.make_node("Gemm", operands, [f"y{layer}"], transB=1))
        nodes.append(helper.make_node("Relu", [f"y{layer}"], [f"x{layer + 1}"]))
    first, last = (
        helper.make_tensor_value_info(f"x{layer}", onnx.TensorProto.FLOAT, [1, WIDTHS[layer]])
        for layer in (0, len(WIDTHS) - 1)
    )
    graph = helper.make_graph(nodes, "mlp", [first], [last], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def main() -> None:
    x = np.ones((1, WIDTHS[0]), "float32")
    model = tvmx.compile(mlp(), cache=False)
    session = onnxruntime.InferenceSession(mlp().SerializeToString())
    np.testing.assert_allclose(model(x)[0], session.run(None, {"x0": x})[0], rtol=1e-4)
    calls = {
        "tvmx, by position": lambda: model(x),
        "tvmx, by name": lambda: model(x0=x),
        "ONNX Runtime": lambda: session.run(None, {"x0": x}),
    }
    for name, call in calls.items():
        seconds = min(timeit.repeat(call, number=CALLS, repeat=20)) / CALLS
        print(f"{name:<18}{seconds * 1e6:6.2f} us")


if __name__ == "__main__":
    main()
