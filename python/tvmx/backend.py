"""What a kind of target contributes to the phases."""

from collections.abc import Sequence
from dataclasses import dataclass

from tvm.ir.transform import Pass
from tvm.relax.transform import FusionPattern

from tvmx.transform.rewriter import Rule


@dataclass(frozen=True)
class Backend:
    rewrites: Sequence[Rule] = ()  # graph rules, tried after the common ones
    after_rewrites: Sequence[Pass] = ()  # see the simplified graph
    patterns: Sequence[FusionPattern] = ()  # groups of ops that become one kernel
    before_legalizing: Sequence[Pass] = ()  # see the operators that no pattern took
    before_fusion: Sequence[Pass] = ()  # see one kernel for each operator
    schedule: Sequence[Pass] = ()
    after_planning: Sequence[Pass] = ()  # see every allocation, before it is lowered
