"""The arrays that commands read, write and make up."""

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from tvmx.runtime.signature import UNKNOWN, TensorSpec

Arrays = dict[str, np.ndarray]


def write_arrays(file: Path | BinaryIO, arrays: Arrays) -> None:
    """Write an .npz file. `np.savez` would take some names for its own arguments."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)


def read_arrays(path: Path) -> tuple[list[np.ndarray], Arrays]:
    """Return the array of an .npy file, by position, and those of an .npz file, by name."""
    try:
        with path.open("rb") as file:
            content = np.load(file)
            return ([content], {}) if isinstance(content, np.ndarray) else ([], dict(content))
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} is not an .npy or .npz file of numbers") from error


def made_up(specs: Sequence[TensorSpec], shapes: Mapping[str, list[int]], dynamic: int) -> Arrays:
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
    return arrays
