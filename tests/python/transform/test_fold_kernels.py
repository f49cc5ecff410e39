import numpy as np
import pytest
from tvm import relax
from tvm.relax import op

import tvmx
from executing import evaluate, floats, module_of, type_of


@pytest.mark.parametrize(("rows", "kernels"), [(128, 1), (4, 2)])
def test_only_a_large_kernel_on_constants_runs_at_compile_time(rows, kernels):
    table, x = floats(rows, 64), floats(rows, 64) + 1

    def body(x):
        return op.exp(relax.const(table)), op.negative(x)

    assert len(tvmx.explain(module_of(body, type_of(x)), "llvm")) == kernels
    np.testing.assert_allclose(evaluate(body, x)[0], np.exp(table), rtol=1e-6)
