"""Counts how ONNX's backend node tests fare through `tvmx.compile`, exactly as they are written.

Tests of the `_expanded` forms are left out. Each test runs in a process of its own. The exit
status is 1 unless every test is right or refused with one of tvmx's own errors.
"""

import argparse
import collections
import contextlib
import fnmatch
import multiprocessing
import sys
import warnings
from typing import Any

import numpy as np
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx_nodes import as_array, compare

import tvmx

OUTCOMES = ("right", "refused", "wrong", "fails")


def compiled(model: Any, inputs: list[Any], with_constants: bool) -> tvmx.Model:
    """With `with_constants`, make one more trailing input a constant after each refusal."""
    while with_constants and len(model.graph.input) > 1 and isinstance(inputs[-1], np.ndarray):
        with contextlib.suppress(tvmx.ModelError):
            return tvmx.compile(model, threads=1, cache=False)
        name = model.graph.input.pop().name
        model.graph.initializer.append(numpy_helper.from_array(inputs.pop(), name))
    return tvmx.compile(model, threads=1, cache=False)


def run_case(case: Any, with_constants: bool, verbose: bool) -> None:
    """Exit with the index of the outcome."""
    outcome, reason = "right", ""
    try:
        inputs, expected = (list(map(as_array, values)) for values in case.data_sets[0])
        model = compiled(case.model, inputs, with_constants)
        compare(case, model(*inputs), expected)
    except (tvmx.ModelError, tvmx.CompileError) as error:
        outcome, reason = "refused", str(error)
    except Exception as error:  # noqa: BLE001 - counted and shown
        outcome, reason = "wrong" if isinstance(error, AssertionError) else "fails", str(error)
    if verbose or outcome in ("wrong", "fails"):
        print(f"{case.name} {outcome} {' '.join(reason.split())[:250]}", flush=True)
    sys.exit(OUTCOMES.index(outcome))


def outcome_of(case: Any, *options: bool) -> str:
    child = multiprocessing.get_context("fork").Process(target=run_case, args=(case, *options))
    child.start()
    child.join()
    if child.exitcode is None or child.exitcode < 0:
        print(f"{case.name} crashes", flush=True)
        return "crashes"
    return OUTCOMES[child.exitcode]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="names of tests, with wildcards")
    parser.add_argument("--verbose", action="store_true", help="show every test's outcome")
    parser.add_argument(
        "--constants", action="store_true", help="give axes and sizes as constants, as exporters do"
    )
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    counts = collections.Counter(
        outcome_of(case, args.constants, args.verbose)
        for case in collect_testcases()
        if "_expanded" not in case.name
        and any(fnmatch.fnmatch(case.name, pattern) for pattern in args.patterns)
    )
    summary = ", ".join(f"{counts[outcome]} {outcome}" for outcome in (*OUTCOMES, "crashes"))
    print(f"{counts.total()} tests: {summary}")
    return int(counts["right"] + counts["refused"] < counts.total())


if __name__ == "__main__":
    sys.exit(main())
