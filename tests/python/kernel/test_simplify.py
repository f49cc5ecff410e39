import pytest
from tvm import sym, tirx

from tvmx.kernel.index import as_expr, same, substitute
from tvmx.kernel.simplify import simplify_index

i, j, n = (tirx.Var(name, "int64") for name in "ijn")


def test_a_reshape_is_put_back_together():
    flat = i * 12 + j
    assert same(simplify_index(flat // 8 * 8 + flat % 8, {i: n, j: 12}), flat)


@pytest.mark.parametrize("shift", [-1, 0, 3])
def test_keeps_a_remainder_that_tvm_drops(shift):
    simple = as_expr(simplify_index((i // 2 + (i % 2 + shift)) % 8, {i: 16}))
    values = [int(sym.Analyzer().simplify(substitute(simple, {i: k}))) for k in range(16)]
    assert values == [(k // 2 + k % 2 + shift) % 8 for k in range(16)]


def test_an_index_on_which_tvm_divides_by_zero():
    index = (i * 4 + j // 2) * n * 5 - i * n * 20
    simple = as_expr(simplify_index(index, {i: tirx.truncdiv(n * 2 + 6, 8), j: 8}))
    assert int(sym.Analyzer().simplify(substitute(simple, {i: 1, j: 5, n: 9}))) == 90
