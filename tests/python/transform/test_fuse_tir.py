import numpy as np
import pytest
import tvm
from tvm import relax, te, tirx
from tvm.relax import op

from tvmx.transform import FuseTIR

# Shape-generic kernels with int32 indices.
KERNELS = """
    @T.prim_func(private=True, s_tir=True)
    def ramp(a: T.handle, b: T.handle):
        n = T.int32()
        A, B = T.match_buffer(a, (n,)), T.match_buffer(b, (n,))
        for i in range(n):
            with T.sblock("B"):
                vi = T.axis.spatial(n, i)
                B[vi] = A[vi] + T.Cast("float32", vi * n)

    @T.prim_func(private=True, s_tir=True)
    def mirror_add(a: T.handle, b: T.handle, c: T.handle):
        n = T.int32()
        A, B, C = T.match_buffer(a, (n,)), T.match_buffer(b, (n,)), T.match_buffer(c, (n,))
        for i in range(n):
            with T.sblock("C"):
                vi = T.axis.spatial(n, i)
                C[vi] = A[vi] + B[n - 1 - vi]

    @T.prim_func(private=True, s_tir=True)
    def bump(a: T.handle):
        n = T.int32()
        A = T.match_buffer(a, (n,))
        for i in range(n):
            with T.sblock("A"):
                vi = T.axis.spatial(n, i)
                A[vi] = A[vi] + T.float32(1)

    @T.prim_func(private=True, s_tir=True)
    def both(a: T.handle, b: T.handle, c: T.handle):
        n = T.int32()
        A, B, C = T.match_buffer(a, (n,)), T.match_buffer(b, (n,)), T.match_buffer(c, (n,))
        for i in range(n):
            with T.sblock("BC"):
                vi = T.axis.spatial(n, i)
                B[vi] = A[vi] * T.float32(2)
                C[vi] = T.if_then_else(vi < n - 1, A[vi + 1], T.float32(0))

    @T.prim_func(private=True, s_tir=True)
    def scale(A: T.Buffer((8,)), k: T.float32, B: T.Buffer((8,))):
        for i in range(8):
            with T.sblock("B"):
                vi = T.axis.spatial(8, i)
                B[vi] = A[vi] * k

    @T.prim_func(private=True, s_tir=True)
    def rows(A: T.Buffer((8,)), B: T.Buffer((8,))):
        for i in range(2):
            with T.sblock("row"):
                vi = T.axis.spatial(2, i)
                row = T.match_buffer(A[vi * 4 : vi * 4 + 4], (4,), offset_factor=1)
                for j in range(4):
                    B[vi * 4 + j] = row[3 - j]

    @T.prim_func(private=True, s_tir=True)
    def no_blocks(A: T.Buffer((8,)), B: T.Buffer((8,))):
        for i in range(8):
            B[i] = A[7 - i]

    @T.prim_func(private=True, s_tir=True)
    def scheduled(A: T.Buffer((8,)), B: T.Buffer((8,))):
        T.func_attr({"tirx.is_scheduled": True})
        for i in T.vectorized(8):
            with T.sblock("B"):
                vi = T.axis.spatial(8, i)
                B[vi] = -A[vi]
"""
KERNEL_MODULE = tvm.script.from_source("@I.ir_module\nclass Module:" + KERNELS)


def tensor(*shape):
    return relax.TensorType(shape, "float32")


class Group:
    """Builds a module whose main function is one call of a primitive function."""

    def __init__(self):
        self.builder = relax.BlockBuilder()

    def call(self, name, *args, out=None, inplace=None):
        kernel = self.builder.add_func(KERNEL_MODULE[name], name)
        out = args[0].ty if out is None else out
        if inplace is None:
            return self.builder.emit(relax.call_tir(kernel, args, out))
        return self.builder.emit(relax.call_tir_inplace(kernel, args, inplace, out))

    def module(self, body, *types):
        bb = self.builder
        params = [relax.Var(f"x{i}", ty) for i, ty in enumerate(types)]
        with bb.function("group", params, {"Primitive": True}, private=True):
            with bb.dataflow():
                result = bb.emit_output(body(self, *params))
            group = bb.emit_func_output(result)
        bb.update_func(group, relax.utils.copy_with_new_vars(bb.get()[group]))
        params = [relax.Var(f"x{i}", ty) for i, ty in enumerate(types)]
        with bb.function("main", params):
            with bb.dataflow():
                result = bb.emit_output(group(*params))
            bb.emit_func_output(result)
        return relax.transform.LegalizeOps()(bb.get())


def to_numpy(value):
    return [value.numpy()] if hasattr(value, "numpy") else [a for v in value for a in to_numpy(v)]


def run(mod, *shapes):
    """Run main on fixed inputs, and return its outputs and what became of the inputs."""
    rng = np.random.default_rng(0)

    def make(shape):
        if isinstance(shape, list):
            return [make(field) for field in shape]
        return tvm.runtime.tensor(rng.standard_normal(shape).astype("float32"))

    args = make(list(shapes))
    result = relax.VirtualMachine(relax.build(mod, "llvm"), tvm.cpu())["main"](*args)
    return to_numpy([result, args])


def kernels(mod):
    return [f for f in mod.functions.values() if isinstance(f, tirx.PrimFunc)]


def check_fuses(mod, *shapes, count=1, reference=None):
    """Fuse, and compare with stock TVM running the kernels one by one."""
    fused = FuseTIR()(mod)
    relax.analysis.well_formed(fused)
    assert len(kernels(fused)) == count
    assert len(fused.functions) == count + 1
    for got, want in zip(run(fused, *shapes), run(reference or mod, *shapes), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5)
    return fused


def group_ops(mod):
    passes = relax.transform
    steps = [passes.LegalizeOps(), passes.AnnotateTIROpPattern(), passes.FuseOps()]
    return tvm.transform.Sequential(steps)(mod)


def two_shapes(g, x, y):
    return op.concat([g.call("ramp", x), g.call("ramp", y)])


def several_outputs(g, x):
    pair = g.call("both", g.builder.emit(op.exp(x)), out=[x.ty, x.ty])
    return relax.Tuple([op.negative(pair[1]), pair[0]])


def odd_results(g, x):
    y = g.call("ramp", x)
    return relax.Tuple([y, relax.Tuple([x, y])])


def inplace_on_intermediate(g, x):
    return op.exp(g.call("bump", g.builder.emit(op.sin(x)), inplace=0))


def inplace_beside_new_output(g, x):
    return relax.Tuple([g.builder.emit(op.exp(x)), g.call("bump", x, inplace=0)])


BODIES = {
    "kernel_then_op": lambda g, x: op.exp(g.call("ramp", x) * relax.const(0.01)),
    "op_then_kernel": lambda g, x: g.call("ramp", g.builder.emit(op.negative(x))),
    "same_kernel_twice": lambda g, x: g.call("ramp", g.call("ramp", x)),
    "output_used_twice": lambda g, x: op.multiply(y := g.call("ramp", x), y),
    "argument_passed_twice": lambda g, x: g.call("mirror_add", y := g.call("ramp", x), y),
    "several_outputs": several_outputs,
    "repeated_and_nested_results": odd_results,
    "inplace_on_input": lambda g, x: g.call("bump", g.call("bump", x, inplace=0), inplace=0),
    "inplace_then_op": lambda g, x: op.exp(g.call("bump", x, inplace=0)),
    "inplace_on_intermediate": inplace_on_intermediate,
    "inplace_beside_new_output": inplace_beside_new_output,
}


@pytest.mark.parametrize("extent", [8, "n"])
@pytest.mark.parametrize("name", BODIES)
def test_generic_int32_kernels_fuse(name, extent):
    extent = tirx.Var(extent, "int64") if isinstance(extent, str) else extent
    check_fuses(Group().module(BODIES[name], tensor(extent)), (8,))


def test_one_kernel_at_two_shapes():
    check_fuses(Group().module(two_shapes, tensor(3), tensor(tirx.Var("n", "int64"))), (3,), (5,))


def test_scalar_arguments():
    def body(g, x):
        return op.exp(g.call("scale", x, tirx.const(0.5, "float32")))

    check_fuses(Group().module(body, tensor(8)), (8,))


def test_matched_buffers():
    check_fuses(Group().module(lambda g, x: op.exp(g.call("rows", x)), tensor(8)), (8,))


def test_only_the_used_fields_of_a_tuple_are_passed():
    def body(g, pair):
        return g.call("mirror_add", g.builder.emit(pair[1]), g.builder.emit(pair[1]))

    mod = Group().module(body, relax.TupleType([tensor(2), tensor(8)]))
    [kernel] = kernels(check_fuses(mod, [(2,), (8,)]))
    assert len(kernel.params) == 2


def test_a_block_keeps_every_region_that_it_reads():
    mod = Group().module(lambda g, x: g.call("mirror_add", x, x), tensor(8))
    schedule = tvm.s_tir.Schedule(kernels(FuseTIR()(mod))[0])
    assert len(schedule.get(schedule.get_sblock("C")).reads) == 2


@pytest.mark.parametrize("name", ["no_blocks", "scheduled"])
def test_kernels_that_cannot_be_steps_run_alone(name):
    mod = Group().module(lambda g, x: op.exp(g.call(name, x)), tensor(8))
    fused = FuseTIR()(mod)
    assert fused[name].same_as(mod[name])
    calls = [b.value.args[0].name_hint for b in fused["main"].body.blocks[0].bindings[:2]]
    assert calls == [name, "tir_exp"]


def test_a_shape_that_only_the_run_can_check_is_still_checked():
    def body(g, x):
        return op.exp(g.call("rows", x, out=tensor(8)))

    mod = Group().module(body, tensor(tirx.Var("n", "int64")))
    fused = check_fuses(mod, (8,), count=2)
    with pytest.raises(ValueError, match="shape"):
        run(fused, (4,))


def test_a_group_with_no_kernel_is_inlined():
    check_fuses(Group().module(lambda g, x: relax.Tuple([x, x]), tensor(8)), (8,), count=0)


@pytest.mark.parametrize(
    ("shape", "dtype"), [((9,), "float32"), ((8,), "int32"), ((2, 4), "float32")]
)
def test_buffers_that_disagree_name_both_kernels(shape, dtype):
    mod = Group().module(lambda g, x: g.call("rows", g.call("ramp", x)), tensor(8))
    source = te.placeholder(shape, dtype)
    total = te.compute((8,), lambda i: source[(0,) * len(shape)].astype("float32"))
    mod["rows"] = te.create_prim_func([source, total]).without_attr("global_symbol")
    with pytest.raises(ValueError, match=r"cannot fuse `rows` with `ramp`.*float32.*\[8\]"):
        FuseTIR()(mod)


def test_fused_int32_kernels_can_be_scheduled():
    shape = [tirx.IntImm("int32", n) for n in (5, 6)]
    source = te.placeholder(shape)
    shift = te.create_prim_func([source, te.compute(shape, lambda i, j: source[i, j] - 3, "shift")])
    bb, x = relax.BlockBuilder(), relax.Var("x", tensor(5, 6))
    with bb.function("main", [x]):
        with bb.dataflow():
            kernel = bb.add_func(shift.without_attr("global_symbol"), "shift")
            y = bb.emit(relax.call_tir(kernel, (x,), x.ty))
            out = bb.emit_output(y * y)
        bb.emit_func_output(out)
    fused = check_fuses(group_ops(bb.get()), (5, 6), reference=bb.get())

    schedule = tvm.s_tir.Schedule(kernels(fused)[0])
    schedule.compute_inline("shift")
    assert "int32" not in schedule.mod.script()
    assert "range(5" not in schedule.mod.script()


@pytest.mark.parametrize(
    "stretch",
    [lambda x: op.reshape(x, (-1,)), lambda x: op.concat([x, op.ones((1, 4), "float32")])],
    ids=["n*4", "n+1"],
)
def test_a_fused_kernel_fuses_again(stretch):
    bb = relax.BlockBuilder()
    n, m = tirx.Var("n", "int64"), tirx.Var("m", "int64")
    x = relax.Var("x", tensor(m, 4))
    with bb.function("main", [x]):
        with bb.dataflow():
            y = bb.emit(stretch(x))
            # The inner group sees only the stretched extent, so it takes the symbol as a scalar.
            inner_ty = bb.normalize(stretch(relax.Var("x", tensor(n, 4)))).ty
            params = [relax.Var("y", inner_ty), relax.Var("symbols", relax.ShapeType([n]))]
            with bb.function("inner", params, {"Primitive": True}, private=True):
                with bb.dataflow():
                    result = bb.emit_output(op.sin(op.exp(params[0])))
                inner = bb.emit_func_output(result)
            out = bb.emit_output(op.negative(inner(y, relax.ShapeExpr([m]))))
        bb.emit_func_output(out)
    legalized = relax.transform.LegalizeOps()(bb.get())
    once = FuseTIR()(legalized)
    assert len(once["inner"].params) == 3
    # The fused kernel takes in the op after it.
    check_fuses(group_ops(once), (3, 4), count=len(kernels(once)) - 1, reference=legalized)


def test_a_public_group_is_fused_at_its_calls_and_can_still_be_called():
    mod = Group().module(BODIES["op_then_kernel"], tensor(8))
    mod["group"] = mod["group"].with_attr("global_symbol", "group")
    fused = FuseTIR()(mod)
    relax.analysis.well_formed(fused)
    assert "Primitive" not in fused["group"].attrs
    assert len(kernels(fused)) == 3


def test_boolean_and_scalar_tensors():
    def body(g, x):
        return op.where(op.greater(x, op.sum(x)), x, g.call("ramp", x))

    check_fuses(Group().module(body, tensor(8)), (8,))


def test_the_input_module_is_not_changed():
    mod = Group().module(BODIES["op_then_kernel"], tensor(8))
    before = mod.script()
    FuseTIR()(mod)
    assert mod.script() == before


def test_a_module_with_no_groups_does_not_change():
    tvm.ir.assert_structural_equal(FuseTIR()(KERNEL_MODULE), KERNEL_MODULE)
