"""The lowerings that only large tensors get."""

import numpy as np
import pytest
from tvm import relax
from tvm.relax import op

from cpu_cases import module_for
from executing import compiled, floats


@pytest.mark.parametrize(
    ("body", "reference", "shape"),
    [
        (lambda x, i: op.take(x, i, 1), lambda x, i: x[:, i], (30_001,)),
        (
            lambda x, i: op.gather_elements(op.negative(x), i, 1),
            lambda x, i: np.take_along_axis(-x, i, 1),
            (50, 601),
        ),
        (op.gather_nd, lambda x, i: x[i[..., 0], i[..., 1]], (40, 301, 2)),
    ],
)
@pytest.mark.parametrize("dynamic", [(), (50,)])
def test_one_bad_index_among_many_raises(body, reference, shape, dynamic):
    x, indices = floats(50, 50), np.random.default_rng(0).integers(-50, 50, shape)
    run = compiled(module_for(body, [x, indices], dynamic))
    np.testing.assert_array_equal(run(x, indices), reference(x, indices))
    for place, bad in ((0, 50), (12_345, -51), (-1, -(2**63))):
        wrong = indices.copy()
        wrong.flat[place] = bad
        with pytest.raises(IndexError, match="out of range"):
            run(x, wrong)


@pytest.mark.parametrize("shape", [(300, 601), (3, 301, 150)])
def test_scans_and_scatters_on_threads(shape):
    x, rows = (floats(*shape) * 9).astype("int32"), np.array([[2], [0]])

    def body(x):
        updates = op.strided_slice(x, [0], [0], [2])
        scattered = op.scatter_nd(x, relax.const(rows), updates)
        return relax.Tuple([op.cumsum(x, 0), op.cumsum(x, 1), scattered])

    scattered = x.copy()
    scattered[[2, 0]] = x[:2]
    results = compiled(module_for(body, [x], dynamic=[301]))(x)
    np.testing.assert_array_equal(results, [x.cumsum(0), x.cumsum(1), scattered])


@pytest.mark.parametrize("dynamic", [(), (70_001,)])
def test_bucketize_among_many_boundaries(dynamic):
    x, edges = floats(3, 11), np.sort(floats(70_001))
    x[0, :3] = edges[5], np.nan, np.inf
    mod = module_for(op.bucketize, [x, edges], dynamic)
    np.testing.assert_array_equal(compiled(mod)(x, edges), np.searchsorted(edges, x))
