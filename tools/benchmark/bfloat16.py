"""Times tvmx in bfloat16 beside the float32 engines, and beside OpenVINO in bfloat16.

python tools/benchmark/bfloat16.py [SET_OR_MODEL...]
"""

import argparse
import statistics
from pathlib import Path

from contestants import Contestant, best_times
from models import PEERS, SETS, error_of, exported

import tvmx

OURS, RIVAL = "tvmx.bfloat16", "openvino.bfloat16"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["main", "further"])
    parser.add_argument("--folder", type=Path, default=Path("models"))
    parser.add_argument("--threads", type=int, default=tvmx._core.usable_cores())
    options = parser.parse_args()
    contestants = {
        name: Contestant(name, options.threads) for name in (OURS, RIVAL, "tvmx", *PEERS)
    }
    print(
        "| model | ms | speedup on tvmx in float32 | on the faster float32 peer "
        f"| on OpenVINO in bfloat16 | error | OpenVINO's error |\n|{' --- |' * 7}"
    )
    rows = []
    for name in (name for group in options.names for name in SETS.get(group, [group])):
        for contestant in contestants.values():
            contestant.load(*exported(name, options.folder))
        exact = contestants["onnxruntime"].output()
        errors = [f"{error_of(contestants[e].output(), exact):.1e}" for e in (OURS, RIVAL)]
        seconds = best_times(contestants, rounds=3, seconds=0.5)
        others = seconds["tvmx"], min(seconds[peer] for peer in PEERS), seconds[RIVAL]
        rows.append([other / seconds[OURS] for other in others])
        cells = [name, f"{seconds[OURS] * 1e3:.3g}", *(f"{x:.2f}" for x in rows[-1]), *errors]
        print(f"| {' | '.join(cells)} |", flush=True)
    means = (f"{statistics.geometric_mean(column):.2f}" for column in zip(*rows, strict=True))
    print(f"| geometric mean | | {' | '.join(means)} | | |")


if __name__ == "__main__":
    main()
