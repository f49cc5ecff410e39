"""Computes the inner tensors of an exported PyTorch program, in PyTorch and in tvmx."""

import numpy as np
import torch
from torch.export.graph_signature import InputKind

from tvmx.cli.arrays import Arrays
from tvmx.cli.job import Job
from tvmx.compiling import compile_imported
from tvmx.frontend.modules import with_shapes
from tvmx.frontend.torch.programs import import_nodes, output_nodes, read_program


class TorchGraph:
    """A program on one set of inputs."""

    reference = "PyTorch"

    def __init__(self, job: Job, inputs: Arrays) -> None:
        self._job, self._inputs = job, inputs
        self._program = read_program(job.source)
        self._nodes = {node.name: node for node in self._program.graph.nodes}
        interpreter = torch.fx.Interpreter(self._program.graph_module, garbage_collect_values=False)
        with torch.no_grad():
            interpreter.run(*map(self._argument, self._program.graph_signature.input_specs))
        self._values = {
            node.name: value.detach().to(_for_numpy(value.dtype)).numpy()
            for node, value in interpreter.env.items()
            if torch.is_tensor(value)
        }

    def expected(self) -> list[np.ndarray]:
        return [self._values[node.name] for node in output_nodes(self._program)]

    def steps(self) -> list[tuple[str, list[str]]]:
        return [
            (f"{node.target} node {name!r}", [name])
            for name, node in self._nodes.items()
            if node.op == "call_function" and node.users and name in self._values
        ]

    def values(self) -> Arrays:
        return self._values

    def compute(self, names: list[str]) -> list[np.ndarray]:
        imported = import_nodes(self._program, [self._nodes[name] for name in names])
        job = self._job
        model = compile_imported(with_shapes(imported, job.shapes), job.threads, job.precision)
        return model(**self._inputs)

    def _argument(self, spec: torch.export.graph_signature.InputSpec) -> object:
        if spec.kind != InputKind.USER_INPUT:
            return {**self._program.state_dict, **self._program.constants}[spec.target]
        if spec.arg.name not in self._inputs:
            return spec.arg.value
        array = self._inputs[spec.arg.name]
        dtype = getattr(torch, array.dtype.name)
        return torch.tensor(array.astype("float32") if dtype == torch.bfloat16 else array).to(dtype)


def _for_numpy(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype == torch.bfloat16 else dtype
