"""A small image classifier with random weights, for trying tvmx without a model file."""

import numpy as np
from tvm import IRModule, ir, relax
from tvm.relax import op

STAGES = (32, 64, 128)  # channels
CLASSES = 100


def example_network() -> IRModule:
    """A residual network on one 96 by 96 image."""
    random = np.random.default_rng(0)

    def weights(*shape: int) -> ir.Expr:
        scale = np.sqrt(2 / np.prod(shape[1:]))
        return relax.const((scale * random.standard_normal(shape)).astype("float32"))

    def conv(x: ir.Expr, inputs: int, outputs: int, stride: int = 1) -> ir.Expr:
        y = op.nn.conv2d(x, weights(outputs, inputs, 3, 3), strides=stride, padding=1)
        return y + weights(1, outputs, 1, 1)

    builder = relax.BlockBuilder()
    image = x = relax.Var("image", relax.TensorType((1, 3, 96, 96), "float32"))
    with builder.function("main", [image]):
        with builder.dataflow():
            for inputs, channels in zip((3, *STAGES), STAGES, strict=False):
                x = builder.emit(op.nn.relu(conv(x, inputs, channels, stride=2)))
                inner = op.nn.relu(conv(x, channels, channels))
                x = builder.emit(op.nn.relu(x + conv(inner, channels, channels)))
            logits = op.linear(op.mean(x, axis=[2, 3]), weights(CLASSES, STAGES[-1]))
            result = builder.emit_output(logits)
        builder.emit_func_output(result)
    return builder.get()
