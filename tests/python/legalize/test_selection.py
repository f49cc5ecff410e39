import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tvm import relax
from tvm.relax import op

from cpu_cases import quick
from executing import compiled, evaluate, module_of, symbolic


@pytest.mark.parametrize(("k", "largest"), [(1, True), (7, False), (40, True)])
def test_top_k_is_the_start_of_a_stable_sort(k, largest):
    top = compiled(module_of(lambda x: op.topk(x, k, 1, largest=largest), symbolic(3, "n", 2)))

    @quick(40)
    @given(st.integers(k, 900), st.sampled_from([2, 30, 10**6]), st.sampled_from([0, 0.02, 0.9]))
    def check(length, distinct, share_of_nan):
        random = np.random.default_rng(length)
        x = random.integers(distinct, size=(3, length, 2)).astype("float32")
        x[0].sort(axis=0)
        x[random.random(x.shape) < share_of_nan] = np.nan
        keys = np.nan_to_num(x, nan=np.inf)
        order = np.argsort(-keys if largest else keys, axis=1, kind="stable")[:, :k]
        values, places = top(x)
        np.testing.assert_array_equal(places, order)
        np.testing.assert_array_equal(values, np.take_along_axis(x, order, 1))

    check()


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_every_bit_of_a_key_counts(dtype):
    info = np.iinfo(dtype)
    values = np.array([info.min, info.min + 1, 2, 3, info.max - 1, info.max], dtype)
    x = np.random.default_rng(0).choice(values, (70, 100))
    places = evaluate(lambda x: relax.Tuple([op.argsort(x), op.topk(x, 30)[1]]), x)
    np.testing.assert_array_equal(places[0], np.argsort(x, kind="stable"))
    np.testing.assert_array_equal(places[1], np.argsort(~x, kind="stable")[:, :30])
