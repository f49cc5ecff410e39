"""The graph rewrites that every target gets."""

from collections.abc import Sequence

from tvm.ir.transform import Pass, Sequential

from tvmx.transform import merge_views, simplify_ops, sink_views
from tvmx.transform.fold_constants import fold_constants
from tvmx.transform.native import FormDataflow
from tvmx.transform.rewriter import ApplyRules, Rule

RULES: Sequence[Rule] = (
    simplify_ops.name_reshapes,
    merge_views.merge_reshapes,
    fold_constants,
    merge_views.merge_permutes,
    simplify_ops.expand_small_powers,
    simplify_ops.split_into_slices,
    simplify_ops.expand_batch_norm,
    simplify_ops.global_pool_as_mean,
    simplify_ops.raise_scalar_bounds,
    sink_views.sink_interleaving_reshape,
    sink_views.sink_through_elementwise,
    sink_views.sink_reshape_through_softmax,
    sink_views.sink_permute_through_concat,
    sink_views.sink_permute_by_renaming_axes,
)


def SimplifyGraph(extra_rules: Sequence[Rule] = ()) -> Pass:
    """Fold constants, restate operators as simpler ones, and cancel reshapes and transposes."""
    rewrite = ApplyRules([*RULES, *extra_rules], name="tvmx.RewriteGraph")
    return Sequential([rewrite, FormDataflow()], name="tvmx.SimplifyGraph")
