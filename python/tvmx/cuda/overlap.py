"""Lets each launch start while the one before it is still running, on sm_90 and later.

Its threads then wait until that one has finished, which is quicker than starting only then.
"""

import tvm_ffi
from tvm import tirx
from tvm.backend.cuda.op import cuda_func_call

from tvmx.cuda.fallback import is_launch
from tvmx.kernel.walk import nodes

EARLY_LAUNCH = "tirx.use_programtic_dependent_launch"  # as TVM spells it

# The body hangs on the result, or the compiler could move a read of memory above the wait.
_WAIT = """__device__ __forceinline__ bool tvmx_wait_for_last_launch() {
  int done;
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents; mov.u32 %0, 1;"
      : "=r"(done) : : "memory");
  return done;
}
"""


def with_early_launches(func: tirx.PrimFunc) -> tirx.PrimFunc:
    def waiting(stmt: tirx.AttrStmt) -> tirx.Stmt:
        if not is_launch(stmt) or any(map(is_launch, nodes(stmt.body, tirx.AttrStmt))):
            return stmt
        done = cuda_func_call("tvmx_wait_for_last_launch", source_code=_WAIT, return_type="bool")
        body = tirx.IfThenElse(done, stmt.body, None)
        return tirx.AttrStmt(stmt.node, stmt.attr_key, stmt.value, body)

    body = tvm_ffi.structural_map(func.body, (tirx.AttrStmt, waiting))
    return func.with_body(body).with_attr("tirx.kernel_launch_params", [EARLY_LAUNCH])
