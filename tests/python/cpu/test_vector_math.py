"""The error bounds that docs/kernels.md states."""

import math

import numpy as np
import pytest
from tvm import relax, te, tirx
from tvm.relax import op

from cpu_cases import on_every_isa
from executing import evaluate

FUNCTIONS = {  # the exact function, and the bound in units in the last place
    "exp": (np.exp, 3),
    "capped exp": (lambda x: np.exp(np.minimum(x, 64)), 3),
    "log": (np.log, 2),
    "tanh": (np.tanh, 7),
    "erf": (np.vectorize(math.erf), 7),
    "sin": (np.sin, 3),
    "cos": (np.cos, 3),
    "tan": (np.tan, 5),
    "asin": (np.arcsin, 3),
    "acos": (np.arccos, 2),
    "atan": (np.arctan, 2),
}
EDGES = [
    0.0,
    -0.0,
    np.inf,
    -np.inf,
    np.nan,
    1,
    -1,
    88.72,
    88.73,
    -87.4,
    -103.9,
    -104.1,
    1e-45,
    3e38,
]


def capped_exp(x):
    def kernel(x):
        return te.compute(x.shape, lambda i: tirx.exp(tirx.min(x[i], tirx.const(64, x.dtype))))

    return relax.BlockBuilder.current().call_te(kernel, x)


def samples():
    """Bit patterns from the whole range, and more where the functions bend."""
    patterns = np.arange(0, 2**32, 9973, dtype="uint64").astype("uint32").view("float32")
    bends = np.linspace(-11, 11, 300_001, dtype="float32")
    quarter_turns = np.float32(np.arange(1, 12_000_000, 97) * np.pi / 2)
    return np.concatenate([np.float32(EDGES), patterns, bends, quarter_turns])


@on_every_isa
@pytest.mark.parametrize("name", FUNCTIONS)
def test_error_bound_and_special_values(name, target):
    (exact, bound), x = FUNCTIONS[name], samples()
    result = evaluate(capped_exp if name == "capped exp" else getattr(op, name), x, target=target)
    with np.errstate(all="ignore"):
        wanted = exact(x.astype("float64"))
        rounded = wanted.astype("float32")
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(result[~finite], rounded[~finite])
    assert (
        np.abs(result[finite] - wanted[finite]) / np.spacing(np.abs(rounded[finite]))
    ).max() <= bound
    np.testing.assert_array_equal(np.signbit(result[:2]), np.signbit(rounded[:2]))


@on_every_isa
@pytest.mark.parametrize("name", ["tanh", "erf"])
def test_saturates_at_exactly_one(name, target):
    x = np.float32([10, 50, 1e30, np.inf] * 5)
    np.testing.assert_array_equal(
        evaluate(getattr(op, name), np.r_[x, -x], target=target), np.r_[[1] * 20, [-1] * 20]
    )


@on_every_isa
def test_sigmoid_down_to_the_subnormals(target):
    x = samples()
    x = x[x > -87.3]
    wanted = 1 / (1 + np.exp(-x.astype("float64")))
    errors = np.abs(evaluate(op.sigmoid, x, target=target) - wanted)
    assert (errors / np.spacing(wanted.astype("float32"))).max() <= 4


def test_sigmoid_and_half_precision():
    x = np.float32([-np.inf, -100, -3, 0, 3, 100, np.inf, np.nan])
    np.testing.assert_allclose(
        evaluate(op.sigmoid, x), 1 / (1 + np.exp(-x.astype("float64"))), 1e-6, 1e-37
    )
    half = np.linspace(-8, 8, 99, dtype="float16")
    np.testing.assert_allclose(evaluate(op.exp, half), np.exp(half.astype("float64")), 1e-3)


@on_every_isa
@pytest.mark.parametrize(
    ("name", "exact", "bound"),
    [("exp", np.exp, 2), ("tanh", np.tanh, 4), ("sigmoid", lambda x: 1 / (1 + np.exp(-x)), 4)],
)
def test_float64(name, exact, bound, target):
    patterns = np.random.default_rng(0).integers(2**64, size=20_000, dtype="uint64").view("float64")
    bends = (
        np.linspace(-709 if name == "sigmoid" else -750, 750, 50_001),
        np.linspace(-2, 2, 50_001),
    )
    x = np.concatenate([EDGES, [709.78, 709.79], patterns, *bends])
    result = evaluate(getattr(op, name), x, target=target)
    with np.errstate(all="ignore"):
        wanted = exact(x.astype(np.longdouble))
        rounded = wanted.astype("float64")
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(result[~finite], rounded[~finite])
    errors = np.abs(result[finite] - wanted[finite])
    assert (errors <= bound * np.spacing(np.abs(rounded[finite]))).all()
    np.testing.assert_array_equal(np.signbit(result[:2]), np.signbit(rounded[:2]))
