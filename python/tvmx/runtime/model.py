"""A compiled model that is called with NumPy arrays."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from tvm.runtime import Device, Executable
from tvm.runtime.vm import VirtualMachine

from tvmx._native import core


@dataclass(frozen=True)
class Input:
    name: str
    shape: tuple[int | str, ...]  # a dynamic dimension is given by its name
    dtype: str

    def accepts(self, shape: tuple[int, ...]) -> bool:
        return len(shape) == len(self.shape) and all(
            isinstance(wanted, str) or wanted == given
            for wanted, given in zip(self.shape, shape, strict=True)
        )

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


class Model:
    """Call it with arrays, by position or by name. It returns a list of NumPy arrays."""

    def __init__(
        self, executable: Executable, inputs: Sequence[Input], device: Device, threads: int | None
    ) -> None:
        self.inputs = tuple(inputs)
        self._dtypes = [np.dtype(spec.dtype) for spec in inputs]
        self._executable, self._device, self._threads = executable, device, threads
        self._on_cpu = device == tvm.cpu()
        self._local = threading.local()
        self._main()  # generates the machine code now, not on the first call

    def __call__(self, /, *args: Any, **named: Any) -> list[np.ndarray]:
        if named or len(args) != len(self.inputs):
            args = self._in_order(args, named)
        tensors = map(self._to_tensor, args, self.inputs, self._dtypes)
        core.set_threads(self._threads)
        return [self._to_array(tensor) for tensor in _flatten(self._main()(*tensors))]

    def _main(self) -> Callable[..., Any]:
        """A VM holds the state of a call, so each thread has its own. They share the weights."""
        if not hasattr(self._local, "main"):
            self._local.vm = VirtualMachine(self._executable, self._device)
            self._local.main = self._local.vm["main"]
        return self._local.main

    def _in_order(self, args: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        names = [spec.name for spec in self.inputs]
        rest = names[len(args) :]
        if len(args) > len(names):
            problem = f"got {len(args)} inputs"
        elif extra := [name for name in named if name not in rest]:
            problem = f"got {'input' if extra[0] in names else 'an unknown input'} {extra[0]!r}"
            problem += " twice" if extra[0] in names else ""
        elif missing := [name for name in rest if name not in named]:
            problem = f"input {missing[0]!r} is missing"
        else:
            return (*args, *(named[name] for name in rest))
        expected = ", ".join(f"{spec.name}: {spec}" for spec in self.inputs)
        raise TypeError(f"{problem}; the model takes ({expected})")

    def _to_tensor(self, value: Any, spec: Input, dtype: np.dtype) -> tvm.runtime.Tensor:
        array = np.asarray(value, order="C")
        if array.dtype != dtype or not (array.shape == spec.shape or spec.accepts(array.shape)):
            given = Input(spec.name, array.shape, str(array.dtype))
            raise ValueError(f"input {spec.name!r} must be {spec}, not {given}")
        flags = array.flags
        if self._on_cpu and flags.aligned and flags.writeable and dtype.isbuiltin == 1:
            return tvm_ffi.from_dlpack(array)
        return tvm.runtime.tensor(array, self._device)

    def _to_array(self, result: Any) -> np.ndarray:
        return result.numpy() if isinstance(result, tvm.runtime.Tensor) else np.asarray(result)


def _flatten(result: Any) -> Iterator[Any]:
    if isinstance(result, tvm_ffi.Array):
        for item in result:
            yield from _flatten(item)
    else:
        yield result
