"""Tunes four kernels with tvmx and with stock MetaSchedule, and times what each finds.

Each search runs in a new process, whose start is on the clock. A search that has finished in
--folder is not run again.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tvm
from tvm import te, tirx, topi
from tvm.ir.utils import derived_object
from tvm.s_tir import meta_schedule as ms
from tvm.script import tirx as T
from tvm.target import Target

import tvmx
from tvmx._native import core
from tvmx.comparing import difference
from tvmx.records.journal import FILE_NAME
from tvmx.target import resolve_target

TRIALS = 64
ROUNDS = 31
TABLE_ROWS = 4096  # indices wrap, since stock makes up any integer and would crash on it


def matmul() -> tirx.PrimFunc:
    a, b = te.placeholder((384, 768), name="a"), te.placeholder((768, 512), name="b")
    return te.create_prim_func([a, b, topi.matmul(a, b)])


def convolution() -> tirx.PrimFunc:
    x, w = te.placeholder((1, 28, 28, 128), name="x"), te.placeholder((3, 3, 128, 128), name="w")
    return te.create_prim_func([x, w, topi.nn.conv2d_nhwc(x, w, 1, 1, 1)])


def embedding_bag() -> tirx.PrimFunc:
    """A weighted sum of rows that are picked at run time."""
    table = te.placeholder((TABLE_ROWS, 128), name="table")
    rows, weights = te.placeholder((512, 24), "int32", "rows"), te.placeholder((512, 24), name="w")
    k = te.reduce_axis((0, 24), "k")
    bags = te.compute(
        (512, 128),
        lambda i, j: te.sum(table[rows[i, k] % TABLE_ROWS, j] * weights[i, k], k),
        name="bags",
    )
    return te.create_prim_func([table, rows, weights, bags])


def gather_then_scan() -> tirx.PrimFunc:
    """Picks rows, then sums them cumulatively in place."""

    @T.prim_func(s_tir=True)
    def main(
        table: T.Buffer((TABLE_ROWS, 256), "float32"),
        rows: T.Buffer((512,), "int32"),
        y: T.Buffer((512, 256), "float32"),
    ) -> None:
        T.func_attr({"tirx.noalias": True})
        for a, b in T.grid(512, 256):
            with T.sblock("gather"):
                i, j = T.axis.remap("SS", [a, b])
                y[i, j] = T.sqrt(T.abs(table[rows[i] % TABLE_ROWS, j]))
        for a in range(511):
            with T.sblock("scan"):
                i = T.axis.opaque(511, a)
                for c in range(256):
                    y[i + 1, c] = y[i + 1, c] + y[i, c]

    return main


KERNELS = {make.__name__: make for make in (matmul, convolution, embedding_bag, gather_then_scan)}


def stock_target() -> Target:
    return Target({**resolve_target("llvm").export(), "num-cores": core.usable_cores()})


def tune_with_tvmx(func: tirx.PrimFunc, folder: Path, on_trial: Callable[[], None]) -> int:
    def trials() -> int:
        file = folder / FILE_NAME  # its first lines are the kernel and the default
        return file.read_bytes().count(b"\n") - 2 if file.exists() else 0

    def watch() -> None:
        while trials() < 1:
            time.sleep(0.05)
        on_trial()

    threading.Thread(target=watch, daemon=True).start()
    tvmx.tune(func, "llvm", folder, TRIALS)
    return trials()


def tune_with_stock(func: tirx.PrimFunc, folder: Path, on_trial: Callable[[], None]) -> int:
    @derived_object
    class Runner(ms.runner.PyRunner):
        """Stock reports a whole batch at once, so the start of its first counts as a trial."""

        def __init__(self) -> None:
            self.stock = ms.runner.LocalRunner()

        def run(self, inputs: list[ms.runner.RunnerInput]) -> list[ms.runner.RunnerFuture]:
            if inputs:
                on_trial()
            return self.stock.run(inputs)

    cores = core.usable_cores()
    options = {"runner": Runner(), "num_tuning_cores": cores, "seed": 1}
    return len(ms.tune_tir(func, stock_target(), str(folder), TRIALS, **options))  # failed or not


TUNERS = {"stock": tune_with_stock, "tvmx": tune_with_tvmx}


def search_here(kernel: str, tuner: str, folder: Path, start: float) -> None:
    firsts: list[float] = []
    trials = TUNERS[tuner](KERNELS[kernel](), folder, lambda: firsts.append(time.time() - start))
    result = {"first": min(firsts, default=None), "trials": trials, "all": time.time() - start}
    (folder / "result.json").write_text(json.dumps(result))


def search(kernel: str, tuner: str, folder: Path) -> str:
    if not (folder / "result.json").exists():
        folder.mkdir(parents=True)
        command = [sys.executable, __file__, "--one", kernel, tuner, str(folder), str(time.time())]
        with (folder / "output.log").open("w") as log:
            subprocess.run(command, stdout=log, stderr=log, check=True)
    result = json.loads((folder / "result.json").read_text())
    first = "never" if result["first"] is None else f"{result['first']:.1f} s"
    rate = result["trials"] * 60 / result["all"]
    return (
        f"first trial {first}, {result['trials']} trials in {result['all']:.0f} s, {rate:.0f}/min"
    )


def race(func: tirx.PrimFunc, folders: dict[str, Path]) -> dict[str, float]:
    """Return the median seconds of each kernel, timed in turns on real indices."""
    database = ms.database.JSONDatabase(work_dir=str(folders["stock"]))
    schedule = ms.tir_integration.compile_tir(database, func, stock_target())
    modules = {
        "stock": tvm.compile(func if schedule is None else schedule.mod, stock_target()).mod,
        "default": tvmx.build(func, "llvm").mod,
        "tvmx": tvmx.build(func, "llvm", database=folders["tvmx"]).mod,
    }
    random, arguments, outputs = np.random.default_rng(0), [], []
    for param in func.params:
        shape, dtype = list(map(int, param.ty.shape)), str(param.ty.dtype)
        values = random.integers(0, TABLE_ROWS, shape) if "int" in dtype else random.random(shape)
        arguments.append(tvm.runtime.tensor(values.astype(dtype)))
    for module in modules.values():
        module["main"](*arguments)
        outputs.append(arguments[-1].numpy())
        assert difference(outputs[-1], outputs[0], None).is_within
    timers = [m.time_evaluator("main", tvm.cpu(), 1, min_repeat_ms=10) for m in modules.values()]
    times = [[timer(*arguments).mean for timer in timers] for _ in range(ROUNDS)]
    return dict(zip(modules, np.median(times, axis=0).tolist(), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels", nargs="*", help=f"some of {', '.join(KERNELS)}")
    parser.add_argument("--folder", type=Path, help="where to keep the searches")
    parser.add_argument("--one", nargs=4, help=argparse.SUPPRESS)
    args = parser.parse_args()
    os.environ["TVM_NUM_THREADS"] = str(core.usable_cores())  # stock would take half
    if args.one:
        search_here(args.one[0], args.one[1], Path(args.one[2]), float(args.one[3]))
        return
    with tempfile.TemporaryDirectory() as temporary:
        for kernel in args.kernels or KERNELS:
            folders = {tuner: Path(args.folder or temporary, kernel, tuner) for tuner in TUNERS}
            print(kernel)
            for tuner, folder in folders.items():
                print(f"  {tuner:<8}{search(kernel, tuner, folder)}", flush=True)
            times = race(KERNELS[kernel](), folders).items()
            print("  " + ", ".join(f"{name} {seconds * 1e6:.1f} us" for name, seconds in times))


if __name__ == "__main__":
    main()
