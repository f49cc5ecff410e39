import enum
from collections.abc import Sequence

from tvm.ir.transform import Pass
from tvm.s_tir.meta_schedule import Postproc
from tvm_ffi import Array

def usable_cores() -> int:
    """Count the physical cores that the calling thread's affinity and the CPU quota allow."""

def set_threads(n: int | None) -> None:
    """Run the calling thread's kernels on `n` threads.

    None means TVM_NUM_THREADS if that is set, and else `usable_cores()`. TVM never grows a
    thread's pool, so only a thread's first call can ask for more than `usable_cores()`.
    """

class Reason(enum.Enum):
    """Why a match was declined."""

    LEAK = ...
    """`variable` is also used by `other`, outside the match."""
    CYCLE = ...
    """As LEAK, and the match depends on `other` in turn. Or `variable` is an input as well."""
    OUTLIVES_BLOCK = ...
    """`variable` is visible outside its dataflow block."""
    INPLACE = ...
    """Moving `variable` would reorder the in-place call `other`."""
    OVERLAP = ...
    """`variable` belongs to the same pattern's match that ends in `other`."""
    CHECK = ...
    """The pattern's own check returned False."""

class Declined:
    """A match that was not grouped. Functions and variables are given by name."""

    @property
    def pattern(self) -> str: ...
    @property
    def function(self) -> str: ...
    @property
    def root(self) -> str:
        """The match's result."""
    @property
    def reason(self) -> Reason: ...
    @property
    def variable(self) -> str:
        """The variable at fault."""
    @property
    def other(self) -> str:
        """What `variable` conflicts with, or an empty string."""

class Report:
    """What pattern matching did. Each run that is given the report adds to it."""

    @property
    def matched(self) -> dict[str, int]:
        """How many groups each pattern made."""
    @property
    def declined(self) -> list[Declined]: ...

class MatchOptions:
    def __init__(self, bind_constants: bool, entry_functions: Sequence[str]) -> None: ...

def fuse_by_pattern(patterns: Array, options: MatchOptions, report: Report | None) -> Pass:
    """Make the pass that moves each safe match of `patterns` into a composite function."""

class Step(enum.Enum):
    """What a postproc may skip. Unrolling is always legal."""

    PARALLEL = ...
    VECTORIZE = ...
    DECOMPOSE = ...
    """Moving the start of each reduction out of its loop."""

class Obstacle(enum.Enum):
    """Why a step took fewer loops than it would have, or none."""

    DEPENDENCE = ...
    """One iteration may touch what another writes, or may end the loop."""
    EXTENT = ...
    """The loop's extent is not a constant."""
    BODY = ...
    """The loop holds what cannot be nested in it: a parallel or vector loop, or a `while`."""
    REFUSED = ...
    """TVM's primitive raised, as it does for any block that reads what it writes."""

class Skips:
    """Counts what postprocs skipped, on any thread."""

    @staticmethod
    def shared() -> Skips:
        """The counts of every postproc that was given none of its own."""
    @property
    def counts(self) -> dict[tuple[Step, Obstacle], int]: ...

def parallel_vectorize_unroll(skips: Skips) -> Postproc:
    """Make the postproc. Its clones count in `skips` too."""

def decompose_reductions(skips: Skips) -> Postproc:
    """Make TVM's RewriteReductionBlock, but count a refusal and keep the candidate."""
