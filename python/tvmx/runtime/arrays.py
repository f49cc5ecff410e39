"""Passes arrays in and out of TVM, with a copy only where kernels cannot use them as they are."""

from collections.abc import Iterator
from typing import Any

import ml_dtypes  # noqa: F401 - teaches NumPy the names bfloat16 and float8_*
import numpy as np
import tvm
import tvm_ffi
from tvm.runtime import Device, Tensor

from tvmx.runtime.signature import TensorSpec

CPU = tvm.cpu()
_GPU_VECTOR_BYTES = 16


def as_tensor(device: Device, will_write: bool, value: Any, spec: TensorSpec) -> Tensor:
    """Return `value` as a contiguous, aligned tensor on `device`."""
    if not isinstance(value, np.ndarray) and hasattr(value, "__dlpack__"):
        if hasattr(value, "resolve_neg"):  # torch's gradients and lazy negation do not cross DLPack
            value = value.detach().resolve_neg().contiguous()
        tensor = tvm_ffi.from_dlpack(value)
        address = tensor.data_ptr()
        is_aligned = address % _GPU_VECTOR_BYTES == 0 or (
            device == CPU and address % tensor.dtype.itemsize == 0
        )
        if tensor.device == device and tensor.is_contiguous() and is_aligned and tensor.numel():
            return tensor
        value = as_array(tensor)
    array = _from_python(value, spec)
    # Kernels reject the strides that other libraries give an empty array.
    if device != CPU or not has_dlpack_type(array.dtype) or array.size == 0:
        return tvm.runtime.tensor(array, device)
    array = np.require(array, requirements=["C", "A", "W"] if will_write else ["C", "A"])
    # Only DLPack 1 can pass a read-only array.
    return tvm_ffi.from_dlpack(array.__dlpack__(max_version=(1, 0)))


def has_dlpack_type(dtype: np.dtype) -> bool:
    """Whether NumPy passes such arrays through DLPack, as it does not those of `ml_dtypes`."""
    return dtype.type.__module__ == "numpy"


def as_array(result: Any) -> np.ndarray:
    if not isinstance(result, Tensor):
        return np.asarray(result)
    if result.device == CPU and has_dlpack_type(np.dtype(str(result.dtype))):
        return np.from_dlpack(result)
    return result.numpy()


def flatten(result: Any) -> Iterator[Any]:
    if isinstance(result, tvm_ffi.Array):
        for item in result:
            yield from flatten(item)
    else:
        yield result


def _from_python(value: Any, spec: TensorSpec) -> np.ndarray:
    """Numbers and lists take the input's dtype if they are of its kind. Arrays keep their own."""
    complaint = f"input {spec.name!r} must be {spec.type}"
    try:
        array = np.asarray(value)
        if isinstance(value, int | float | list | tuple) and (
            array.size == 0 or array.dtype.kind in ("biuf" if "float" in spec.dtype else "biu")
        ):
            array = np.asarray(value, spec.dtype)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{complaint}: {error}") from error
    if array.dtype.kind in "OSUMmc" or array.dtype.names:
        raise TypeError(f"{complaint}, not a {type(value).__name__} of {array.dtype}")
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())
