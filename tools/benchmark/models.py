"""Times tvmx beside ONNX Runtime, OpenVINO and stock TVM on whole models, in one run.

    python tools/benchmark/models.py                       # the ten main models
    python tools/benchmark/models.py small resnet50        # sets and models, by name

A model is exported into --folder when it is not there yet.
"""

import argparse
import importlib
import multiprocessing
import statistics
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from contestants import Contestant, best_times

import tvmx

SETS = {
    "main": [
        *("resnet18", "resnet50", "mobilenet_v2", "convnext_tiny", "minilm", "minilm_xenova"),
        *("distilgpt2", "distilgpt2_decode", "dinov2_small", "whisper_tiny_encoder"),
    ],
    # Picked after the kernels were tuned. One that leads to a change moves to "more".
    "further": [
        *("mobilenet_v1", "segformer_b0", "swin_tiny"),
        *("distilbert", "speech2text_encoder", "qwen2"),
    ],
    "more": ["efficientnet_b0", "regnet_y", "poolformer", "vit_small", "wav2vec2", "llama", "unet"],
    "small": ["mlp", "elementwise_chain", "reduction_chain"],
}
PEERS = ("onnxruntime", "openvino")
TOLERANCE = 1e-4


@dataclass(frozen=True)
class Result:
    name: str
    seconds: dict[str, float]
    load_seconds: dict[str, float]
    error: float  # against ONNX Runtime, as a share of its largest value

    @property
    def speedup(self) -> float:
        return min(self.seconds[peer] for peer in PEERS) / self.seconds["tvmx"]


def exported(name: str, folder: Path) -> tuple[Path, dict[str, np.ndarray]]:
    """A model's file and its inputs."""
    path = folder / f"{name}.onnx"
    if not path.with_suffix(".npz").exists():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as exporter:
            exporter.submit(_export, name, folder).result()
    return path, dict(np.load(path.with_suffix(".npz")))


def error_of(got: np.ndarray, wanted: np.ndarray) -> float:
    return float(np.abs(got - wanted).max() / np.abs(wanted).max())


def measure(name: str, contestants: dict[str, Contestant], options: argparse.Namespace) -> Result:
    path, inputs = exported(name, options.folder)
    loads = {engine: each.load(path, inputs) for engine, each in contestants.items()}
    got, wanted = contestants["tvmx"].output(), contestants["onnxruntime"].output()
    seconds = best_times(contestants, options.rounds, options.seconds)
    return Result(name, seconds, loads, error_of(got, wanted))


def _export(name: str, folder: Path) -> None:
    importlib.import_module("zoo").export(name, folder)


def row(result: Result) -> str:
    def milliseconds(engine: str) -> str:
        if engine not in result.seconds:
            return "-"
        return np.format_float_positional(
            result.seconds[engine] * 1e3, 3, fractional=False, trim="-"
        )

    times = [milliseconds(engine) for engine in ("tvmx", *PEERS, "stock")]
    loads = " / ".join(
        f"{result.load_seconds[e]:.1f}" for e in ("tvmx", "stock") if e in result.seconds
    )
    cells = [result.name, *times, f"{result.speedup:.2f}", f"{result.error:.0e}", loads]
    return f"| {' | '.join(cells)} |"


def draw(results: list[Result], path: Path) -> None:
    pyplot = importlib.import_module("matplotlib.pyplot")
    pyplot.rcParams["svg.fonttype"] = "none"
    figure, axes = pyplot.subplots(figsize=(7, 0.8 + 0.28 * len(results)), layout="constrained")
    bars = axes.barh([r.name for r in results], [r.speedup for r in results], color="#3572a5")
    axes.bar_label(bars, fmt="%.2f", padding=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.invert_yaxis()
    axes.margins(x=0.08, y=0.01)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("speed of tvmx, as a multiple of the faster of ONNX Runtime and OpenVINO")
    figure.savefig(path, metadata={"Date": None})


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    known = [*SETS, *(name for names in SETS.values() for name in names)]
    parser.add_argument("names", nargs="*", default="main", choices=known, metavar="NAME")
    parser.add_argument("--folder", type=Path, default=Path("models"))
    parser.add_argument("--threads", type=int, default=tvmx._core.usable_cores())
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.5, help="of calls in each turn")
    parser.add_argument(
        "--no-stock", action="store_true", help="leave out stock TVM, which is slow"
    )
    parser.add_argument("--chart", type=Path, help="draw the speedups in this file")
    options = parser.parse_args()
    columns = (
        "model|tvmx, ms|ONNX Runtime|OpenVINO|stock TVM|speedup|error|compile, s (tvmx / stock)"
    )
    print(f"| {columns.replace('|', ' | ')} |\n|{' --- |' * 8}", flush=True)
    engines = ["tvmx", *PEERS, *([] if options.no_stock else ["stock"])]
    contestants = {engine: Contestant(engine, options.threads) for engine in engines}
    results = []
    for group in [options.names] if isinstance(options.names, str) else options.names:
        measured = []
        for name in SETS.get(group, [group]):
            measured.append(measure(name, contestants, options))
            print(row(measured[-1]), flush=True)
        if group in SETS:
            mean = statistics.geometric_mean(result.speedup for result in measured)
            print(f"| **{group}: geometric mean** | | | | | **{mean:.2f}** | | |", flush=True)
        results += measured
    if options.chart:
        draw(results, options.chart)
    return int(not all(result.error <= TOLERANCE for result in results))


if __name__ == "__main__":
    raise SystemExit(main())
