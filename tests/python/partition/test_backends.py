import numpy as np
import pytest
import tvm
from tvm import relax
from tvm.script import ir as I
from tvm.script import relax as R
from tvm.script import tirx as T

import tvmx
from partitioned import marked, pattern
from tvmx.partition import RunBackends

X = np.random.default_rng(0).standard_normal((3, 4), "float32")


@I.ir_module
class Module:
    @R.function(private=True)
    def helper(x: R.Tensor(("m", 4), "float32")):
        with R.dataflow():
            y = R.exp(R.reshape(x, (-1,)))
            R.output(y)
        return y

    @R.function
    def main(x: R.Tensor(("n", 4), "float32")):
        with R.dataflow():
            y = R.negative(Module.helper(x))
            R.output(y)
        return y


def exp_for(backend):
    return [(f"{backend}.exp", pattern("exp", arity=1))]


def run(mod):
    vm = relax.VirtualMachine(tvmx.build(mod, "llvm"), tvm.cpu())
    return vm["main"](tvm.runtime.tensor(X)).numpy()


def test_a_region_in_a_private_function_goes_to_its_generator():
    @tvm.register_global_func("relax.ext.doubling", override=True)
    def generate(regions, options, constant_names):
        # Not exp, so that the result shows who ran the region.
        def double(x, symbols, out):
            out.copyfrom(2 * x.numpy())

        [region] = regions
        tvm.register_global_func(region.attrs["global_symbol"], double, override=True)
        return []

    mod = tvmx.partition(Module, exp_for("doubling"))
    np.testing.assert_allclose(run(mod), -2 * X.ravel())


def test_a_missing_generator_is_named():
    with pytest.raises(Exception, match=r"relax\.ext\.absent"):
        tvmx.build(tvmx.partition(Module, exp_for("absent")), "llvm")


def test_composites_in_no_region_are_compiled_as_usual():
    mod = tvmx.partition(Module, exp_for("absent"), annotate_codegen=False)
    assert marked(mod, "Composite")
    tvm.ir.assert_structural_equal(RunBackends()(mod), Module)
    np.testing.assert_allclose(run(mod), -np.exp(X.ravel()), rtol=1e-5)


def test_inlining_keeps_the_check_on_a_composites_argument():
    @I.ir_module
    class Vague:
        @R.function(private=True)
        def flatten(x: R.Tensor(("n", 4), "float32")):
            R.func_attr({"Composite": "ext.flatten"})
            n = T.int64()
            return R.reshape(x, (n * 4,))

        @R.function
        def main(x: R.Tensor(dtype="float32", ndim=2)):
            return Vague.flatten(x)

    inlined = RunBackends()(Vague)
    relax.analysis.well_formed(inlined)
    assert isinstance(inlined["main"].body.blocks[0].bindings[0], relax.MatchCast)
    assert len(inlined.functions) == 1


def test_a_composite_with_a_branch_stays_as_an_ordinary_function():
    @I.ir_module
    class Branching:
        @R.function(private=True)
        def pick(flag: R.Tensor((), "bool"), x: R.Tensor((3, 4), "float32")):
            R.func_attr({"Composite": "ext.pick", "Primitive": True})
            if flag:
                y = R.exp(x)
            else:
                y = R.sin(x)
            return y

        @R.function
        def main(x: R.Tensor((3, 4), "float32")):
            with R.dataflow():
                y = Branching.pick(R.const(False), x)
                R.output(y)
            return y

    result = RunBackends()(Branching)
    relax.analysis.well_formed(result)
    assert not marked(result, "Composite") + marked(result, "Primitive")
    np.testing.assert_allclose(run(Branching), np.sin(X), rtol=1e-5)
