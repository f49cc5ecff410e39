"""What a model takes and returns, and the errors for inputs that do not fit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

UNKNOWN = "?"


@dataclass(frozen=True)
class TensorSpec:
    """An input or output. A dynamic dimension is given by its name, or by "?" if it has none."""

    name: str
    shape: tuple[int | str, ...] | None  # None for an output whose rank is not known
    dtype: str

    @property
    def type(self) -> str:
        return f"{self.dtype}[{'...' if self.shape is None else ', '.join(map(str, self.shape))}]"

    def __str__(self) -> str:
        return f"{self.name}: {self.type}"


@dataclass(frozen=True)
class Limit:
    """The sizes of a dynamic dimension that the model was exported for."""

    dimension: str
    least: int
    most: int | None

    def check(self, size: int, user: str) -> None:
        if size < self.least or (self.most is not None and size > self.most):
            bound = f"at least {self.least}" if size < self.least else f"at most {self.most}"
            raise ValueError(f"{user} makes {self.dimension} {size}, which must be {bound}")


def in_order(
    specs: Sequence[TensorSpec], args: Sequence[Any], named: Mapping[str, Any]
) -> tuple[Any, ...]:
    """Return one value for each input, or raise a TypeError that names the odd one."""
    names = [spec.name for spec in specs]
    rest = names[len(args) :]
    if len(args) > len(names):
        problem = f"got {len(args)} inputs"
    elif extra := [name for name in named if name not in rest]:
        name = extra[0]
        problem = f"got input {name!r} twice" if name in names else f"got an unknown input {name!r}"
    elif missing := [name for name in rest if name not in named]:
        problem = f"input {missing[0]!r} is missing"
    else:
        return (*args, *(named[name] for name in rest))
    raise TypeError(f"{problem}; the model takes ({', '.join(map(str, specs))})")


def check_inputs(
    specs: Sequence[TensorSpec], given: Sequence[TensorSpec], limits: Sequence[Limit] = ()
) -> None:
    """Raise a ValueError that names the first input that does not fit."""
    sizes: dict[str, int] = {}
    set_by: dict[str, str] = {}
    for spec, actual in zip(specs, given, strict=True):
        complaint = f"input {spec.name!r} must be {spec.type}, not {actual.type}"
        wanted, shape = spec.shape or (), actual.shape or ()
        if actual.dtype != spec.dtype or len(shape) != len(wanted):
            raise ValueError(complaint)
        for dimension, size in zip(wanted, shape, strict=True):
            if isinstance(dimension, int):
                if dimension != size:
                    raise ValueError(complaint)
            elif dimension != UNKNOWN:
                set_by.setdefault(dimension, spec.name)
                if sizes.setdefault(dimension, int(size)) != size:
                    raise ValueError(
                        f"{complaint}: {dimension} is {sizes[dimension]} "
                        f"in input {set_by[dimension]!r}"
                    )
    for limit in limits:
        limit.check(sizes[limit.dimension], f"input {set_by[limit.dimension]!r}")
