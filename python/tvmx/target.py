"""Targets, and the facts about their hardware that kernels are shaped by."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

import tvm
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
    # The feature that adds dot products of bfloat16 pairs, and their LLVM intrinsic.
    bfloat16_dot: tuple[str, str] | None = None


# Best first.
ISAS = (
    Isa(
        "avx512",
        "avx512f",
        vector_bytes=64,
        registers=32,
        has_fma=True,
        bfloat16_dot=("avx512bf16", "llvm.x86.avx512bf16.dpbf16ps.512"),
    ),
    Isa("avx2", "avx2", vector_bytes=32, registers=16, has_fma=True),
    Isa(
        "neon",
        "neon",
        vector_bytes=16,
        registers=32,
        has_fma=True,
        bfloat16_dot=("bf16", "llvm.aarch64.neon.bfdot"),
    ),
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
    bfloat16_dot: str | None = None  # the intrinsic, if it has its ISA's

    def lanes(self, element_bytes: int = 4) -> int:
        return self.isa.vector_bytes // element_bytes


# Paths that have not run on a GPU yet. A target asks for one by naming it in its `libs`.
OPT_INS = ("tvmx.tensor_cores", "tvmx.tf32", "tvmx.cuda_graphs", "tvmx.early_launches")
TENSOR_CORES, TF32, CUDA_GRAPHS, EARLY_LAUNCHES = OPT_INS
MIN_TENSOR_CORE_ARCH = 80
_MIN_ARCH = {TENSOR_CORES: MIN_TENSOR_CORE_ARCH, TF32: MIN_TENSOR_CORE_ARCH, EARLY_LAUNCHES: 90}
# A target does not say how many multiprocessors it has. These are the A100's and the H100's.
GPU_CORES, OTHER_GPU_CORES = {80: 108, 90: 132}, 80


@dataclass(frozen=True)
class Gpu:
    """The limits that every launch keeps to, and the paths that the target opts in to."""

    max_threads: int  # in a block
    max_blocks: int
    shared_bytes: int
    device_type: int  # DLPack's code
    is_cuda: bool
    has_bfloat16: bool
    cores: int  # multiprocessors. Only the speed depends on it.
    opt_ins: frozenset[str] = frozenset()

    @property
    def shuffle_width(self) -> int:
        """How many threads can swap registers."""
        return 32 if self.is_cuda else 1


def resolve_target(target: TargetLike) -> Target:
    """Return the target to build for. One that names no CPU or GPU means this machine's."""
    if target is None:
        target = Target.current(allow_none=True) or "llvm"
    config = {"kind": target} if isinstance(target, str) else target
    # Left to itself, TVM would settle for sm_50.
    if isinstance(config, Mapping) and config.get("kind") == "cuda" and "arch" not in config:
        return Target({**_host_gpu(), **config})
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
    cpu = Cpu(isa, cores, 64 if "64" in architecture else 32)
    if is_host:
        cpu = replace(cpu, **_host_caches())
    feature, intrinsic = isa.bfloat16_dot or (None, None)
    has_dot = feature and cpu.pointer_bits == 64 and codegen.llvm_cpu_has_features(feature, target)
    return replace(cpu, bfloat16_dot=intrinsic) if has_dot else cpu


def describe_gpu(target: Target) -> Gpu:
    """Return the facts of a GPU target. A limit that it omits is one that all its devices allow."""
    attrs, is_cuda = target.attrs, target.kind.name == "cuda"
    opt_ins = frozenset(str(lib) for lib in attrs.get("libs", ()) if lib.startswith("tvmx."))
    if unknown := opt_ins - set(OPT_INS if is_cuda else ()):
        raise ValueError(f"{min(unknown)!r} is not an option of this target; CUDA has {OPT_INS}")
    arch = architecture_of(target) if is_cuda else 0
    for name in sorted(opt_ins):
        if arch < _MIN_ARCH.get(name, 0):
            raise ValueError(f"{name!r} needs sm_{_MIN_ARCH[name]} or later, not sm_{arch}")
    threads = [attrs[key] for key in ("max_threads_per_block", "max_num_threads") if key in attrs]
    # More than this takes a request for each kernel.
    static_bytes = (48 if is_cuda else 16) * KIB
    return Gpu(
        max_threads=int(min(threads, default=128)),
        max_blocks=2**31 - 1 if is_cuda else 2**16 - 1,
        shared_bytes=min(int(attrs.get("max_shared_memory_per_block", static_bytes)), static_bytes),
        device_type=int(target.get_target_device_type()),
        is_cuda=is_cuda,
        has_bfloat16=arch >= MIN_TENSOR_CORE_ARCH,
        cores=GPU_CORES.get(arch, OTHER_GPU_CORES),
        opt_ins=opt_ins,
    )


def architecture_of(target: Target) -> int:
    """The number in a CUDA target's `arch`: 90 for sm_90a."""
    return int("".join(filter(str.isdigit, target.attrs["arch"])))


def _host_gpu() -> dict[str, Any]:
    device = tvm.cuda()
    if not device.exist:
        raise ValueError(
            "no CUDA device was found to take the architecture from; name one, as in "
            '{"kind": "cuda", "arch": "sm_80"} or "nvidia/nvidia-a100"'
        )
    return dict(Target.from_device(device).export())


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
def _host_caches() -> dict[str, Any]:
    sizes = {}
    for cache in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size"):
        level = int(cache.with_name("level").read_text())
        if level <= 2 and cache.with_name("type").read_text().strip() != "Instruction":
            sizes[f"l{level}_bytes"] = int(cache.read_text().strip().removesuffix("K")) * KIB
    return sizes
