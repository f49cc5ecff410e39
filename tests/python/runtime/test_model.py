import re
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
import tvm
from tvm import relax

import tvmx
from executing import floats, module_of, symbolic
from onnx_graphs import assert_close, dense, dense_result, model_of

X = floats(5, 4)


@pytest.fixture(scope="module")
def layer():
    return tvmx.compile(dense(), cache=False)


@pytest.fixture(scope="module")
def difference():
    text = '(float[n, 2] self, float[n, 2] "b.0") => (float[n, 2] y) { y = Sub(self, "b.0") }'
    return tvmx.compile(model_of(text), cache=False)


def misaligned(array):
    copy = np.empty(array.nbytes + 1, "uint8")[1:].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


class Foreign:
    """An array of another library, which offers only DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_it_lists_its_inputs_and_outputs(layer):
    assert repr(layer) == "<tvmx.Model (x: float32[batch, 4]) -> (y: float32[batch, 3])>"


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        misaligned,
        read_only,
        tvm.runtime.tensor,
        Foreign,
        lambda x: Foreign(np.asfortranarray(x)),
        lambda x: x[::-1].copy()[::-1],
        lambda x: x.astype(">f4"),
        lambda x: x.tolist(),
    ],
)
def test_it_takes_any_form_of_array(layer, form):
    layer(X)  # the shape has passed the checks before
    assert_close(layer(form(X))[0], dense_result(X))


@pytest.mark.parametrize("x", [X[:1], X[::5], X[:0], X[0][None], X])
def test_a_dynamic_dimension_takes_any_size_call_after_call(layer, x):
    for _ in range(2):
        assert_close(layer(x)[0], dense_result(x))


@pytest.mark.parametrize("form", [np.copy, read_only, Foreign])
def test_a_usable_array_is_not_copied(form):
    addresses = []

    @tvm.register_global_func("test.note_address", override=True)
    def note_address(tensor):
        addresses.append(tensor.data_ptr())
        return tensor

    def body(x):
        return relax.call_pure_packed("test.note_address", x, ty_args=x.ty)

    value = form(X)
    tvmx.compile(module_of(body, symbolic(5, 4)), cache=False)(value)
    assert addresses == [np.from_dlpack(value).ctypes.data]


def test_inputs_go_by_position_or_name(difference):
    a, b = floats(3, 2), np.ones((3, 2), "float32")
    assert_close(difference(a, b)[0], a - b)
    assert_close(difference(a, **{"b.0": b})[0], a - b)
    assert_close(difference(**{"self": a, "b.0": b})[0], a - b)
    assert_close(difference(**{"b.0": b, "self": a})[0], a - b)


@pytest.mark.parametrize(
    ("args", "named", "error", "message"),
    [
        ([], {}, TypeError, "input 'x' is missing; the model takes (x: float32[batch, 4])"),
        ([X, X], {}, TypeError, "got 2 inputs"),
        ([X], {"x": X}, TypeError, "got input 'x' twice"),
        ([], {"z": X}, TypeError, "unknown input 'z'"),
        ([X[:, :3]], {}, ValueError, "input 'x' must be float32[batch, 4], not float32[5, 3]"),
        ([X[0]], {}, ValueError, "not float32[4]"),
        ([X.astype("float64")], {}, ValueError, "not float64[5, 4]"),
        ([None], {}, TypeError, "input 'x' must be float32[batch, 4], not a NoneType"),
        ([[[1.0], [1.0, 2.0]]], {}, ValueError, "input 'x' must be"),
    ],
)
def test_a_wrong_input_is_named(layer, args, named, error, message):
    layer(X)
    with pytest.raises(error, match=re.escape(message)):
        layer(*args, **named)


def test_inputs_must_agree_on_a_named_dimension(difference):
    with pytest.raises(ValueError, match="n is 3 in input 'self'"):
        difference(floats(3, 2), floats(4, 2))


def test_outputs_belong_to_the_caller():
    text = """(float[2] x) => (float[2] a, float[2] b, float[2] c, float[2] d) {
        a = Identity(x)  b = Identity(w)  c = Neg(x)  d = Identity(c) }"""
    model = tvmx.compile(model_of(text, w=np.ones(2, "float32")), cache=False)
    x = np.float32([1, 2])
    first = model(x)
    for output in first:
        output[:] += 10
    assert np.array(first).tolist() == [[11, 12], [11, 11], [9, 8], [9, 8]]
    assert np.array(model(x)).tolist() == [[1, 2], [1, 1], [-1, -2], [-1, -2]]


def test_threads_may_share_a_model(layer):
    inputs = [floats(n % 40 + 1, 4) + n for n in range(400)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(layer, inputs))
    for x, (y,) in zip(inputs, results, strict=True):
        np.testing.assert_allclose(y, dense_result(x), rtol=1e-4, atol=1e-3)


def test_a_module_may_return_nested_tuples_and_bfloat16():
    mod = module_of(lambda x: (x + x, (x, relax.op.shape_of(x))), symbolic("n", dtype="bfloat16"))
    x = np.array([1, 2], ml_dtypes.bfloat16)
    model = tvmx.compile(mod, shapes={"x0": [2]})
    assert str(model.inputs[0]) == "x0: bfloat16[2]"
    assert [output.tolist() for output in model(x)] == [[2, 4], [1, 2], [2]]


def test_a_profile_counts_each_kernel():
    text = """(float[8, 16] x) => (float[8, 16] y, float[8, 16] z) {
        y = MatMul(x, w)  z = MatMul(y, w) }"""
    profile = tvmx.compile(model_of(text, w=floats(16, 16)), cache=False).profile(floats(8, 16))
    (kernel,) = profile.kernels
    assert (kernel.calls, kernel.origin, kernel.share) == (2, "template", 1)
    assert kernel.flops == 2 * (2 * 8 * 16 * 16)
    assert kernel.bytes >= 2 * 4 * (2 * 8 * 16 + 16 * 16)
    assert kernel.name in str(profile)
    assert [event["name"] for event in profile.chrome_trace()["traceEvents"]] == [kernel.name] * 2


@pytest.mark.parametrize("threads", [0, -1, 1.5])
def test_threads_must_be_a_count(threads):
    with pytest.raises(ValueError, match="threads must be"):
        tvmx.compile(dense(), threads=threads)
