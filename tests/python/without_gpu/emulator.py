"""Runs the CUDA source that TVM generates on the CPU, thread by thread.

A build for `target()` goes through every step of a real CUDA build. Only the last differs: the C++
compiler takes the source in place of nvcc. Its tensors live on `DEVICE`.
"""

import functools
import itertools
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import tvm
import tvm_ffi

import tvmx
from executing import as_numpy
from without_gpu.cubins import KERNELS_START

# A type of device that nothing else uses, so that a real GPU stays usable beside this one.
DEVICE = tvm.device(tvm_ffi.DLDeviceType.kDLVPI)

_HERE = Path(__file__).parent
_FOLDER = tempfile.TemporaryDirectory(prefix="tvmx-emulator-")
_UNCHECKED = "unchecked"
_numbers = itertools.count()
_generate_cuda = tvm.get_global_func("target.build.cuda")

sources = []  # of every build so far


def target(arch="sm_80", libs=(), checked=True, **limits):
    """A `checked` kernel raises an error on a race or a stray access, and is far slower."""
    libs = [*libs, *([] if checked else [_UNCHECKED])]
    device_type = int(DEVICE.dlpack_device_type())
    return tvm.target.Target(
        {"kind": "cuda", "arch": arch, "libs": libs, "target_device_type": device_type, **limits}
    )


def compiled(mod, for_target=None):
    """Return a function from arrays to arrays."""
    main = tvm.relax.VirtualMachine(tvmx.build(mod, for_target or target()), DEVICE)["main"]
    return lambda *xs: as_numpy(main(*(tvm.runtime.tensor(np.asarray(x), DEVICE) for x in xs)))


def load(source, launch_axes, checked=True):
    """Return a module of the kernels in `source`. `launch_axes` has each one's thread tags."""
    code = source[source.index(KERNELS_START) :]
    code = re.sub(r"__shared__ (alignas\(\d+\) )?(.*);", r"\1static \2 = {};", code)
    for name, tags in launch_axes.items():
        axes = "".join(
            tag[-1].upper() if tag.startswith("block") else tag[-1] for tag in tags if "Idx" in tag
        )
        code += f'\nEXPORT({name}, "{axes}")'
    options = ["-O1", "-fsanitize=thread,alignment,bounds"] if checked else ["-O2"]
    options += ["-include", _HERE / "language.h", "-fno-strict-aliasing", "-w", "-nodefaultlibs"]
    return tvm_ffi.load_module(_compile(code, *options, _device(), "-lm", "-lc", "-lgcc"))


@functools.cache
def _device():
    return _compile((_HERE / "device.cc").read_text(), "-O1")


def _compile(code, *options):
    library = Path(_FOLDER.name, f"{next(_numbers)}.so")
    command = ["g++", "-std=c++20", "-shared", "-fPIC", f"-I{_HERE}", "-o", library]
    command += ["-xc++", "-", "-xnone", *options]
    done = subprocess.run(command, input=code, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"g++ rejects the kernels:\n{done.stderr[:1000]}")
    return str(library)


@tvm.register_global_func("target.build.cuda", override=True)
def _generate(mod, target):
    module = _generate_cuda(mod, target)
    if target.get_target_device_type() != DEVICE.dlpack_device_type():
        return module
    sources.append(module.inspect_source("cuda"))
    attrs = [func.attrs for func in mod.functions.values()]
    axes = {each["global_symbol"]: each["tirx.kernel_launch_params"] for each in attrs}
    return load(sources[-1], axes, _UNCHECKED not in target.attrs["libs"])


tvm.register_global_func("device_api.vpi", tvm.get_global_func("device_api.cpu"))


def _use_graphs_without_a_gpu():
    """Stand in for the VM's CUDA graphs, checking that each replay would find its tensors."""
    invoke, kept = tvm.get_global_func("vm.builtin.invoke_closure"), {}

    def get_cached_alloc(vm, allocate, _):
        if allocate not in kept:
            kept[allocate] = invoke(vm, allocate)
        return kept[allocate]

    def run_or_capture(vm, function, args, *_):
        addresses = [arg.data_ptr() for arg in args if isinstance(arg, tvm.runtime.Tensor)]
        assert kept.setdefault(function, addresses) == addresses
        return invoke(vm, function, *args)

    for function in (get_cached_alloc, run_or_capture):
        tvm.register_global_func(f"vm.builtin.cuda_graph.{function.__name__}", function)


HAS_CUDA_RUNTIME = tvm.get_global_func("device_api.cuda", allow_missing=True) is not None
if not HAS_CUDA_RUNTIME:
    _use_graphs_without_a_gpu()
