"""Times each kernel of a model while it runs."""

import statistics
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tvm.runtime import Device, Tensor
from tvm.runtime.vm import VirtualMachine

from tvmx.runtime.manifest import Kernel

_NAME_WIDTH = 48


@dataclass(frozen=True)
class Launch:
    """One run of a kernel. Times are medians over the profiled calls."""

    kernel: str
    seconds: float
    bytes: int  # of all its operands


@dataclass(frozen=True)
class KernelProfile:
    """All runs of a kernel in one call of the model."""

    name: str
    origin: str
    detail: str
    calls: int
    seconds: float
    share: float  # of the time in all kernels
    flops: float | None  # None if the kernel's shapes are dynamic
    bytes: int

    @property
    def gflops(self) -> float | None:
        return self.flops / self.seconds / 1e9 if self.flops else None

    @property
    def gbytes_per_second(self) -> float:
        return self.bytes / self.seconds / 1e9


@dataclass(frozen=True)
class Profile:
    """Print it for a table."""

    kernels: tuple[KernelProfile, ...]  # slowest first
    launches: tuple[Launch, ...]  # in the order that they ran

    @property
    def seconds(self) -> float:
        return sum(kernel.seconds for kernel in self.kernels)

    def chrome_trace(self) -> dict[str, Any]:
        """Return the launches, end to end, in the JSON form that Perfetto and Chrome show."""
        details = {kernel.name: kernel for kernel in self.kernels}
        events, start = [], 0.0
        for launch in self.launches:
            kernel, length = details[launch.kernel], launch.seconds * 1e6
            place = {"ph": "X", "pid": 0, "tid": 0, "ts": start, "dur": length}
            facts = {"schedule": kernel.detail, "bytes": launch.bytes}
            events.append({"name": kernel.name, "cat": kernel.origin, "args": facts, **place})
            start += length
        return {"traceEvents": events}

    def __str__(self) -> str:
        width = min(_NAME_WIDTH, max([6, *(len(kernel.name) for kernel in self.kernels)]))
        lines = [f"{'kernel':<{width}} calls       ms  share GFLOP/s   GB/s  origin"]
        for k in self.kernels:
            # Names that share a long start differ in the number at their end.
            name = k.name if len(k.name) <= width else f"{k.name[: width - 11]}...{k.name[-8:]}"
            gflops = "-" if k.gflops is None else f"{k.gflops:.1f}"
            lines.append(
                f"{name:<{width}} {k.calls:5} {k.seconds * 1e3:8.3f} {k.share:6.1%} "
                f"{gflops:>7} {k.gbytes_per_second:6.1f}  {k.origin} ({k.detail})"
            )
        lines.append(f"{'total':<{width}} {len(self.launches):5} {self.seconds * 1e3:8.3f}")
        return "\n".join(lines)


def profile_calls(
    vm: VirtualMachine,
    device: Device,
    kernels: Sequence[Kernel],
    tensors: Sequence[Tensor],
    seconds: float,
) -> Profile:
    """Call `main` for about so many seconds, and at least once after a call that warms it up."""
    by_name = {kernel.name: kernel for kernel in kernels}
    # Keyed by a launch's place in the call, which differs only if the model branches at random.
    times: dict[tuple[int, str], list[float]] = defaultdict(list)
    sizes: dict[tuple[int, str], int] = {}
    position = 0

    def instrument(function: Any, name: str, is_before: bool, _: Any, *args: Any) -> int:
        nonlocal position
        if not is_before or name not in by_name:
            return 0
        # Run from here, so that the time leaves out the VM's way in and out of Python.
        start = time.perf_counter()
        function(*args)
        if device.type != "cpu":
            device.sync()
        times[position, name].append(time.perf_counter() - start)
        if (position, name) not in sizes:
            operands = [arg for arg in args if isinstance(arg, Tensor)]
            sizes[position, name] = sum(t.numel() * t.dtype.itemsize for t in operands)
        position += 1
        return 1  # the VM skips the call

    main = vm["main"]
    main(*tensors)
    vm.set_instrument(instrument)
    deadline = time.perf_counter() + seconds
    while True:
        position = 0
        main(*tensors)
        if time.perf_counter() >= deadline or not times:
            break
    launches = [Launch(key[1], statistics.median(times[key]), sizes[key]) for key in sorted(times)]
    return Profile(_summed(launches, by_name), tuple(launches))


def _summed(launches: Sequence[Launch], kernels: dict[str, Kernel]) -> tuple[KernelProfile, ...]:
    total = sum(launch.seconds for launch in launches)
    grouped = defaultdict(list)
    for launch in launches:
        grouped[kernels[launch.kernel]].append(launch)
    rows = []
    for kernel, runs in grouped.items():
        seconds = sum(run.seconds for run in runs)
        rows.append(
            KernelProfile(
                name=kernel.name,
                origin=kernel.origin,
                detail=kernel.detail,
                calls=len(runs),
                seconds=seconds,
                share=seconds / total,
                flops=kernel.flops and kernel.flops * len(runs),
                bytes=sum(run.bytes for run in runs),
            )
        )
    return tuple(sorted(rows, key=lambda row: -row.seconds))
