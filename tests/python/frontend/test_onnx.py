import re

import numpy as np
import onnx
import pytest

import tvmx
from executing import floats
from onnx_graphs import assert_close, assert_matches_onnxruntime, dense, dense_result, model_of
from tvmx.frontend.onnx import converters

X = floats(2, 4)
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (LFS, "is a Git LFS pointer"),
        (b"<html>Not found</html>", "is not an ONNX model"),
        (dense().SerializeToString()[:60], "truncated"),
        (b"\x7fELF", "is compiled already"),
    ],
)
def test_a_file_that_is_no_model_gets_one_line(tmp_path, content, message):
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(tvmx.ModelError, match=rf"^[^\n]*model\.onnx[^\n]*{message}[^\n]*$"):
        tvmx.compile(tmp_path / "model.onnx")


def test_external_data_is_read_from_beside_the_model(tmp_path):
    path, data = tmp_path / "model.onnx", tmp_path / "data"
    onnx.save(dense(), path, save_as_external_data=True, location="data", size_threshold=0)
    data.symlink_to(data.rename(tmp_path / "blob"))
    assert_close(tvmx.compile(path)(X)[0], dense_result(X))
    with pytest.raises(tvmx.ModelError, match="pass the model's path"):
        tvmx.compile(onnx.load(path, load_external_data=False))
    data.write_bytes(b"short")
    with pytest.raises(tvmx.ModelError, match="data is truncated"):
        tvmx.compile(path)
    data.unlink()
    with pytest.raises(tvmx.ModelError, match="data is missing"):
        tvmx.compile(path)


def test_external_data_must_be_in_the_models_folder(tmp_path):
    model = dense()
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "../data")
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(tvmx.ModelError, match="outside the model's folder"):
        tvmx.compile(tmp_path / "model.onnx")


def test_unsupported_ops_are_listed_together():
    text = "(float[2, 2] x) => (float y) { a = Det(x) b = Det(x) c = local.Relu(a) y = Neg(c) }"
    with pytest.raises(tvmx.ModelError, match=re.escape("Det (2 nodes), local.Relu (1 node)")):
        tvmx.compile(model_of(text))


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y, i = MaxPool<kernel_shape=[2], storage_order=1>(x)", "storage_order=1 is not"),
        ("y, m, v = BatchNormalization<training_mode=1>(x, c, c, c, c)", "training"),
        ("t = Constant<value=bool {1}>() y = Dropout(x, , t)", "training mode"),
        ("s = Constant<value_floats=[1.0, 1.0, 0.6]>() y = Resize(x, , s)", "no whole size"),
        ("y = Cast<to=22>(x)", "unsupported type INT4"),
        ("y = Add(x, nothing)", "uses 'nothing' before"),
        ("y = Relu<slope=2>(x)", "slope"),
    ],
)
def test_a_node_that_would_be_wrong_is_refused_by_name(nodes, message, capfd):
    model = model_of(f"(float[1, 2, 4] x) => (float[] y) {{ {nodes} }}", c=floats(2))
    model.graph.node[-1].name = "culprit"
    with pytest.raises(tvmx.ModelError, match=f"node 'culprit': .*{message}"):
        tvmx.compile(model)
    assert capfd.readouterr() == ("", "")


def test_an_input_that_a_converter_ignores_is_refused(monkeypatch):
    monkeypatch.delitem(converters.CONVERTERS, "Dropout")
    text = "(float[2] x, bool training) => (float[2] y) { y = Dropout(x, , training) }"
    with pytest.raises(tvmx.ModelError, match="input number 3 is not supported"):
        tvmx.compile(model_of(text))


@pytest.mark.parametrize(
    "nodes",
    [
        "y = LayerNormalization<axis=0>(x, row)",
        "n, y = LayerNormalization(x, row, row)",
        "n, y = Dropout(x)",
        "y = Pow(x, two)",
        "y = LpNormalization<p=1, axis=0>(x)",
        "z = Sub(x, x) i = Div(x, z) y = IsInf<detect_negative=0>(i)",
        "z = Sub(x, x) y, s, p = DynamicQuantizeLinear(z)",
        "b = Mul(x, big) f = Cast<to=17>(b) y = Cast<to=1>(f)",
        "y = Mish(x)",
        "z = Sub(x, x) h = Cast<to=10>(z) b = Add(h, half) y = ReduceL2(b)",
        "y = NonMaxSuppression(boxes, scores, two)",
        "s = Shape<start=-1>(x) y = Mul(s, two)",
        "s = Size(x) y = Range(two, s, two)",
    ],
)
def test_ops_match_onnxruntime(nodes):
    weights = {"row": floats(4), "two": np.int64(2), "big": np.float32(1000)}
    weights["half"] = np.float16(300)
    weights["boxes"] = np.float32([[[0, 0, 1, 1], [2, 2, 3, 3]]])
    weights["scores"] = np.float32([[[-1, 1]]])
    model = model_of(f"(float[2, 4] x) => (float y) {{ {nodes} }}", **weights)
    model.graph.output[0].ClearField("type")
    assert_matches_onnxruntime(model, {"x": X})


@pytest.mark.parametrize(
    ("opset", "extent", "node"),
    [
        (21, "n", "Slice(x, last, least, last, last)"),
        (21, "n", "Slice(x, least, least, last, last)"),
        (21, 7, 'MaxPool<kernel_shape=[2, 3], strides=[2, 2], auto_pad="SAME_LOWER">(x)'),
        (21, "n", 'AveragePool<kernel_shape=[2, 4], auto_pad="SAME_UPPER">(x)'),
        (9, 7, 'Upsample<mode="linear">(x, scales)'),
        (10, "n", "Resize(x, scales)"),
    ],
)
def test_windows_and_slices_match_onnxruntime(opset, extent, node):
    weights = {"last": [-1], "least": [-(2**63)], "scales": np.float32([1, 1, 2, 3])}
    text = f"(float[1, 2, 6, {extent}] x) => (float[?, ?, ?, ?] y) {{ y = {node} }}"
    assert_matches_onnxruntime(model_of(text, opset, **weights), {"x": floats(1, 2, 6, 7)})


CROP = 'mode="linear", coordinate_transformation_mode="tf_crop_and_resize"'


@pytest.mark.parametrize(
    ("shape", "sizes", "attrs"),
    [
        ((1, 8, 10, 3), [1, 5, 7, 3], 'mode="linear"'),
        ((2, 3, 4, 5), [4, 3, 7, 2], 'mode="nearest"'),
        ((6, 5), [4, 9], 'mode="cubic"'),
        ((2, 3, 7), [2, 3, 11], 'mode="nearest", nearest_mode="ceil"'),
        ((1, 2, 4, 6), [9, 5], 'mode="linear", axes=[3, 2]'),
        ((1, 2, 5, 6), [1, 2, 3, 4], CROP),
        ((1, 2, 4, 5, 6), [1, 2, 3, 4, 7], CROP),
    ],
)
def test_resize_takes_any_axes(shape, sizes, attrs):
    starts, ends = (
        [edge, edge, *rest][: len(shape)]
        for edge, rest in [(0, [0.1, 0.3, 0.5]), (1, [0.9, 0.6, 0.8])]
    )
    text = (
        f"(float{list(shape)} x) => (float[{', '.join('?' * len(shape))}] y) "
        f"{{ y = Resize<{attrs}>(x, {'region' * (attrs == CROP)}, , sizes) }}"
    )
    model = model_of(text, sizes=sizes, region=np.float32(starts + ends))
    assert_matches_onnxruntime(model, {"x": floats(*shape)})


def test_resize_to_a_dynamic_size():
    text = """(float[n, 2, 3, 4] x, float[n, 2, h, w] like) => (float[n, 2, h, w] y) {
        sizes = Shape(like)  y = Resize<mode="linear">(x, , , sizes) }"""
    inputs = [{"x": floats(n, 2, 3, 4), "like": floats(n, 2, 5, 7 * n)} for n in (1, 3)]
    assert_matches_onnxruntime(model_of(text), *inputs)


def test_arithmetic_on_dynamic_shapes_stays_symbolic():
    text = """(float[b, t, 6] x) => (float[b, t, 2, 3] y, float[b, t] z) {
        s = Shape(x)  lead = Slice(s, zero, two)  new = Concat<axis=0>(lead, rest, three)
        y = Reshape(x, new)
        t = Gather(s, one)  positions = Slice(table, zero, t)
        batch = Gather(s, zero)  wanted = Concat<axis=0>(batch, rest)
        kept = Equal(wanted, rest)  sizes = Where(kept, one, wanted)
        z = Expand(positions, sizes) }"""
    numbers = {"zero": [0], "one": [1], "two": [2], "three": [3], "rest": [-1]}
    source = model_of(text, table=floats(8), **numbers)
    model = assert_matches_onnxruntime(source, {"x": floats(1, 8, 6)}, {"x": floats(3, 2, 6)})
    assert [spec.shape for spec in model.outputs] == [("b", "t", 2, 3), ("b", "t")]
    with pytest.raises(RuntimeError, match="shape"):  # beyond the table
        model(floats(1, 9, 6))


def test_a_shape_may_be_an_input():
    model = model_of("(float[2, 4] x, int64[3] s) => (float[?, ?, ?] y) { y = Reshape(x, s) }")
    shapes = [0, -1, 2], [8, 1, 1]
    assert_matches_onnxruntime(model, *({"x": X, "s": np.array(shape)} for shape in shapes))


def test_only_the_chosen_branch_runs():
    text = """(float[3] x, bool c, int64[1] i) => (float[1] y) { y = If(c) <
        then_branch = a () => (float[1] p) { p = Gather(x, i) },
        else_branch = b () => (float[1] q) { q = ReduceSum(x) }> }"""
    cases = [{"c": np.array(c), "i": np.array([i])} for c, i in ((True, 1), (False, 2**40))]
    assert_matches_onnxruntime(model_of(text), *({"x": floats(3), **case} for case in cases))


def test_a_models_own_function_is_inlined():
    text = """(float[2, 4] x) => (float[2, 4] y) { h = local.f<a=0.5>(x) y = local.f<a=3.0>(h) }
        <domain: "local", opset_import: ["" : 21]>
        f <a> (v) => (w) { w = LeakyRelu<alpha: float = @a>(v) }"""
    assert_matches_onnxruntime(model_of(text), {"x": X})


def test_shapes_fixes_a_named_dimension_everywhere():
    model = model_of("(float[n] a, float[n] b, float[m] c) => (float[n] y) { y = Add(a, b) }")
    compiled = tvmx.compile(model, shapes={"a": (3,)}, cache=False)
    assert [spec.shape for spec in compiled.inputs] == [(3,), (3,), ("m",)]


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"z": [1, 4]}, "the model's inputs are ['x']"),
        ({"x": [1, 5]}, "which is float32[batch, 4]"),
        ({"x": [4]}, "which is float32[batch, 4]"),
        ({"x": [-1, 4]}, "not negative"),
    ],
)
def test_shapes_must_fit_the_model(shapes, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        tvmx.compile(dense(), shapes=shapes)
