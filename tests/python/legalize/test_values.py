"""Each op gives NumPy's values, in float32 and in one more dtype that changes from op to op."""

import contextlib
import random

import pytest

import tvmx
from programs import RECIPES, Program, Rejected
from programs.program import ALL_DTYPES

NAMES = list(RECIPES)
BATCH = 8  # ops in one build


@pytest.mark.parametrize("start", range(0, len(NAMES), BATCH), ids=lambda start: NAMES[start])
def test_ops_match_numpy(start):
    program = Program(random.Random(start), "float32")
    program.special = True
    for n, name in enumerate(NAMES[start : start + BATCH], start):
        for program.dtype in ("float32", ALL_DTYPES[1 + n % (len(ALL_DTYPES) - 1)]):
            with contextlib.suppress(Rejected):
                RECIPES[name](program, name)
    program.check(lambda mod: tvmx.build(mod, "llvm"))
