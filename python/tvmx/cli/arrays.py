"""The arrays that commands read, write and make up."""

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from tvmx.runtime.signature import UNKNOWN, TensorSpec, in_order

Arrays = dict[str, np.ndarray]


def write_arrays(file: Path | BinaryIO, arrays: Arrays) -> None:
    """Write an .npz file. `np.savez` would take some names for its own arguments."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)


def read_arrays(path: Path, specs: Sequence[TensorSpec]) -> list[np.ndarray]:
    """Return an array for each input, from an .npy or .npz file."""
    complaint = f"{path} is not an .npy or .npz file of numbers"
    try:
        with path.open("rb") as file:
            content = np.load(file)
            named = {"arr_0": content} if isinstance(content, np.ndarray) else dict(content)
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(complaint) from error
    if not all(isinstance(array, np.ndarray) for array in named.values()):  # another kind of zip
        raise ValueError(complaint)
    # `np.savez` makes up these names for the arrays that it gets by position.
    unnamed = [f"arr_{index}" for index in range(len(named))]
    is_positional = list(named) == unnamed and named.keys() != {spec.name for spec in specs}
    try:
        arrays = in_order(specs, *(([*named.values()], {}) if is_positional else ([], named)))
    except TypeError as error:
        raise ValueError(str(error)) from error
    return list(map(_as_written, arrays, specs))


def _as_written(array: np.ndarray, spec: TensorSpec) -> np.ndarray:
    """NumPy saves bfloat16 as untyped pairs of bytes, and other engines ignore a byte order."""
    if spec.dtype == "bfloat16" and array.dtype == "V2":
        return array.view(spec.dtype)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def made_up(
    specs: Sequence[TensorSpec], shapes: Mapping[str, list[int]], dynamic: int
) -> list[np.ndarray]:
    """Integers are zeros and ones, which are valid as masks, token ids and most indices."""
    random, arrays = np.random.default_rng(0), {}
    sizes: dict[int | str, int] = {}
    for spec in specs:
        sizes.update(zip(spec.shape or (), shapes.get(spec.name, ()), strict=False))
    sizes.pop(UNKNOWN, None)

    def size(axis: int, dimension: int | str) -> int:
        if isinstance(dimension, int) or dimension.isdecimal():
            return int(dimension)
        if dimension not in sizes and " + " in dimension:
            return sum(size(axis, term) for term in dimension.split(" + "))
        default = dynamic if axis else 1
        return default if dimension == UNKNOWN else sizes.setdefault(dimension, default)

    for spec in specs:
        shape = shapes.get(spec.name) or [size(*pair) for pair in enumerate(spec.shape or ())]
        values: np.ndarray
        if "float" in spec.dtype:
            values = random.standard_normal(shape)
        else:
            values = np.ones(shape) if "mask" in spec.name else random.integers(0, 2, shape)
        arrays[spec.name] = np.asarray(values, spec.dtype)
    if unknown := shapes.keys() - arrays.keys():
        raise ValueError(f"--shape names {sorted(unknown)}, but the inputs are {list(arrays)}")
    return list(arrays.values())
