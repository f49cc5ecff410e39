"""Checks and times compiled kernels, here or on an RPC server. This runs in a worker.

A machine's speed drifts, and servers differ, so a candidate is only ever compared with a kernel
that was timed in turns with it.
"""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import tvm

from tvmx._native import core
from tvmx.comparing import difference
from tvmx.tuning.artifact import Artifact
from tvmx.tuning.inputs import Inputs
from tvmx.tuning.processes import SetupError
from tvmx.tuning.remote import Tracker

MARGIN = 0.98  # a winner takes at most this share of the time
_TURN_SECONDS = 0.004
_ROUNDS, _REMATCH_ROUNDS = 3, 15
_HOPELESS_RATIO, _HOPELESS_SECONDS = 5, 0.02  # a kernel this much slower runs only once
_FLUSH = "cache_flush_cpu_non_first_arg"
_FLUSH_CONSTANTS = "tvmx.tuning.flush_constants"


@dataclass(frozen=True)
class Bench:
    """Where and on what a kernel is measured."""

    inputs: Inputs
    device: int  # DLPack's code
    threads: int | None
    cold: tuple[int, ...]  # the parameters that are to come from memory, not from a cache
    tracker: Tracker | None
    timeout: float


@dataclass(frozen=True)
class Baseline:
    seconds: float
    is_finite: bool  # if not, comparing outputs says little


@dataclass(frozen=True)
class Match:
    ratio: float  # of the candidate's time to that of the best kernel so far
    won: bool


def time_default(bench: Bench, default: Artifact) -> Baseline:
    machine = _Machine(bench)
    kernel = machine.load(default)
    outputs, _ = machine.run_once(kernel)
    is_finite = all(np.isfinite(output).all() for output in outputs.values())
    return Baseline(float(np.median(machine.race([kernel], _ROUNDS))), is_finite)


def challenge(bench: Bench, default: Artifact, best: Artifact, candidate: Artifact) -> Match:
    """Raise a ValueError if the candidate's output is not the default kernel's."""
    machine = _Machine(bench)
    reference, newcomer = machine.load(default), machine.load(candidate)
    wanted, default_seconds = machine.run_once(reference)
    got, seconds = machine.run_once(newcomer)
    for position in got.keys() & wanted.keys():
        if got[position].tobytes() == wanted[position].tobytes():
            continue
        found = difference(got[position], wanted[position], None)
        if not found.is_within:
            raise ValueError(f"parameter {position} is off by {found.error:.1e} of its range")
    if seconds > _HOPELESS_RATIO * default_seconds + _HOPELESS_SECONDS:
        return Match(seconds / default_seconds, won=False)

    rivals = [reference] if best == default else [machine.load(best), reference]
    times = machine.race([newcomer, rivals[0]], _ROUNDS)
    if (ratio := float(np.median(times[0] / times[1]))) > MARGIN:
        return Match(ratio, won=False)
    times = machine.race([newcomer, *rivals], _REMATCH_ROUNDS)
    median, upper_quartile = np.quantile(times[0] / times[1:], [0.5, 0.75], axis=1)
    return Match(float(median[0]), bool(median.max() <= MARGIN and upper_quartile.max() < 1))


@dataclass
class _Kernel:
    module: tvm.runtime.Module
    packed: dict[int, tvm.runtime.Tensor]
    seconds: float = _TURN_SECONDS  # the latest time of one call


class _Machine:
    def __init__(self, bench: Bench) -> None:
        self._cold = bench.cold
        self._session = bench.tracker and bench.tracker.session(bench.timeout)
        if self._session:
            self._device, self._flush = self._session.device(bench.device), _FLUSH
        else:
            self._device, self._flush = tvm.runtime.device(bench.device), _FLUSH_CONSTANTS
            tvm.register_global_func(_FLUSH_CONSTANTS, self._flush_constants, override=True)
            core.set_threads(bench.threads)
        if not self._device.exist:
            raise SetupError(f"there is no device {self._device} to measure on. See rpc=")
        self._arrays = [bench.inputs.array(i) for i in range(len(bench.inputs.params))]
        self._tensors = [tvm.runtime.tensor(array, self._device) for array in self._arrays]

    def load(self, artifact: Artifact) -> _Kernel:
        if self._session:
            self._session.upload(str(artifact.library))
            module = self._session.load_module(artifact.library.name)
        else:
            module = tvm.runtime.load_module(str(artifact.library))
        packed = artifact.packed.items()
        return _Kernel(module, {i: tvm.runtime.tensor(np.load(f), self._device) for i, f in packed})

    def run_once(self, kernel: _Kernel) -> tuple[dict[int, np.ndarray], float]:
        """Return what the parameters hold afterwards, and the time. Any may be an output."""
        plain = {i: t for i, t in enumerate(self._tensors) if i not in kernel.packed}
        for position, tensor in plain.items():
            tensor.copyfrom(self._arrays[position])
        function, start = kernel.module["main"], time.perf_counter()
        function(*self._arguments(kernel))
        self._device.sync()
        seconds = time.perf_counter() - start
        return {position: tensor.numpy() for position, tensor in plain.items()}, seconds

    def race(self, kernels: Sequence[_Kernel], rounds: int) -> np.ndarray:
        """Return the seconds of one call, by kernel and round. The order changes each round."""
        times = np.empty((len(kernels), rounds))
        for turn in range(rounds):
            for index in np.roll(range(len(kernels)), turn).tolist():
                times[index, turn] = self._time(kernels[index])
        return times

    def _time(self, kernel: _Kernel) -> float:
        if self._cold:
            repeat = min(math.ceil(_TURN_SECONDS / kernel.seconds), 8)
            options = {"repeat": repeat, "f_preproc": self._flush}
        else:
            options = {"min_repeat_ms": round(_TURN_SECONDS * 1000)}
        timer = kernel.module.time_evaluator("main", self._device, number=1, **options)
        kernel.seconds = max(timer(*self._arguments(kernel)).median, 1e-10)
        return kernel.seconds

    def _arguments(self, kernel: _Kernel) -> list[tvm.runtime.Tensor]:
        return [kernel.packed.get(i, tensor) for i, tensor in enumerate(self._tensors)]

    def _flush_constants(self, *arguments: tvm.runtime.Tensor) -> None:
        """A server has only TVM's function, which flushes the outputs as well."""
        tvm.get_global_func(_FLUSH)(None, *(arguments[position] for position in self._cold))
