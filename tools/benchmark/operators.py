"""Times single operators beside ONNX Runtime, and lists the worst first.

python tools/benchmark/operators.py [FAMILY...]
"""

import argparse
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import onnx
from contestants import Contestant, best_times
from operator_cases import Case, cases

import tvmx

TOLERANCE = 1e-4


def measure(case: Case, contestants: dict[str, Contestant], seconds: float) -> list[float]:
    """Each contestant's seconds for a call, once their results agree."""
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        onnx.save(case.model(), file.name)
        for contestant in contestants.values():
            contestant.load(Path(file.name), case.inputs)
    got, wanted = (contestant.output() for contestant in contestants.values())
    limit = TOLERANCE * np.abs(wanted).max()
    np.testing.assert_allclose(got, wanted, rtol=0, atol=limit, err_msg=str(case))
    return list(best_times(contestants, 2, seconds).values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*")
    parser.add_argument("--threads", type=int, default=tvmx._core.usable_cores())
    parser.add_argument("--seconds", type=float, default=0.1, help="of calls in each turn")
    options = parser.parse_args()
    contestants = {name: Contestant(name, options.threads) for name in ("tvmx", "onnxruntime")}
    rows, families = [], defaultdict(list)
    for case in cases():
        if case.family in (options.families or [case.family]):
            ours, theirs = measure(case, contestants, options.seconds)
            rows.append((theirs / ours, f"{ours * 1e6:.1f} | {theirs * 1e6:.1f} | {case}"))
            families[case.family].append(theirs / ours)
    print("| speedup | tvmx, µs | ONNX Runtime | operator |\n| --- | --- | --- | --- |")
    for speedup, cells in sorted(rows):
        print(f"| {speedup:.2f} | {cells} |")
    print("\n| family | cases | geometric mean | worst |\n| --- | --- | --- | --- |")
    for name in sorted(families, key=lambda name: statistics.geometric_mean(families[name])):
        speedups = families[name]
        mean = statistics.geometric_mean(speedups)
        print(f"| {name} | {len(speedups)} | {mean:.2f} | {min(speedups):.2f} |")


if __name__ == "__main__":
    main()
