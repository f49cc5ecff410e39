"""Which matmuls go to CUTLASS, and that its code compiles and links. It cannot run here."""

import dataclasses

import pytest
import tvm
from tvm import relax
from tvm.relax import op

import tvmx
from executing import module_of, symbolic
from tvmx.cuda import cutlass
from without_gpu import cubins

CUDA = {"kind": "cuda", "arch": "sm_80"}


def half(*shape):
    return symbolic(*shape, dtype="float16")


def layer(bias, w, x):
    return op.nn.relu(op.add(op.matmul(x, op.permute_dims(w)), bias))


LAYER = module_of(layer, half(256), half(256, 128), half("n", 128))


def regions(mod):
    return [f for f in cutlass.partition(mod).functions.values() if "Codegen" in f.attrs]


def test_a_layer_becomes_one_call():
    (region,) = regions(LAYER)
    gemm = cutlass.read_region(region, uses_tf32=False)
    ranks_and_sizes = [str(region.params[n].ty.shape) for n in (gemm.left, gemm.right, gemm.bias)]
    assert ranks_and_sizes == [str(ty.shape) for ty in (half("n", 128), half(256, 128), half(256))]
    assert dataclasses.astuple(gemm)[1:7] == ("float16", False, 128, 256, True, "relax.nn.relu")


@pytest.mark.parametrize(
    "types",
    [
        (half(8, 128), half(128, 128)),
        (half(128, 132), half(132, 128)),
        (half(128, "k"), half("k", 128)),
        (half(2, 128, 128), half(2, 128, 128)),
        (symbolic(128, 128, dtype="float64"),) * 2,
    ],
    ids=["small", "unaligned", "symbolic", "batched", "float64"],
)
def test_other_matmuls_stay(types):
    assert regions(module_of(op.matmul, *types)) == []


def test_a_residual_is_no_bias():
    (region,) = regions(module_of(lambda x: op.add(op.matmul(x, x), x), half(128, 128)))
    gemm = cutlass.read_region(region, uses_tf32=False)
    assert (gemm.left, gemm.right, gemm.bias) == (0, 0, None)


def test_merged_regions_and_old_gpus_are_refused():
    twice = module_of(lambda x: op.matmul(op.matmul(x, x), x), half(128, 128))
    with pytest.raises(tvmx.CompileError, match="merge=False"):
        tvmx.build(tvmx.partition(twice, cutlass.patterns()), CUDA)
    with pytest.raises(tvmx.CompileError, match="sm_80 or later"):
        tvmx.build(cutlass.partition(twice), {"kind": "cuda", "arch": "sm_75"})


@pytest.mark.skipif(cubins.NVCC is None, reason=cubins.NO_NVCC)
def test_it_compiles_links_and_is_called():
    executable = tvmx.build(cutlass.partition(LAYER), CUDA)
    main = relax.VirtualMachine(executable, tvm.cpu())["main"]
    # With no rows, there is nothing to launch.
    result = main(*(tvm.runtime.empty(s, "float16") for s in [(256,), (256, 128), (0, 128)]))
    assert result.shape == (0, 256)
