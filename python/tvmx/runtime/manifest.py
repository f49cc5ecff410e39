"""Everything that is known of a compiled model besides its code and weights."""

import dataclasses
import json
from dataclasses import dataclass

from tvmx.runtime.signature import Limit, TensorSpec


@dataclass(frozen=True)
class Kernel:
    name: str
    origin: str
    detail: str
    flops: float | None  # of one run; None if that depends on the inputs' shapes


@dataclass(frozen=True)
class Manifest:
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    limits: tuple[Limit, ...]
    kernels: tuple[Kernel, ...]
    shared_outputs: tuple[int, ...]  # may share memory with an input, a weight or another output
    writes_inputs: bool
    target: str  # TVM's JSON
    device_type: int  # DLPack's code
    architecture: str  # the first part of an LLVM triple
    cpu_features: tuple[str, ...]  # as LLVM names them
    tvm_version: str

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self))

    @classmethod
    def from_json(cls, text: str | bytes) -> "Manifest":
        def frozen(fields: dict[str, object]) -> dict[str, object]:
            return {k: tuple(v) if isinstance(v, list) else v for k, v in fields.items()}

        fields = json.loads(text, object_hook=frozen)
        kinds = {"inputs": TensorSpec, "outputs": TensorSpec, "limits": Limit, "kernels": Kernel}
        for key, kind in kinds.items():
            fields[key] = tuple(kind(**item) for item in fields[key])
        return cls(**fields)
