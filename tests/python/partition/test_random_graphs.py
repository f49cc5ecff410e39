"""Random graphs against random pattern tables."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from tvm import relax
from tvm.relax.dpl import wildcard

from partitioned import marked, pattern
from tvmx.partition import Report, RunBackends, partition

# Integer ops, so that values compare exactly.
OPS = {"add": np.add, "subtract": np.subtract, "matmul": np.matmul, "permute_dims": np.transpose}
ARITY = {"add": 2, "subtract": 2, "matmul": 2, "permute_dims": 1}
INPUTS = list(np.random.default_rng(0).integers(-9, 9, (2, 3, 3), "int32"))


@st.composite
def modules(draw):
    bb = relax.BlockBuilder()
    values = [relax.Var(name, relax.TensorType((3, 3), "int32")) for name in "xw"]
    with bb.function("main", list(values)):
        for _ in range(draw(st.integers(1, 2))):
            visible = list(values)
            with bb.dataflow():
                for remaining in reversed(range(draw(st.integers(2, 14)))):
                    name = draw(st.sampled_from(list(OPS)))
                    recent = st.sampled_from(visible[-draw(st.sampled_from([1, 2, 3, 9])) :])
                    call = getattr(relax.op, name)(*(draw(recent) for _ in range(ARITY[name])))
                    if remaining == 0 or draw(st.integers(0, 7)) == 7:
                        values.append(bb.emit_output(call))
                        visible.append(values[-1])
                    else:
                        visible.append(bb.emit(call))
        bb.emit_func_output(values[2:])
    return bb.get()


@st.composite
def patterns(draw, depth=3):
    name = draw(st.sampled_from(list(OPS)))
    operands = [
        draw(patterns(depth - 1)) if depth > 1 and draw(st.integers(0, 2)) == 0 else wildcard()
        for _ in range(ARITY[name])
    ]
    result = pattern(name, *operands, arity=ARITY[name])
    return result | wildcard() if depth < 3 and draw(st.booleans()) else result


tables = st.lists(st.tuples(st.sampled_from(["a", "b"]), patterns()), min_size=2, max_size=6)


def interpret(mod, function, args):
    """Evaluate in NumPy, in the order of the bindings. A cycle is a KeyError."""
    values = dict(zip(function.params, args, strict=True))

    def evaluate(expr):
        if isinstance(expr, relax.Tuple):
            return [evaluate(field) for field in expr.fields]
        if isinstance(expr, relax.TupleGetItem):
            return evaluate(expr.tuple_value)[expr.index]
        if isinstance(expr, relax.Call):
            operands = [evaluate(arg) for arg in expr.args]
            if isinstance(expr.op, relax.GlobalVar):
                return interpret(mod, mod[expr.op], operands)
            if isinstance(expr.op, relax.Var):
                return interpret(mod, values[expr.op], operands)
            return OPS[expr.op.name.removeprefix("relax.")](*operands)
        return expr if isinstance(expr, relax.Function) else values[expr]

    for block in function.body.blocks:
        for binding in block.bindings:
            values[binding.var] = evaluate(binding.value)
    return evaluate(function.body.body)


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(modules(), tables)
def test_no_tuple_no_cycle_and_no_changed_value(mod, table):
    table = [(f"{backend}.p{i}", entry) for i, (backend, entry) in enumerate(table)]
    report = Report()
    grouped = partition(mod, table, annotate_codegen=False, report=report)
    composites = marked(grouped, "Composite")
    assert {f.attrs["Composite"] for f in composites} == set(report.matched)
    assert all(isinstance(f.ret_ty, relax.TensorType) for f in composites)

    want = interpret(mod, mod["main"], INPUTS)
    for result in (grouped, partition(mod, table), RunBackends()(grouped)):
        relax.analysis.well_formed(result)
        np.testing.assert_array_equal(interpret(result, result["main"], INPUTS), want)
