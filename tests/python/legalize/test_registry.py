"""Every op in TVM's registry is lowered, handled by the VM, or refused by name."""

import contextlib
import random

import pytest
import tvm
from tvm import relax

import tvmx
from programs import RECIPES, Program, Rejected
from programs.program import ALL_DTYPES
from tvmx.legalize import REFUSED
from tvmx.legalize.table import LOWERINGS

OPS = sorted(n.removeprefix("relax.") for n in tvm.ir.Op.list_op_names() if n.startswith("relax."))

# Not kernels: the VM runs these, or the passes that lower to it consume them.
VM_OPS = [
    "assert_op",
    "builtin.alloc_tensor",
    "call_builtin_with_ctx",
    "call_dps_packed",
    "call_inplace_packed",
    "call_pure_packed",
    "call_py_func",
    "call_tir",
    "call_tir_inplace",
    "invoke_closure",
    "invoke_pure_closure",
    "make_closure",
    "nonzero",
    "null_value",
    "print",
    "shape_of",
    "tensor_to_shape",
    "to_vdevice",
    "unique",
]
VM_FAMILIES = ("vm.", "memory.", "inspect.", "ccl.", "dist.redistribute_replica_to_shard")

# These have no recipe. test_other_ops.py has a test of each.
TESTED_APART = [
    "builtin.stop_lift_params",
    "call_tir_with_grad",
    "grad.avg_pool2d_backward",
    "grad.end_checkpoint",
    "grad.max_pool2d_backward",
    "grad.nll_loss_backward",
    "grad.no_grad",
    "grad.start_checkpoint",
    "hint_on_device",
    "image.affine_grid",
    "image.grid_sample",
    "layout_transform",
    "multinomial_from_uniform",
    "nn.attention_var_len",
    "vision.all_class_non_max_suppression",
    "vision.get_valid_counts",
    "vision.multibox_transform_loc",
    "vision.non_max_suppression",
    "vision.roi_align",
    "vision.roi_pool",
    "wrap_param",
]

WITH_RECIPES = [name for name in OPS if name in RECIPES]


def sample(name, dtypes):
    """Return a program with one use of the op for each dtype that type inference accepts."""
    program = Program(random.Random(name), dtypes[0])
    for program.dtype in dtypes:
        for _ in range(4):
            with contextlib.suppress(Rejected):
                RECIPES[name](program, name)
                break
    return program


def test_each_op_is_accounted_for():
    known = {*WITH_RECIPES, *TESTED_APART, *VM_OPS, *(n.removeprefix("relax.") for n in REFUSED)}
    assert [name for name in OPS if name not in known and not name.startswith(VM_FAMILIES)] == []
    assert {name.removeprefix("relax.") for name in LOWERINGS} <= set(OPS)


@pytest.mark.parametrize("name", WITH_RECIPES)
def test_lowers_for_each_dtype(name):
    mod, _, outputs = sample(name, [*ALL_DTYPES, "float8_e4m3fn"]).finish()
    assert outputs
    lowered = tvmx.transform.LegalizeOps()(tvmx.transform.ResolveShapes()(mod))
    assert relax.analysis.check_well_formed(lowered)
    assert f"R.{name}(" not in lowered["main"].script()


@pytest.mark.parametrize("name", REFUSED)
def test_refused_op_is_documented(name, request):
    assert name in (request.config.rootpath / "docs/numerics.md").read_text()
