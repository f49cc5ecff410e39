import numpy as np
import pytest
import tvm
from tvm import relax
from tvm.relax.dpl import is_const, is_tuple, is_tuple_get_item, wildcard
from tvm.relax.transform import FusionPattern

from partitioned import marked, pattern, region_calls, regions_as_functions, run_stock
from tvmx.partition import MergeRegions, Partition, Reason, Report, partition

MATMUL = ("ext.matmul", pattern("matmul"))
MATMUL_ADD = ("ext.matmul_add", pattern("add", pattern("matmul")))
TRANSPOSED = ("ext.transposed", pattern("matmul", wildcard(), pattern("permute_dims", arity=1)))
EXP = ("ext.exp", pattern("exp", arity=1))
SQUARE = 'R.Tensor((4, 4), "float32")'
X, W = np.random.default_rng(0).standard_normal((2, 4, 4), "float32") / 2


def dataflow(*lines):
    return ["with R.dataflow():", *(f"    {line}" for line in lines)]


def module(*lines, params=f"x: {SQUARE}, w: {SQUARE}", before=""):
    body = "".join(f"        {line}\n" for line in lines)
    main = f"    @R.function\n    def main({params}):\n{body}"
    return tvm.script.from_source(f"@I.ir_module\nclass Module:\n{before}{main}")


def graph(*lines, **options):
    return module(*dataflow(*lines, "R.output(out)"), "return out", **options)


def check(mod, patterns, regions=None, inputs=(X, W), **options):
    """Partition, see that no form of the result changes the value, and return the report."""
    report = Report()
    grouped = partition(mod, patterns, False, report=report, **options)
    merged = partition(mod, patterns, **options)
    want = run_stock(mod, *inputs).numpy()
    for result in (grouped, merged):
        relax.analysis.well_formed(result)
        got = run_stock(regions_as_functions(result), *inputs).numpy()
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6)
    assert not marked(merged, "Composite")
    if regions is not None:
        assert region_calls(merged) == regions
    return report


def reasons(report):
    return [(d.pattern, d.reason, d.variable, d.other) for d in report.declined]


LEAKY_TRANSPOSE = graph("wt = R.permute_dims(w)", "y = R.matmul(x, wt)", "out = y - wt")
DENSE = graph("y = R.matmul(x, w)", "out = y + x")


def test_a_transpose_that_is_used_elsewhere_stays_outside():
    report = check(LEAKY_TRANSPOSE, [TRANSPOSED, MATMUL])
    assert report.matched == {"ext.matmul": 1}
    assert reasons(report) == [("ext.transposed", Reason.LEAK, "wt", "out")]
    assert (report.declined[0].function, report.declined[0].root) == ("main", "y")


def test_a_patterns_smaller_alternative_gets_its_turn():
    weight = wildcard()
    either = pattern("matmul", wildcard(), pattern("permute_dims", weight, arity=1) | weight)
    assert check(LEAKY_TRANSPOSE, [("ext.matmul", either)]).matched == {"ext.matmul": 1}


def test_a_bias_computed_from_the_matmul_stays_outside():
    mod = graph("y = R.matmul(x, w)", "bias = R.exp(y)", "out = y + bias")
    report = check(mod, [MATMUL_ADD, MATMUL])
    assert report.matched == {"ext.matmul": 1}
    assert reasons(report) == [("ext.matmul_add", Reason.CYCLE, "y", "bias")]


def test_a_matmul_is_not_its_own_bias():
    report = check(graph("y = R.matmul(x, w)", "out = y + y"), [MATMUL_ADD, MATMUL])
    assert report.matched == {"ext.matmul": 1}
    assert reasons(report) == [("ext.matmul_add", Reason.CYCLE, "y", "")]


def test_a_pattern_may_use_an_intermediate_twice():
    product = wildcard().has_dtype("float32") & pattern("matmul")
    silu = ("ext.silu", pattern("multiply", product, pattern("sigmoid", product, arity=1)))
    mod = graph("y = R.matmul(x, w)", "out = y * R.sigmoid(y)")
    assert check(mod, [silu]).matched == {"ext.silu": 1}


def test_either_operand_of_an_add_may_be_the_match():
    mod = graph("a = R.matmul(x, w)", "b = R.matmul(a, w)", "out = a + b")
    assert check(mod, [MATMUL_ADD, MATMUL]).matched == {"ext.matmul_add": 1, "ext.matmul": 1}


def test_two_matches_that_feed_each_other_are_declined():
    mod = graph(
        "a = R.matmul(x, w)",
        "b = R.matmul(w, x)",
        "c = R.add(a, R.sin(b))",
        "d = R.add(b, R.sin(a))",
        "out = c * d",
    )
    assert check(mod, [MATMUL_ADD, MATMUL]).matched == {"ext.matmul": 2}


@pytest.mark.parametrize(
    "lines",
    [
        [*dataflow("y = R.matmul(x, w)", "z = y + x", "R.output(y, z)"), "return y * z"],
        [
            *dataflow("y = R.matmul(x, w)", "R.output(y)"),
            "s = R.sin(x)",
            *dataflow("z = y + s", "R.output(z)"),
            "return z",
        ],
    ],
    ids=["output", "earlier_block"],
)
def test_an_intermediate_may_not_outlive_its_block(lines):
    report = check(module(*lines), [MATMUL_ADD])
    assert reasons(report) == [("ext.matmul_add", Reason.OUTLIVES_BLOCK, "y", "")]


def test_nothing_moves_past_an_inplace_call():
    clear = """
    @T.prim_func(private=True, s_tir=True)
    def clear(A: T.Buffer((T.int64(4), T.int64(4)))):
        for i, j in T.grid(4, 4):
            with T.sblock("A"):
                vi, vj = T.axis.remap("SS", [i, j])
                A[vi, vj] = T.float32(0)
"""
    mod = graph(
        "y = R.matmul(x, w)",
        f"zero = R.call_tir_inplace(Module.clear, (x,), [0], {SQUARE})",
        "z = y + zero",
        "out = R.exp(z)",
        before=clear,
    )
    report = check(mod, [MATMUL_ADD, MATMUL, ("ext.add", pattern("add")), EXP], regions=2)
    assert reasons(report) == [("ext.matmul_add", Reason.INPLACE, "y", "zero")]


def test_overlapping_matches_of_one_pattern():
    twice = ("ext.twice", pattern("exp", pattern("exp", arity=1), arity=1))
    mod = graph("a = R.exp(-x * x)", "b = R.exp(a)", "out = R.exp(b)")
    assert reasons(check(mod, [twice])) == [("ext.twice", Reason.OVERLAP, "b", "b")]


def test_a_larger_match_replaces_one_that_it_contains():
    product = pattern("matmul")
    patterns = [("ext.dense", pattern("add", product) | product)]
    assert check(DENSE, patterns).matched == {"ext.dense": 1}
    [composite] = marked(partition(DENSE, patterns, False), "Composite")
    assert len(composite.body.blocks[0].bindings) == 2


def test_checks_and_attribute_getters_get_what_tvm_gives_them():
    def seen_by(fuse):
        seen = []

        def look(context):
            product = context.annotated_expr["product"]
            var = context.value_to_bound_var[product]
            seen.append([context.matched_expr, product, var, *context.var_usages[var]])
            seen.append(sorted(v.name for v in context.matched_bindings))
            return True

        product = pattern("matmul")
        entry = FusionPattern(
            "ext.dense",
            pattern("add", product),
            {"product": product},
            look,
            lambda annotated: {"op": annotated["product"].op.name},
        )
        [composite] = marked(fuse([entry], annotate_codegen=False)(DENSE), "Composite")
        return seen, composite

    ours, our_composite = seen_by(Partition)
    stock, stock_composite = seen_by(relax.transform.FuseOpsByPattern)
    assert all(a.same_as(b) for a, b in zip(ours[0], stock[0], strict=True))
    assert ours[1:] == stock[1:]
    tvm.ir.assert_structural_equal(our_composite, stock_composite)


def test_a_check_can_refuse_and_its_exception_comes_through():
    report = check(DENSE, [(*MATMUL_ADD, {}, lambda context: False), MATMUL])
    assert report.matched == {"ext.matmul": 1}
    assert reasons(report) == [("ext.matmul_add", Reason.CHECK, "out", "")]
    with pytest.raises(KeyError, match="absent"):
        partition(DENSE, [(*MATMUL, {}, lambda context: {}["absent"])])


@pytest.mark.parametrize(("bind_constants", "params"), [(True, 1), (False, 2)])
def test_constants_are_bound_or_passed(bind_constants, params):
    mod = graph('out = x + R.const(2, "float32")')
    patterns = [("ext.shift", pattern("add", wildcard(), is_const()))]
    check(mod, patterns, regions=1, bind_constants=bind_constants)
    [composite] = marked(
        partition(mod, patterns, False, bind_constants=bind_constants), "Composite"
    )
    assert len(composite.params) == params


def test_matches_go_through_tuples_and_aliases():
    mod = graph(
        "parts = R.split(x, 2)",
        "top = parts[0]",
        "same = top",
        "pair = (same, w)",
        "out = R.concat(pair)",
    )
    top = is_tuple_get_item(pattern("split", arity=1), 0)
    joined = ("ext.join", pattern("concat", is_tuple([top, wildcard()]), arity=1))
    assert check(mod, [joined]).matched == {"ext.join": 1}
    assert len(partition(mod, [joined], False)["main"].body.blocks[0].bindings) == 1


def test_the_items_of_a_composites_tuple_stay_in_its_region():
    mod = graph("parts = R.split(x, 2)", "a = parts[0]", "b = parts[1]", "out = a + b")
    check(mod, [("ext.split", pattern("split", arity=1)), ("ext.add", pattern("add"))], regions=1)


def test_a_symbol_that_no_input_defines_is_passed():
    params = f'x: R.Tensor(("n", 4), "float32"), w: {SQUARE}'
    mod = graph("flat = R.reshape(x, (-1,))", "out = R.exp(flat)", params=params)
    check(mod, [EXP], regions=1)


def test_regions_split_around_code_that_stays_on_the_host():
    mod = graph("a = R.matmul(x, w)", "b = R.exp(a)", "host = R.sin(b)", "out = R.matmul(b, host)")
    check(mod, [MATMUL, EXP], regions=2)
    check(mod, [MATMUL, EXP], regions=3, merge=False)


def test_a_region_with_several_outputs():
    mod = graph("a = R.matmul(x, w)", "host = R.sin(a)", "b = R.exp(a)", "out = host * b")
    check(mod, [MATMUL, EXP], regions=1)


@pytest.mark.parametrize("flag", [True, False])
def test_merging_in_helpers_and_branches(flag):
    helper = f"""
    @R.function(private=True)
    def helper(x: {SQUARE}):
        with R.dataflow():
            y = R.exp(R.exp(x))
            R.output(y)
        return y
"""
    mod = module(
        *dataflow("y = R.exp(R.matmul(x, x))", "R.output(y)"),
        "if flag:",
        *(f"    {line}" for line in dataflow("t = R.matmul(R.exp(x), y)", "R.output(t)")),
        "    z = t",
        "else:",
        "    z = Module.helper(x)",
        "return z",
        params=f'flag: R.Tensor((), "bool"), x: {SQUARE}',
        before=helper,
    )
    check(mod, [MATMUL, EXP], regions=3, inputs=(np.array(flag), X))
    report = check(mod, [MATMUL, EXP], inputs=(np.array(flag), X), entry_functions=["helper"])
    assert report.matched == {"ext.exp": 2}


def test_a_region_stays_below_the_cast_that_defines_its_symbol():
    mod = module(
        "n = T.int64()",
        *dataflow(
            "a = R.exp(x)",
            'rows = R.match_cast(R.sin(w), R.Tensor((n, 4), "float32"))',
            'ones = R.ones((n, 4), "float32")',
            "out = R.matmul(ones, a)",
            "R.output(out)",
        ),
        "return out",
        params=f'x: {SQUARE}, w: R.Tensor(("m", 4), "float32")',
    )
    check(mod, [MATMUL, EXP, ("ext.ones", pattern("ones", arity=1))], regions=1)


def test_existing_groups_are_left_alone():
    for annotate_codegen in (False, True):
        once = partition(DENSE, [MATMUL_ADD], annotate_codegen)
        tvm.ir.assert_structural_equal(partition(once, [MATMUL], annotate_codegen), once)


def test_composites_from_tvm_can_be_merged():
    stock = relax.transform.FuseOpsByPattern([MATMUL, ("ext.add", pattern("add"))])(DENSE)
    [region] = marked(MergeRegions()(stock), "Codegen")
    assert region.attrs["Codegen"] == "ext"


@pytest.mark.parametrize("prefix", ["cutlass", "cublas"])
def test_tvms_library_tables_by_prefix(prefix):
    half = 'R.Tensor((8, 8), "float16")'
    lines = ["wt = R.permute_dims(w)", "y = R.matmul(x, wt)", "out = y - wt"]
    report = Report()
    mod = partition(graph(*lines, params=f"x: {half}, w: {half}"), prefix, report=report)
    relax.analysis.well_formed(mod)
    assert report.matched == {f"{prefix}.matmul": 1}


@pytest.mark.parametrize(
    ("patterns", "options", "error", "message"),
    [
        ("absent", {}, ValueError, "no registered pattern starts with 'absent'"),
        ([pattern("matmul")], {}, TypeError, "not CallPattern"),
        ([("matmul", pattern("matmul"))], {}, ValueError, "`matmul` names no backend"),
        ([MATMUL], {"entry_functions": ["other"]}, ValueError, "no Relax function `other`"),
    ],
)
def test_bad_arguments(patterns, options, error, message):
    with pytest.raises(error, match=message):
        partition(DENSE, patterns, **options)
