"""Plans a kernel's nests so that each matrix product finds its left operand ready in memory."""

from dataclasses import replace

from tvm import ir, tirx

from tvmx.cpu.bfloat16 import BFLOAT16
from tvmx.cpu.builder import Builder
from tvmx.cpu.contraction import Contraction, as_contraction, is_few, unwidened
from tvmx.kernel.axes import is_ragged
from tvmx.kernel.index import Index, as_expr, ceil_div, estimate, same
from tvmx.kernel.inline import plan_nests
from tvmx.kernel.nest import Nest
from tvmx.kernel.stages import Stage, StagedKernel, Tensor, dtype_of

# With less depth or fewer columns, rounding the left operand costs more than pairs save.
MIN_PAIRED_EXTENT = 16


def pairs_pay(rows: Index, columns: Index, depth: Index) -> bool:
    return not is_few(rows) and min(estimate(columns), estimate(depth)) >= MIN_PAIRED_EXTENT


def plan_with_operands(
    b: Builder, kernel: StagedKernel, may_pair: bool = True
) -> tuple[list[Nest], dict[Nest, Contraction]]:
    """Return the nests, and the products among them that a template can take.

    `may_pair` says whether operands may be multiplied as pairs of bfloat16, where the build allows.
    """
    nests = plan_nests(kernel)
    editor = _Editor(StagedKernel(dict(kernel.tensors), list(kernel.stages)))
    keep, paired = set(), set()
    for c in filter(None, (as_contraction(b, nest) for nest in nests)):
        pairs = may_pair and all(b.may_pair(dtype_of(side)) for side in (c.left, c.right))
        if pairs and c.dtype == "float32" and (rounded := editor.pair(c)):
            paired.add(rounded)
        elif dtype_of(c.left) != c.dtype:
            keep.add(editor.widen(c))
        elif c.left_in_place() is None and c.left in c.nest.origins:
            keep.add(c.nest.origins[c.left].tensor)
    if keep or paired:
        nests = plan_nests(editor.kernel, keep | paired)

    def is_ready(c: Contraction) -> bool:
        # In the new plan, a transposing epilogue may have swapped a product's sides.
        left = c.left_in_place()
        return left is not None and (left.tensor in paired or left.tensor.dtype == c.dtype)

    matches = {nest: as_contraction(b, nest) for nest in nests}
    return nests, {nest: c for nest, c in matches.items() if c and is_ready(c)}


class _Editor:
    """Gives products new operands, in stages of their own."""

    def __init__(self, kernel: StagedKernel) -> None:
        self.kernel = kernel

    def widen(self, c: Contraction) -> Tensor:
        stage, left, right = self._parts(c)
        wide = self._copy(stage, left, c.dtype)
        self._replace(stage, wide, right, stage.reduced)
        return self.kernel.tensors[wide.source]

    def pair(self, c: Contraction) -> Tensor | None:
        """Round the left operand, if its last dimension is one of the depth's. Make that even."""
        stage, left, right = self._parts(c)
        tensor = self.kernel.tensors[left.source]
        axis, extent = left.indices[-1], tensor.shape[-1]
        if not (isinstance(axis, ir.Var) and same(stage.reduced.get(axis, -1), extent)):
            return None
        dims = [dim for dim, index in enumerate(right.indices) if index.same_as(axis)]
        if not pairs_pay(c.nest.size(c.rows), c.columns, extent) or len(dims) != 1:
            return None
        even = extent
        if is_ragged(extent, 2):
            even = ceil_div(extent, 2) * 2
            right = self._copy(stage, right, dtype_of(right), {dims[0]: (extent, even)})
        grown = {} if even is extent else {len(left.indices) - 1: (extent, even)}
        is_given = all(other.tensor is not tensor for other in self.kernel.stages)
        is_ready = is_given and tensor.dtype == BFLOAT16 and not grown
        rounded = left if is_ready else self._copy(stage, left, BFLOAT16, grown)
        self._replace(stage, rounded, right, stage.reduced | {axis: even})
        return self.kernel.tensors[rounded.source]

    def _parts(self, c: Contraction) -> tuple[Stage, ir.TensorLoad, ir.TensorLoad]:
        """A product's stage, and its loads of the left and the right operand."""
        tensor = c.nest.origins[c.reduction.result].tensor
        (stage,) = (stage for stage in self.kernel.stages if stage.tensor is tensor)
        first, second = unwidened(stage.value.a), unwidened(stage.value.b)
        in_order = unwidened(c.reduction.term.a).same_as(c.left)
        return (stage, first, second) if in_order else (stage, second, first)

    def _copy(
        self,
        user: Stage,
        load: ir.TensorLoad,
        dtype: str,
        grown: dict[int, tuple[Index, Index]] | None = None,
    ) -> ir.TensorLoad:
        """Load from a cast copy instead. Its `grown` dimensions go on in zeros to a new extent."""
        shape = list(self.kernel.tensors[load.source].shape)
        axes = [tirx.Var(f"i{dim}", "int64") for dim in range(len(shape))]
        value = tirx.BufferLoad(load.source, axes).astype(dtype)
        for dim, (old, shape[dim]) in (grown or {}).items():
            value = tirx.if_then_else(axes[dim] < as_expr(old), value, tirx.const(0, dtype))
        buffer = tirx.decl_buffer(list(map(as_expr, shape)), dtype, "operand", layout=None)
        tensor = self.kernel.tensors[buffer] = Tensor(buffer, tuple(shape), dtype, None)
        stages = self.kernel.stages
        stages.insert(stages.index(user), Stage(tensor, tuple(axes), value, {}, None, None))
        return tirx.BufferLoad(buffer, load.indices)

    def _replace(
        self, stage: Stage, left: ir.Expr, right: ir.Expr, reduced: dict[ir.Var, Index]
    ) -> None:
        term = tirx.Mul(*(side.astype(dtype_of(stage.value)) for side in (left, right)))
        stages = self.kernel.stages
        stages[stages.index(stage)] = replace(stage, value=term, reduced=reduced)
