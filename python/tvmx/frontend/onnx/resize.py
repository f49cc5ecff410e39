"""Converts Resize and Upsample. TVM's converter ignores what they ask of the first two axes."""

from dataclasses import replace
from typing import Any

from tvm import relax

from tvmx.frontend.onnx import stock
from tvmx.frontend.onnx.node import Node
from tvmx.frontend.onnx.values import Value, extents_of
from tvmx.kernel.index import as_expr, same
from tvmx.transform.rewriter import is_constant

_CROPPING = b"tf_crop_and_resize"
_WHOLE = (0.0, 1.0)


def resize(node: Node) -> list[Value]:
    node = _in_later_form(node)
    if node.attr("antialias") or node.attr("keep_aspect_ratio_policy") not in (None, b"stretch"):
        raise NotImplementedError("antialiasing and keeping the aspect ratio are not supported")
    old = extents_of(node.input(0))
    axes = [axis % len(old) for axis in node.attr("axes") or range(len(old))]
    sizes = dict(zip(axes, _sizes(node, [old[axis] for axis in axes]), strict=True))
    changed = {axis for axis in axes if not same(sizes[axis], old[axis])}
    crops: dict[int, Any] = {}
    if node.attr("coordinate_transformation_mode") == _CROPPING:
        if not is_constant(region := node.input(1)):
            if changed & {0, 1}:
                raise NotImplementedError("its region must be a constant")
            return stock.convert(node)
        crops = dict(
            zip(axes, zip(*region.value.numpy().reshape(2, -1).tolist(), strict=True), strict=True)
        )
        changed |= {axis for axis in axes if crops[axis] != _WHOLE}
    if len(changed) > 3 or len(old) > 5:
        raise NotImplementedError("at most three axes of at most five can be resized")

    # Relax resizes two axes of four, or three of five. Unit axes in front count as negative ones.
    count = max(2, len(changed), len(old) - 2)
    every = range(len(old) - count - 2, len(old))
    idle = [*(axis for axis in every if axis < 0), *reversed(range(len(old)))]
    spatial = sorted([*changed, *(axis for axis in idle if axis not in changed)][:count])
    letters = iter("NC"), iter("DHW"[-count:])
    extents = dict.fromkeys(every, 1) | dict(enumerate(old))
    new = extents | {axis: sizes[axis] for axis in changed}
    regions = [crops.get(axis, _WHOLE) for axis in (spatial if count == 2 else spatial[::-1])]
    mode = node.attr("mode").decode()
    result = getattr(relax.op.image, f"resize{count}d")(
        relax.op.reshape(node.tensor(0), _shape([extents[axis] for axis in every])),
        _shape([new[axis] for axis in spatial]),
        [region[side] for side in (0, 1) for region in regions],
        "".join(next(letters[axis in spatial]) for axis in every),
        "nearest_neighbor" if mode == "nearest" else mode,
        node.attr("coordinate_transformation_mode").decode(),
        node.attr("nearest_mode").decode(),
        node.attr("cubic_coeff_a"),
        node.attr("exclude_outside"),
        node.attr("extrapolation_value"),
    )
    return [relax.op.reshape(result, _shape([new[axis] for axis in range(len(old))]))]


def _in_later_form(node: Node) -> Node:
    if node.op == "Resize" and node.opset >= 11:
        return node
    scales = node.input(1)
    scales = relax.const(list(node.attr("scales")), "float32") if scales is None else scales
    if not is_constant(scales) or scales.value.numpy().min() < 1:
        raise NotImplementedError("its scales must be constants of at least 1")
    attrs = {
        "mode": node.attr("mode"),
        "coordinate_transformation_mode": b"asymmetric",
        "nearest_mode": b"floor",
        "cubic_coeff_a": -0.75,
        "exclude_outside": 0,
        "extrapolation_value": 0.0,
    }
    return replace(node, inputs=[node.input(0), None, scales], attrs=attrs)


def _sizes(node: Node, extents: list[Any]) -> list[Any]:
    if sizes := node.integers(3):
        return sizes
    if not is_constant(scales := node.input(2)) or not scales.value.numel():
        raise NotImplementedError("its sizes or scales must not depend on an input's values")
    pairs = list(zip(scales.value.numpy().tolist(), extents, strict=True))
    exact = [scale * n if isinstance(n, int) else scale for scale, n in pairs]
    # Relax samples by the ratio of the sizes, and ONNX by the scale.
    if any(abs(size - int(size)) > 1e-4 for size in exact):
        raise NotImplementedError("a scale that gives no whole size is not supported")
    return [
        int(size) if isinstance(n, int) else int(size) * n
        for size, n in zip(exact, extents, strict=True)
    ]


def _shape(extents: list[Any]) -> relax.ShapeExpr:
    return relax.ShapeExpr(list(map(as_expr, extents)))
