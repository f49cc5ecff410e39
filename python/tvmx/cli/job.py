"""The options that commands share, and the model and inputs that they describe."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tvm.target import Target, codegen

from tvmx.cli.arrays import Arrays, made_up, read_arrays
from tvmx.cli.example import example_network
from tvmx.comparing import TOLERANCES
from tvmx.compiling import compile
from tvmx.errors import describe_error
from tvmx.frontend.sources import Format, format_of
from tvmx.kernel.precision import Precision
from tvmx.runtime.model import Model, load
from tvmx.runtime.signature import TensorSpec, check_inputs


@dataclass(frozen=True)
class Job:
    model: Path | None = None  # None stands for the example network
    target: str = "llvm"
    shape: Sequence[str] | None = None
    inputs: Path | None = None
    dynamic: int = 1
    threads: int | None = None
    precision: Precision = "float32"
    database: Path | None = None
    cache: bool = False

    def __post_init__(self) -> None:
        option = "database" if self.database else "precision" if self.is_rounded else None
        if option and self.format == "saved":
            raise ValueError(f"{self.model} is compiled already, so --{option} cannot apply to it")

    @property
    def is_rounded(self) -> bool:
        return self.precision != "float32"

    def tolerance(self, given: float | None) -> float | None:
        """None leaves it to each output's dtype."""
        return TOLERANCES[self.precision] if given is None and self.is_rounded else given

    @property
    def source(self) -> Any:
        return self.model or example_network()

    @property
    def format(self) -> Format:
        return format_of(self.model) if self.model else "relax"

    @property
    def shapes(self) -> dict[str, list[int]]:
        shapes = {}
        for text in self.shape or ():
            if not (match := re.fullmatch(r"(.+)=[\[(]?((?:\d+ *[xX,] *)*\d+)?[\])]?", text)):
                raise ValueError(f"--shape must be like NAME=1x3x224x224, not {text!r}")
            shapes[match[1]] = [int(size) for size in re.findall(r"\d+", match[2] or "")]
        return shapes

    @property
    def tvm_target(self) -> Target:
        return _parse_target(self.target)

    def compiled(self) -> Model:
        if self.model and self.format == "saved":
            return load(self.model, self.threads)
        return compile(
            *(self.source, self.tvm_target, self.shapes, self.threads, self.precision),
            database=self.database,
            cache=self.cache,
        )

    def arrays(self, specs: Sequence[TensorSpec]) -> Arrays:
        """Return the inputs by name, in the model's order."""
        if self.inputs:
            values = read_arrays(self.inputs, specs)
        else:
            values = made_up(specs, self.shapes, self.dynamic)
        check_inputs(specs, [TensorSpec("", value.shape, value.dtype.name) for value in values])
        return {spec.name: value for spec, value in zip(specs, values, strict=True)}


def check_output(path: Path, job: Job) -> None:
    """Refuse, before any long work, a file that cannot or must not be written."""
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: the folder {path.parent} does not exist")
    if path.exists() and any(read and path.samefile(read) for read in (job.model, job.inputs)):
        raise ValueError(f"writing {path} would overwrite what the command reads")


def _parse_target(text: str) -> Target:
    if text != "llvm" and text in codegen.llvm_get_cpu_archlist(Target("llvm")):
        return Target({"kind": "llvm", "mcpu": text})
    try:
        return Target(json.loads(text) if text.lstrip().startswith("{") else text)
    except (ValueError, TypeError, RuntimeError) as error:
        reason = describe_error(error).splitlines()[0]
        raise ValueError(f"--target {text} is not a known CPU or target: {reason}") from error
