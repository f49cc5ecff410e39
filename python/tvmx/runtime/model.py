"""A compiled model that is called with arrays."""

import functools
import operator
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tvm
from tvm.runtime import Module, Tensor
from tvm.runtime.vm import VirtualMachine

from tvmx._native import core
from tvmx.runtime.arrays import CPU, as_array, as_tensor, flatten, has_dlpack_type
from tvmx.runtime.files import PathLike
from tvmx.runtime.linking import jit
from tvmx.runtime.machine import obstacle
from tvmx.runtime.manifest import Manifest
from tvmx.runtime.pages import STREAMED_WEIGHTS, prefer_huge_pages, release_freed_memory
from tvmx.runtime.profile import Profile, profile_calls
from tvmx.runtime.saved import SavedModel, write_model
from tvmx.runtime.signature import TensorSpec, check_inputs, in_order

# TVM's allocator keeps every block for another of the same size, so new shapes only add to it.
_SHAPES_BEFORE_RELEASE = 32
_TYPE = operator.attrgetter("shape", "dtype")


class Model:
    """Call it with arrays, by position or by name. It returns a list of NumPy arrays.

    `tvmx.compile` and `tvmx.load` make one. Several threads may call it at once.
    """

    def __init__(self, code: Module | SavedModel, manifest: Manifest, threads: int | None) -> None:
        self.manifest = manifest
        self.inputs, self.outputs = manifest.inputs, manifest.outputs
        self._code, self._threads = code, checked_threads(threads)
        self._device = tvm.device(manifest.device_type, 0)
        self._as_tensor = functools.partial(as_tensor, self._device, manifest.writes_inputs)
        self._local = threading.local()
        self._names = tuple(spec.name for spec in self.inputs)
        self._seen_types: set[tuple[Any, ...]] = set()
        self._last_types: tuple[Any, ...] | None = None
        # NumPy arrays of the shapes and dtypes that last passed the checks need no others.
        self._passed: list[tuple[int, Any, Any]] = [(0, None, None)] if self.inputs else []
        self._takes_numpy = self._is_numpy(self.inputs)
        self._gives_numpy = self._is_numpy(self.outputs) and not manifest.shared_outputs
        self._obstacle = obstacle(manifest.architecture, manifest.cpu_features)
        if self._obstacle is None and not self._device.exist:
            self._obstacle = f"it needs the device {self._device}, which was not found"

    def __call__(self, /, *args: Any, **named: Any) -> list[np.ndarray]:
        # A small model takes a microsecond, so the common case stays within this function.
        if named and not args and tuple(named) == self._names:
            args = tuple(named.values())
        elif named or len(args) != len(self._names):
            args = in_order(self.inputs, args, named)
        for index, shape, dtype in self._passed:
            value = args[index]
            if not (
                type(value) is np.ndarray
                and value.shape == shape
                and value.dtype == dtype
                and value.flags.carray
            ):
                args = self._as_tensors(args)
                break
        try:
            main = self._local.main
        except AttributeError:
            main = self._start_thread()
        core.set_threads(self._threads)
        result = main(*args)
        if self._gives_numpy and type(result) is Tensor:
            return [np.from_dlpack(result)]
        return [
            np.from_dlpack(x) if self._gives_numpy and type(x) is Tensor else as_array(x)
            for x in self._own(result)
        ]

    def call_with_tensors(self, /, *args: Any, **named: Any) -> list[Tensor]:
        """Return TVM's tensors, which stay on the model's device and go anywhere by DLPack."""
        if named or len(args) != len(self._names):
            args = in_order(self.inputs, args, named)
        tensors = self._as_tensors(args)
        main = getattr(self._local, "main", None) or self._start_thread()
        core.set_threads(self._threads)
        return self._own(main(*tensors))

    def profile(self, /, *args: Any, **named: Any) -> Profile:
        """Call the model for about half a second, and return the time of each kernel."""
        tensors = self._as_tensors(in_order(self.inputs, args, named))
        core.set_threads(self._threads)
        return profile_calls(self._new_vm(), self._device, self.manifest.kernels, tensors, 0.5)

    def save(self, path: PathLike, compiler: str | None = None) -> None:
        """Write the model as one file, which replaces any other atomically.

        `compiler` is the command of the C compiler that links it, if not the usual one.
        """
        if isinstance(self._code, SavedModel):
            self._code.copy_to(path)
        else:
            write_model(self._code, self.manifest, path, compiler)

    def prepare(self) -> "Model":
        """Load or generate the machine code now, unless it is for another machine."""
        if self._obstacle is None:
            self._start_thread()
            release_freed_memory()
        return self

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, specs)) for specs in (self.inputs, self.outputs))
        return f"<tvmx.Model ({inputs}) -> ({outputs})>"

    @functools.cached_property
    def _module(self) -> Module:
        if self._obstacle:
            raise RuntimeError(f"this model cannot run here: {self._obstacle}")
        if not isinstance(self._code, SavedModel):
            return jit(self._code)
        module = self._code.load()
        if module["has_function"](STREAMED_WEIGHTS):
            for weights in VirtualMachine(module, self._device)[STREAMED_WEIGHTS]():
                prefer_huge_pages(weights)
        return module

    def _new_vm(self) -> VirtualMachine:
        return VirtualMachine(self._module, self._device)

    def _start_thread(self) -> Callable[..., Any]:
        """A VM holds the state of a call, so each thread has its own. They share the weights."""
        self._local.vm = self._new_vm()
        self._local.main = self._local.vm["main"]
        return self._local.main

    def _own(self, result: Any) -> list[Any]:
        """Return the outputs, so that writing to one changes no input, weight or other output."""
        outputs = [result] if type(result) is Tensor else list(flatten(result))
        for index in self.manifest.shared_outputs:
            if isinstance(outputs[index], Tensor):
                outputs[index] = outputs[index].copyto(outputs[index].device)
        return outputs

    def _is_numpy(self, specs: Sequence[TensorSpec]) -> bool:
        return self._device == CPU and all(
            spec.dtype != "unknown" and has_dlpack_type(np.dtype(spec.dtype)) for spec in specs
        )

    def _as_tensors(self, args: Sequence[Any]) -> tuple[Tensor, ...]:
        tensors = tuple(map(self._as_tensor, args, self.inputs))
        types = tuple(map(_TYPE, tensors))
        if types != self._last_types:
            self._admit(tensors, types)
        return tensors

    def _admit(self, tensors: Sequence[Tensor], types: tuple[Any, ...]) -> None:
        """Check inputs of other shapes or dtypes than the last call's."""
        if types not in self._seen_types:
            given = [TensorSpec("", tuple(shape), str(dtype)) for shape, dtype in types]
            check_inputs(self.inputs, given, self.manifest.limits)
            if len(self._seen_types) >= _SHAPES_BEFORE_RELEASE:
                self._seen_types.clear()
                tvm.get_global_func("vm.builtin.memory_manager.clear")()
            self._seen_types.add(types)
        self._last_types = types
        if self._takes_numpy and all(tensor.numel() for tensor in tensors):
            self._passed = [
                (index, tuple(shape), np.dtype(str(dtype)))
                for index, (shape, dtype) in enumerate(types)
            ]


def load(path: PathLike, threads: int | None = None) -> Model:
    """Open a file that `Model.save` wrote. This runs the code in it, so trust its source.

    A damaged file, or one for another CPU, is a ValueError, raised before any of its code runs.
    """
    saved = SavedModel(path)
    if reason := obstacle(saved.manifest.architecture, saved.manifest.cpu_features):
        raise ValueError(f"{path} cannot run here: {reason}")
    return Model(saved, saved.manifest, threads).prepare()


def checked_threads(threads: int | None) -> int | None:
    if threads is not None and (not isinstance(threads, int) or threads < 1):
        raise ValueError(f"threads must be a whole number of at least 1, not {threads!r}")
    return threads
