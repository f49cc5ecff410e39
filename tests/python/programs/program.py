"""Builds a random Relax function op by op, and evaluates it with NumPy as it goes."""

import contextlib
from dataclasses import dataclass

import numpy as np
import tvm
from tvm import relax, tirx

from programs.oracle import Expected, evaluate, is_float, narrow

FLOATS = ["float32", "float64", "float16", "bfloat16"]
INTEGERS = ["int32", "int64", "int8", "uint8", "int16", "uint16", "uint32", "uint64"]
ALL_DTYPES = [*FLOATS, *INTEGERS, "bool"]

# Small ones, and some on both sides of a vector's width.
EXTENTS = [3, 1, 2, 4, 5, 7, 8, 16, 17, 33, 70]

# Each takes a Program and its own name, and adds a step to it.
RECIPES = {}


def recipe(*names):
    def register(function):
        RECIPES.update(dict.fromkeys(names, function))
        return function

    return register


class Rejected(Exception):
    """The step is not a valid program: TVM's type inference, or the recipe, refuses it."""


@dataclass
class Value:
    expr: relax.Expr
    expected: Expected

    @property
    def shape(self):
        return self.expected.array.shape

    @property
    def ndim(self):
        return len(self.shape)

    @property
    def dtype(self):
        return str(self.expected.array.dtype)

    @property
    def has_shape(self):
        """Whether its type spells its shape, and rightly: TVM mistypes some ranges."""
        spelled = self.expr.ty.shape
        return isinstance(spelled, relax.ShapeExpr) and all(
            not isinstance(extent, tirx.IntImm) or extent.value == n
            for extent, n in zip(spelled.values, self.shape, strict=True)
        )


class Program:
    """With a `dtype`, every operand is new, static and of that dtype where the op allows."""

    def __init__(self, random, dtype=None):
        self.random = random
        self.builder = relax.BlockBuilder()
        self.forced_dtype = dtype
        self.dtype = dtype or random.choice(["float32"] * 12 + ALL_DTYPES)
        self.dynamic = not dtype and self.chance(0.35)
        self.special = self.chance(0.3)
        self.numbers = np.random.default_rng(random.randrange(2**32))
        self.inputs, self.values, self.bindings = [], [], []
        self.depth = 0
        self.is_pure = True
        self._symbols = {}

    def chance(self, probability):
        return self.random.randrange(100) >= 100 * (1 - probability)

    def choice(self, *options):
        return self.random.choice(options)

    def axis(self, rank):
        return self.random.randrange(rank) - rank * self.chance(0.3)

    def axes(self, rank):
        return self.random.sample(range(rank), self.random.randint(min(1, rank), rank))

    def shape(self, rank, empty=True):
        shape = [self.random.choice(EXTENTS) for _ in range(rank)]
        while np.prod(shape) > 3000:
            shape[int(np.argmax(shape))] //= 3
        if empty and rank and not self.forced_dtype and self.chance(0.06):
            shape[self.random.randrange(rank)] = 0
        return tuple(shape)

    def broadcastable(self, shape):
        if self.chance(0.5):
            return shape[self.random.randint(0, len(shape)) :]
        return tuple(1 if self.chance(0.2) else extent for extent in shape)

    def operand(self, shape=None, dtype=None, ranks=range(5), **needs):
        """Return an earlier value that fits, or else a new input or constant.

        `needs`: `dtypes`, `exact` (no rounding error), `empty=False`, `spelled` (a shape in its
        type), `static` and `finite`.
        """
        dtypes = [dtype] if dtype else needs.get("dtypes", ALL_DTYPES)

        def fits(value):
            array = value.expected.array
            return (
                value.dtype in dtypes
                and (value.ndim in ranks if shape is None else value.shape == tuple(shape))
                and not (needs.get("exact") and value.expected.shadows)
                and (needs.get("empty", True) or array.size)
                and (value.has_shape or not (needs.get("spelled") or needs.get("static")))
                and not (needs.get("static") and relax.analysis.tir_vars_in_type(value.expr.ty))
                and not (needs.get("finite") and (value.expected.shadows or not _is_finite(array)))
            )

        earlier = [] if self.forced_dtype else list(filter(fits, self.values))
        if earlier and not self.chance(0.2):
            return self.random.choice(earlier) if self.chance(0.4) else earlier[-1]
        if not dtype:
            dtype = self.dtype if self.forced_dtype or self.dtype in dtypes else dtypes[0]
        if shape is None:
            shape = self.shape(self.random.choice(ranks), needs.get("empty", True))
        return self.given(self._data(shape, dtype, needs.get("finite")), **needs)

    def _data(self, shape, dtype, finite):
        if dtype == "bool":
            return np.asarray(self.numbers.random(shape) < 0.5)
        data = self.numbers.integers(0 if dtype[0] == "u" else -12, 13, shape)
        if is_float(dtype):
            data, special = narrow(data / 4, dtype), [np.nan, np.inf, -np.inf]
        else:
            # The compiler may assume that 32 and 64-bit signed arithmetic does not overflow.
            limits = np.iinfo(dtype)
            wraps = limits.bits < 32 or limits.min == 0
            data, special = narrow(data, dtype), [limits.min, limits.max] if wraps else [0, -1]
        if self.special and not finite and data.size:
            for _ in range(self.random.randint(0, 3)):
                data.flat[self.numbers.integers(data.size)] = self.random.choice(special)
        return data

    def given(self, array, **needs):
        """Return a value that holds `array`: a constant, or an input."""
        array = np.asarray(array)
        if self.chance(0.25) and not self.forced_dtype:
            return Value(relax.const(tvm.runtime.tensor(array.copy())), Expected(array))
        dynamic = self.dynamic and not needs.get("static")
        if dynamic and self.depth == 0 and not needs.get("spelled") and self.chance(0.15):
            ty = relax.TensorType(dtype=str(array.dtype), ndim=array.ndim)
        else:
            extents = [self._symbol(n) if dynamic and self.chance(0.5) else n for n in array.shape]
            ty = relax.TensorType(extents, str(array.dtype))
        value = Value(relax.Var(f"x{len(self.inputs)}", ty), Expected(array))
        self.inputs.append(value)
        self.values.append(value)
        return value

    def _symbol(self, extent):
        name = f"{self.choice('n', 'n', 'n', 'm')}{extent}"
        return self._symbols.setdefault(name, tirx.Var(name, "int64"))

    def indices(self, shape, extent, dtypes=("int64", "int32"), **needs):
        dtype = self.random.choice(dtypes)
        low = 0 if dtype[0] == "u" else -np.asarray(extent)
        return self.given(self.numbers.integers(low, extent, shape).astype(dtype), **needs)

    def emit(self, expr):
        expr = self.builder.normalize(expr)
        var = relax.Var(self.builder.get_unique_name("v"), expr.ty)
        self.bindings.append(relax.VarBinding(var, expr))
        return var

    def cast(self, value, ty):
        var = relax.Var(self.builder.get_unique_name("cast"), ty)
        self.bindings.append(relax.MatchCast(var, value.expr, ty))
        return self.keep(var, value.expected)

    def keep(self, expr, expected):
        self.values.append(Value(expr, expected))
        return self.values[-1]

    def apply(self, make_call, function, *operands, rounds="never"):
        """Emit `make_call(*operands)`, whose results are those of the NumPy `function`."""
        try:
            call = self.builder.normalize(make_call(*(x.expr for x in operands)))
        except (TypeError, ValueError, tvm.error.InternalError) as error:
            raise Rejected(str(error)) from error
        types = list(call.ty.fields) if isinstance(call.ty, relax.TupleType) else [call.ty]
        dtypes = [str(ty.dtype) for ty in types]
        results = evaluate(function, [x.expected for x in operands], dtypes, rounds, self.numbers)
        if any(r.array.size > 40_000 or ty.ndim < 0 for r, ty in zip(results, types, strict=True)):
            raise Rejected("too large, or of unknown rank")
        var = self.emit(call)
        if not isinstance(call.ty, relax.TupleType):
            return self.keep(var, results[0])
        return [self.keep(self.emit(var[n]), result) for n, result in enumerate(results)]

    def add_steps(self, count):
        """Pick a family of recipes first, so that each gets its share however many ops it has."""
        families = {}
        for name, function in RECIPES.items():
            families.setdefault(function, []).append(name)
        weighted = [f for f, names in families.items() for _ in range(1 + len(names) // 3)]
        for _ in range(count):
            function = self.random.choice(weighted)
            with contextlib.suppress(Rejected):
                function(self, self.random.choice(families[function]))

    def scope(self, result):
        """Return the bindings so far as a SeqExpr, in a dataflow block or a plain one."""
        has_branch = any(isinstance(b.value, relax.If | relax.Function) for b in self.bindings)
        plain = has_branch or not self.is_pure or self.chance(0.3)
        block = (relax.BindingBlock if plain else relax.DataflowBlock)(self.bindings)
        return relax.SeqExpr([block], result)

    def finish(self):
        """Return the module, its inputs and an Expected for each output."""
        used = {v for binding in self.bindings for v in relax.analysis.all_vars(binding.value)}
        results = [v for v in self.values if not any(v is x for x in self.inputs)]
        outputs = [v for v in results if v.expr not in used or self.chance(0.1)]
        body = self.scope(relax.Tuple([v.expr for v in outputs]))
        ret = (
            relax.AnyType() if self.chance(0.2) else relax.TupleType([_erased(v) for v in outputs])
        )
        main = relax.Function([x.expr for x in self.inputs], body, ret, self.is_pure)
        mod = self.builder.get().clone()
        mod["main"] = self.builder.normalize(main.with_attr("global_symbol", "main"))
        return mod, [x.expected.array for x in self.inputs], [v.expected for v in outputs]

    def check(self, build, device=None):
        """Build and run the program twice, and compare its outputs and its inputs."""
        mod, inputs, outputs = self.finish()
        device = device or tvm.cpu()
        try:
            main = relax.VirtualMachine(build(mod), device)["main"]
            args = [tvm.runtime.tensor(array.copy(), device) for array in inputs]
            for _ in range(2):
                for actual, expected in zip(main(*args), outputs, strict=True):
                    expected.check(actual.numpy())
            assert [arg.numpy().tobytes() for arg in args] == [x.tobytes() for x in inputs]
        except Exception:
            print(mod.script())
            raise


def _erased(value):
    return relax.TensorType(dtype=value.dtype, ndim=value.ndim)


def _is_finite(array):
    return bool(np.isfinite(array.astype("float64")).all())
