import pickle

import pytest
import tvm
from tvm import relax
from tvm.ir.transform import module_pass
from tvm.relax import op
from tvm.script import ir as I
from tvm.script import relax as R
from tvm.script import tirx as T

import tvmx
from executing import module_of, symbolic
from tvmx.driver import Phase, run_phases


def error_of(mod, build=tvmx.build):
    with pytest.raises(tvmx.CompileError) as caught:
        build(mod, "llvm")
    return caught.value


@I.ir_module
class BadPadding:
    @R.function
    def main(x: R.Tensor(("n", 4), "float32")):
        return BadPadding.helper(R.nn.pad(x, [0, 0, 1, 1]))

    @R.function(private=True)
    def helper(x: R.Tensor(("n", 6), "float32")):
        return R.nn.pad(x, [0, 0, 1, 1], pad_mode="mirror")


@pytest.mark.parametrize(
    "build", [tvmx.build, lambda mod, target: relax.build(mod, target, relax_pipeline="tvmx")]
)
def test_error_names_the_phase_the_function_and_the_op(build):
    error = error_of(BadPadding, build)
    call = "relax.nn.pad(float32[n, 6]) -> float32[n, 8]"
    assert (error.phase, error.function, error.op) == ("legalize", "helper", call)
    assert str(error).startswith(f"phase 'legalize' failed in function 'helper' at {call}: ")
    assert isinstance(error.__cause__, ValueError)
    assert "mirror" in str(error.__cause__)


def test_error_can_cross_processes():
    error = error_of(BadPadding)
    copy = pickle.loads(pickle.dumps(error))
    assert (str(copy), copy.function) == (str(error), error.function)


@pytest.mark.parametrize(
    ("ty", "advice"),
    [
        (relax.TensorType(dtype="float32"), "rank of an operand is unknown"),
        (relax.TensorType([4], dtype=None), "dtype of a tensor is unknown"),
    ],
)
def test_op_on_a_tensor_of_unknown_type(ty, advice):
    error = error_of(module_of(op.exp, ty))
    assert error.op.startswith("relax.exp(")
    assert advice in str(error)


def test_shapes_that_cannot_fit():
    mod = module_of(op.gather_elements, symbolic(2, 3), symbolic(2, 5, dtype="int64"))
    assert "the indices are longer than the data on axis 1" in str(error_of(mod))


def test_refused_op():
    mesh = relax.distributed.DeviceMesh([2], tvm.ir.Range(0, 2))
    placement = relax.distributed.Placement.from_text("R")
    mod = module_of(lambda x: op.distributed.annotate_sharding(x, mesh, placement), symbolic(4))
    assert error_of(mod).op.startswith("relax.dist.annotate_sharding(")


def test_kernel_that_llvm_cannot_compile():
    @I.ir_module
    class Module:
        @T.prim_func(private=True, s_tir=True)
        def broken(a: T.Buffer((1,), "float32"), b: T.Buffer((1,), "float32")):
            b[0] = T.fmod(a[0], a[0])

        @R.function
        def main(x: R.Tensor((1,), "float32")):
            return R.call_tir(Module.broken, (R.exp(x),), out_ty=R.Tensor((1,), "float32"))

    error = error_of(Module)
    assert (error.phase, error.function) == ("codegen", "main")
    assert error.op.startswith("broken(float32[1]")
    assert "fmod" in str(error.__cause__)


def test_dump_has_a_file_for_each_phase(tmp_path):
    with tvmx.dump_phases(tmp_path / "dump"):
        tvmx.build(module_of(op.exp, symbolic(4)), "llvm")
    files = sorted((tmp_path / "dump").iterdir())
    phases = [
        "input",
        "normalize",
        "optimize",
        "partition",
        "legalize",
        "fuse",
        "schedule",
        "lower",
    ]
    assert [file.name for file in files] == [f"{n}-{name}.py" for n, name in enumerate(phases)]
    assert ["R.exp(" in file.read_text() for file in files] == [True] * 4 + [False] * 4


def test_verification_names_the_pass_that_broke_the_module(tmp_path):
    @module_pass(opt_level=0, name="DropParameters")
    def drop_parameters(mod, _):
        main = mod["main"]
        return tvm.IRModule({"main": relax.Function([], main.body, main.ret_ty, True, main.attrs)})

    def run():
        phases = [Phase("optimize", drop_parameters)]
        return run_phases(module_of(op.exp, symbolic(4)), tvm.target.Target("llvm"), phases)

    run()
    with (
        tvmx.dump_phases(tmp_path),
        pytest.raises(tvmx.CompileError, match=r"'main': .*DropParameters"),
    ):
        run()
    assert "def main()" in (tmp_path / "1-optimize.py").read_text()
