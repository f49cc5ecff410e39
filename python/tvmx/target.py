"""Targets, and the facts about their hardware that kernels are shaped by."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from tvm.target import Target, codegen

from tvmx._native import core

TargetLike: TypeAlias = Target | str | Mapping[str, Any] | None

KIB = 1024


@dataclass(frozen=True)
class Isa:
    """A vector instruction set."""

    name: str
    feature: str | None  # what LLVM calls it
    vector_bytes: int
    registers: int
    has_fma: bool


# Best first.
ISAS = (
    Isa("avx512", "avx512f", vector_bytes=64, registers=32, has_fma=True),
    Isa("avx2", "avx2", vector_bytes=32, registers=16, has_fma=True),
    Isa("neon", "neon", vector_bytes=16, registers=32, has_fma=True),
    Isa("baseline", None, vector_bytes=16, registers=16, has_fma=False),
)


@dataclass(frozen=True)
class Cpu:
    """What kernels are tuned for. They are right on any CPU that has the ISA."""

    isa: Isa
    cores: int
    pointer_bits: int = 64
    l1_bytes: int = 32 * KIB
    l2_bytes: int = 512 * KIB

    def lanes(self, element_bytes: int = 4) -> int:
        return self.isa.vector_bytes // element_bytes


def resolve_target(target: TargetLike) -> Target:
    """Return the target to build for: an LLVM target that names no CPU means this machine's."""
    if target is None:
        target = Target.current(allow_none=True) or "llvm"
    given = _as_target(target)
    return Target({**given.export(), **_host_cpu()}) if is_bare(given) else given


def is_bare(target: TargetLike) -> bool:
    """Whether a target is LLVM with no CPU, features or triple of its own."""
    given = _as_target(target)
    names_a_cpu = any(given.attrs.get(key) for key in ("mcpu", "mattr"))
    is_native = given.attrs.get("mtriple", _host_triple()) == _host_triple()
    return given.kind.name == "llvm" and is_native and not names_a_cpu


def _as_target(target: TargetLike) -> Target:
    return target if isinstance(target, Target) else Target(target)


def describe_cpu(target: Target) -> Cpu:
    """Return the facts of an LLVM target. Cache sizes are known for this machine's CPU only."""
    isa = next(
        isa for isa in ISAS if not isa.feature or codegen.llvm_cpu_has_features(isa.feature, target)
    )
    cores = int(target.attrs.get("num-cores", 0)) or core.usable_cores()
    is_host = target.attrs.get("mcpu") == codegen.llvm_get_system_cpu()
    architecture = str(target.attrs.get("mtriple", _host_triple())).split("-")[0]
    return Cpu(
        isa, cores, 64 if "64" in architecture else 32, **(_host_caches() if is_host else {})
    )


@functools.cache
def _host_triple() -> str:
    return str(codegen.llvm_get_system_triple())


@functools.cache
def _host_cpu() -> dict[str, Any]:
    """Name this CPU, less the vector features that its model has and a hypervisor hides."""
    config: dict[str, Any] = {"mcpu": str(codegen.llvm_get_system_cpu())}
    cpuinfo = Path("/proc/cpuinfo")
    flags = set(cpuinfo.read_text().replace("_", "").split()) if cpuinfo.exists() else set()
    if "sse2" in flags:
        model = codegen.llvm_get_cpu_features(Target({"kind": "llvm", **config}))
        maskable = ("avx", "fma", "f16c", "bmi2", "movbe", "gfni", "sse4a", "xop")
        # Linux does not list the AVX10 levels, which only restate other features.
        listed = (name for name in model if name.startswith(maskable) and "avx10" not in name)
        hidden = sorted(name for name in listed if name not in flags)
        if hidden:
            config["mattr"] = [f"-{name}" for name in hidden]
    return config


@functools.cache
def _host_caches() -> dict[str, int]:
    sizes = {}
    for cache in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size"):
        level = int(cache.with_name("level").read_text())
        if level <= 2 and cache.with_name("type").read_text().strip() != "Instruction":
            sizes[f"l{level}_bytes"] = int(cache.read_text().strip().removesuffix("K")) * KIB
    return sizes
