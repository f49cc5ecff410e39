"""Builds and runs small programs on NumPy arrays."""

import numpy as np
import tvm
from tvm import relax, tirx

import tvmx


def module_of(body, *types):
    """Return a module whose `main` is `body(*parameters)`, in one dataflow block."""
    params = [relax.Var(f"x{n}", ty) for n, ty in enumerate(types)]
    builder = relax.BlockBuilder()
    with builder.function("main", params):
        with builder.dataflow():
            result = builder.emit_output(body(*params))
        builder.emit_func_output(result)
    return builder.get()


def type_of(array):
    return relax.TensorType(array.shape, str(array.dtype))


def symbolic(*extents, dtype="float32"):
    """Return a tensor type. Each extent that is a string becomes a symbol of its own."""
    shape = [tirx.Var(n, "int64") if isinstance(n, str) else n for n in extents]
    return relax.TensorType(shape, dtype)


def as_numpy(value):
    if isinstance(value, tvm.runtime.Tensor):
        return value.numpy()
    return [as_numpy(item) for item in value]


def compiled(mod, build=tvmx.build, target="llvm", name="main"):
    """Return a function from arrays to arrays."""
    function = relax.VirtualMachine(build(mod, target), tvm.cpu())[name]
    return lambda *arrays: as_numpy(function(*(tvm.runtime.tensor(np.asarray(x)) for x in arrays)))


def evaluate(body, *arrays, **options):
    return compiled(module_of(body, *map(type_of, arrays)), **options)(*arrays)


def floats(*shape, dtype="float32"):
    return np.random.default_rng(list(shape)).standard_normal(shape).astype(dtype)
