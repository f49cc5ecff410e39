"""Programs whose structure, not their ops, defeats TVM's own pipelines."""

import functools

import numpy as np
import pytest
import tvm
import tvm_ffi
from numpy.testing import assert_allclose, assert_array_equal
from tvm import relax, te, tirx
from tvm.relax import op
from tvm.script import ir as I
from tvm.script import relax as R
from tvm.script import tirx as T

import tvmx
from executing import compiled, evaluate, floats, module_of, symbolic, type_of

X = floats(6)
VECTOR = R.Tensor((6,), "float32")


def kernels(mod):
    return tvmx.explain(mod, "llvm")


def test_closures_can_be_returned_and_passed():
    @I.ir_module
    class Module:
        @R.function(private=True)
        def twice(f: R.Callable((VECTOR,), VECTOR), x: VECTOR) -> VECTOR:
            return f(f(x))

        @R.function
        def main(x: VECTOR):
            @R.function
            def adder(offset: VECTOR) -> R.Callable((VECTOR,), VECTOR):
                @R.function
                def add(v: VECTOR) -> VECTOR:
                    return v + offset

                return add

            add_abs = adder(R.abs(x))
            return R.negative(Module.twice(add_abs, x))

    assert_allclose(compiled(Module)(X), -(X + 2 * abs(X)), rtol=1e-6)


@pytest.mark.parametrize("shape", [[6], [tirx.Var("n", "int64")], None])
def test_a_closure_whose_parameter_has_a_captured_shape(shape):
    x, builder = (
        relax.Var("x", relax.TensorType(shape, "float32", ndim=-1 if shape else 1)),
        relax.BlockBuilder(),
    )
    with builder.function("main", [x]):
        extents = builder.emit(op.shape_of(x))
        twos = builder.emit(op.broadcast_to(relax.const(2.0), extents))
        param = relax.Var("param", relax.TensorType(extents, "float32"))
        result_type = relax.TensorType(dtype="float32", ndim=1)
        add_x = builder.emit(relax.Function([param], param + x, result_type))
        builder.emit_func_output([add_x(twos), op.split(twos, 2)[0]])
    total, half = compiled(builder.get())(X)
    assert_array_equal(total, X + 2)
    assert_array_equal(half, [2, 2, 2])


def test_fusion_after_a_pool_whose_extent_is_a_choice():
    def body(x, scale):
        pooled = op.nn.max_pool2d(x, [1, 1], [2, 1], ceil_mode=True)
        return op.add(op.multiply(pooled, scale), scale)

    function = compiled(module_of(body, symbolic(1, 2, "n", 3), symbolic(3)))
    for x in (floats(1, 2, n, 3) for n in (4, 5)):
        assert_allclose(function(x, X[:3]), x[:, :, ::2] * X[:3] + X[:3], atol=1e-6)


def test_a_lone_reshape_that_tvm_cannot_analyse():
    def body(x):
        padded = op.nn.pad(x, [0, 0, 1, 1, *[0] * 10])
        return op.reshape(op.cumsum(padded, 0), (2, (x.ty.shape[1] + 2) * 2, 18, 18))

    x = floats(2, 3, 2, 9, 2, 1, 18)
    expected = np.pad(x, [(0, 0), (1, 1), *[(0, 0)] * 5]).cumsum(0).reshape(2, 10, 18, 18)
    mod = module_of(lambda x: op.cumsum(body(x), 0), symbolic(2, "n", *x.shape[2:]))
    assert_allclose(compiled(mod)(x), expected.cumsum(0), atol=1e-6)


def test_recursive_closure_that_captures_a_symbol():
    @I.ir_module
    class Module:
        @R.function
        def main(x: R.Tensor(("n",), "float32"), count: R.Tensor((), "int32")):
            n = T.int64()

            @R.function
            def repeat(i: R.Tensor((), "int32"), total: R.Tensor((), "float32")) -> R.Tensor(
                (), "float32"
            ):
                if R.less(i, count):
                    result = repeat(i + R.const(1), total + R.sum(R.ones((n,), "float32")))
                else:
                    result = total
                return result

            return repeat(R.const(0), R.const(0.0))

    assert compiled(Module)(X, np.int32(3)) == 18


def test_each_arm_of_an_if_is_fused_and_has_its_storage():
    @I.ir_module
    class Module:
        @R.function
        def main(flag: R.Tensor((), "bool"), x: VECTOR):
            if flag:
                y = R.cumsum(R.cumsum(R.abs(R.negative(x))))
            else:
                y = R.sort(R.sort(R.nn.relu(R.negative(x))))
            return R.cumsum(R.flip(R.cumsum(y), 0))

    function = compiled(Module)
    for flag, y in ((False, np.sort(np.maximum(-X, 0))), (True, abs(X).cumsum().cumsum())):
        assert_allclose(function(flag, X), y.cumsum()[::-1].cumsum(), rtol=1e-5)
    assert (
        sum("negative" in kernel.name and "fused" in kernel.name for kernel in kernels(Module)) == 2
    )


def test_nothing_moves_above_the_match_cast_that_defines_its_symbol():
    @I.ir_module
    class Module:
        @R.function
        def main(x: VECTOR, extents: R.Tensor((1,), "int64")):
            k = T.int64()
            with R.dataflow():
                early = R.abs(x)
                _ = R.match_cast(R.tensor_to_shape(extents), R.Shape([k]))
                y = early * R.sum(R.ones((k,), "float32"))
                R.output(y)
            return y

    assert_array_equal(compiled(Module)(X, [4]), abs(X) * 4)


def test_a_match_cast_between_symbols_is_still_checked():
    @I.ir_module
    class Module:
        @R.function
        def main(x: R.Tensor(("n",), "float32"), y: R.Tensor(("m",), "float32")):
            n = T.int64()
            fitting = R.match_cast(y, R.Tensor((n,), "float32"))
            return x + fitting

    function = compiled(Module)
    with pytest.raises(RuntimeError, match="match_cast"):
        function(X, X[:3])
    assert_array_equal(function(X, X), X + X)


def test_match_cast_of_a_constant_and_of_a_computed_shape():
    def body(x):
        builder, (k, m) = relax.BlockBuilder.current(), symbolic("k", "m").shape
        constant = builder.match_cast(relax.const(X), relax.TensorType([k]))
        builder.match_cast(relax.ShapeExpr([x.ty.shape[0] * 2]), relax.ShapeType([m]))
        return op.sum(constant * constant) + op.sum(op.ones([m], "float32"))

    assert_allclose(compiled(module_of(body, symbolic("n")))(X), X @ X + 12, rtol=1e-6)


def test_nested_tuples_and_empty_pieces():
    def body(x):
        pieces = op.split(x, [0, 2])
        nested = relax.Tuple([relax.Tuple([pieces[1], x]), pieces[0]])
        return nested[0][0], nested[0][1], nested[1], op.permute_dims(op.expand_dims(pieces[0], 1))

    head, whole, empty, turned = evaluate(body, X)
    assert_array_equal(head, X[:2])
    assert_array_equal(whole, X)
    assert (empty.shape, turned.shape) == ((0,), (1, 0))


def test_shapes_known_only_at_run_time():
    def body(x, like):
        return op.broadcast_to(
            op.reshape(x, op.shape_of(like)), op.tensor_to_shape(relax.const([2, 2, 3], "int64"))
        )

    unknown = [relax.TensorType(dtype="float32", ndim=rank) for rank in (1, 2)]
    assert_array_equal(compiled(module_of(body, *unknown))(X, floats(2, 3)), [X.reshape(2, 3)] * 2)


def test_weight_of_unknown_shape():
    mod = module_of(op.add, type_of(X), relax.TensorType(dtype="float32", ndim=1))
    mod["main"] = mod["main"].with_attr("num_input", 1)
    assert_array_equal(compiled(mod)(X, X), X + X)


def test_function_without_a_symbol_can_be_called():
    mod = module_of(op.abs, type_of(X))
    mod["main"] = mod["main"].without_attr("global_symbol")
    assert_array_equal(compiled(mod)(X), abs(X))


def test_kernel_whose_symbol_is_main():
    def body(x):
        source = te.placeholder([6], "float32")
        kernel = te.create_prim_func([source, te.compute([6], lambda i: source[i] * 2)])
        return op.abs(
            relax.call_tir(relax.BlockBuilder.current().add_func(kernel, "double"), [x], x.ty)
        )

    assert_array_equal(evaluate(body, X), abs(2 * X))


@I.ir_module
class Kernels:
    @T.prim_func(private=True, s_tir=True)
    def blockless(a: T.Buffer((6,), "float32"), b: T.Buffer((6,), "float32")):
        for i in range(6):
            b[i] = a[5 - i]

    @T.prim_func(private=True, s_tir=True)
    def almost_a_copy(a: T.Buffer((6,), "float32"), b: T.Buffer((6,), "float32")):
        for i in range(6):
            with T.sblock("copy"):
                vi = T.axis.spatial(6, i)
                b[vi] = a[vi]
        with T.sblock("first"):
            b[0] = T.float32(0)

    @T.prim_func(private=True, s_tir=True)
    def scheduled(a: T.Buffer((6,), "float32"), b: T.Buffer((6,), "float32")):
        for i in T.parallel(3):
            for j in T.unroll(2):
                with T.sblock("double"):
                    vi = T.axis.spatial(6, i * 2 + j)
                    b[vi] = a[vi] * T.float32(2)

    @T.prim_func(private=True, s_tir=True)
    def increment(a: T.Buffer((6,), "float32")):
        for i in range(6):
            with T.sblock("increment"):
                vi = T.axis.spatial(6, i)
                a[vi] = a[vi] + T.float32(1)


def call(name, x):
    kernel = relax.BlockBuilder.current().add_func(Kernels[name], name)
    if name == "increment":
        return relax.call_tir_inplace(kernel, [x], [0], type_of(X))
    return relax.call_tir(kernel, [x], type_of(X))


@pytest.mark.parametrize(
    ("name", "expected"),
    [("blockless", X[::-1]), ("almost_a_copy", [0, *X[1:]]), ("scheduled", 2 * X)],
)
def test_kernel_between_ops(name, expected):
    result = evaluate(lambda x: op.cumsum(op.abs(call(name, op.negative(x)))), X)
    assert_allclose(result, np.abs(expected).cumsum(), rtol=1e-6)
    assert_allclose(evaluate(lambda x: op.cumsum(call(name, x)), X), np.cumsum(expected), atol=1e-6)


@pytest.mark.parametrize("exec_mode", ["bytecode", "compiled"])
def test_private_kernel_that_is_called_by_name(exec_mode):
    mod = module_of(lambda x: relax.call_dps_packed("blockless", [x], x.ty), type_of(X))
    mod["blockless"] = Kernels["blockless"]
    build = functools.partial(tvmx.build, exec_mode=exec_mode)
    assert_array_equal(compiled(mod, build)(X), X[::-1])


def test_scheduled_kernel_is_left_alone():
    mod = module_of(lambda x: op.exp(call("scheduled", op.abs(x))), type_of(X))
    assert [kernel.origin for kernel in kernels(mod) if "scheduled" in kernel.name] == ["user"]
    loops = []
    tvm_ffi.structural_walk(tvmx.get_pipeline("llvm")(mod)["scheduled"], (tirx.For, loops.append))
    kinds = {(loop.kind, int(loop.extent)) for loop in loops}
    assert kinds == {(tirx.ForKind.PARALLEL, 3), (tirx.ForKind.UNROLLED, 2)}


@pytest.mark.parametrize(
    ("scratch", "expected"),
    [
        (op.zeros_like, 0 * X),
        (lambda x: op.reshape(x, [6]), X),
        (lambda x: op.astype(x, "float32"), X),
    ],
)
def test_in_place_call_changes_no_input_and_no_constant(scratch, expected):
    mod = module_of(lambda x: call("increment", scratch(x)), type_of(X))
    main, x = (
        relax.VirtualMachine(tvmx.build(mod, "llvm"), tvm.cpu())["main"],
        tvm.runtime.tensor(X),
    )
    for _ in range(2):
        assert_array_equal(main(x).numpy(), expected + 1)
    assert_array_equal(x.numpy(), X)


def test_a_read_stays_before_the_write():
    def body(x):
        builder = relax.BlockBuilder.current()
        first, y = builder.emit(op.abs(x)), builder.emit(op.cumsum(x))
        before = builder.emit(op.negative(y))
        return first + op.cumsum(call("increment", y)) + before

    y = X.cumsum()
    assert_allclose(evaluate(body, X), abs(X) + (y + 1).cumsum() - y, atol=1e-5)


def test_unused_in_place_call_still_runs():
    def body(state):
        relax.BlockBuilder.current().emit(call("increment", state))
        return relax.const(0)

    state = tvm.runtime.tensor(X)
    relax.VirtualMachine(tvmx.build(module_of(body, type_of(X)), "llvm"), tvm.cpu())["main"](state)
    assert_array_equal(state.numpy(), X + 1)


def test_packed_calls_run_in_order_even_if_unused():
    seen = []
    tvm.register_global_func("test.record", lambda x: seen.append(x.numpy()[0]), override=True)

    @I.ir_module
    class Module:
        @R.function(pure=False)
        def main(x: VECTOR):
            first = R.call_packed("test.record", x, ty_args=R.Any)
            with R.dataflow():
                y = R.negative(x)
                unused = R.call_pure_packed("test.record", y, ty_args=R.Any)
                z = y * y
                R.output(z)
            last = R.call_packed("test.record", z, ty_args=R.Any)
            return x

    compiled(Module)(X)
    assert seen == [X[0], -X[0], X[0] ** 2]


def test_callback_that_returns_nothing_runs():
    @I.ir_module
    class Module:
        @R.function
        def main(x: VECTOR, callback: R.Callable((VECTOR,), R.Tuple())):
            callback(R.negative(x))
            return x

    seen = []
    main = relax.VirtualMachine(tvmx.build(Module, "llvm"), tvm.cpu())["main"]
    main(tvm.runtime.tensor(X), seen.append)
    assert_array_equal(seen[0].numpy(), -X)


def test_branch_that_yields_a_scalar():
    @I.ir_module
    class Module:
        @R.function
        def main(flag: R.Tensor((), "bool")):
            if flag:
                number = R.prim_value(5)
            else:
                number = R.prim_value(10)
            return number

    main = relax.VirtualMachine(tvmx.build(Module, "llvm"), tvm.cpu())["main"]
    assert [main(tvm.runtime.tensor(np.array(flag))) for flag in (True, False)] == [5, 10]


def test_broadcast_constant_is_not_expanded():
    def body(x):
        return x + op.exp(op.broadcast_to(relax.const(floats(1, 2048)), (2048, 2048)))

    lowered = tvmx.get_pipeline("llvm")(module_of(body, symbolic(2048, 2048)))
    sizes = []
    tvm_ffi.structural_walk(lowered["main"], (tvm.ir.GenericConst, lambda c: sizes.append(c.value)))
    assert max(np.prod(c.shape) for c in sizes if isinstance(c, tvm.runtime.Tensor)) <= 2048
