"""Cuts parts out of an ONNX model, with the values that cross the cut taken from a reference."""

import contextlib
import importlib.util
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.external_data_helper import uses_external_data
from onnx.reference import ReferenceEvaluator

from tvmx.cli.arrays import Arrays
from tvmx.cli.engines import onnxruntime_session
from tvmx.cli.job import Job
from tvmx.compiling import compile
from tvmx.errors import describe_error
from tvmx.frontend.onnx.importer import describe_node
from tvmx.frontend.onnx.inputs import declared_inputs
from tvmx.frontend.onnx.reading import nodes_in, read_model, read_tensor

_HAS_ONNXRUNTIME = importlib.util.find_spec("onnxruntime") is not None


class OnnxGraph:
    """A model on one set of inputs."""

    reference = "ONNX Runtime" if _HAS_ONNXRUNTIME else "ONNX's reference evaluator"

    def __init__(self, job: Job, inputs: Arrays | None = None) -> None:
        self._job = job
        self._model, self._folder = read_model(job.source)
        self.nodes = list(self._model.graph.node)
        self.inputs = inputs or job.arrays(declared_inputs(self._model.graph))
        self.output_names = [value.name for value in self._model.graph.output]
        self._values: Arrays = {}

    def expected(self) -> list[np.ndarray]:
        """Return the reference's outputs."""
        return self._evaluate(self._job.source)

    def steps(self) -> list[tuple[str, list[str]]]:
        """Describe each node, in order, with the names of its tensors."""
        values = self.values()
        return [
            (describe_node(n), [name for name in n.output if name in values]) for n in self.nodes
        ]

    def values(self) -> Arrays:
        """Return every tensor that the reference computes."""
        if not self._values:
            names = [name for node in self.nodes for name in node.output if name]
            with self._on_disk(self.part(range(len(self.nodes)), names)) as path:
                found = zip(names, self._evaluate(path), strict=True)
            self._values = self.inputs | {n: v for n, v in found if isinstance(v, np.ndarray)}
        return self._values

    def compute(self, names: list[str]) -> list[np.ndarray]:
        """Return tvmx's values of some tensors, from only the nodes that they need."""
        part = self.part(self.needed_for(names), names)
        inputs = {value.name: self.inputs[value.name] for value in part.graph.input}
        shapes = {name: shape for name, shape in self._job.shapes.items() if name in inputs}
        with self._on_disk(part) as path:
            return compile(path, shapes=shapes, threads=self._job.threads, cache=False)(**inputs)

    def needed_for(self, names: Iterable[str]) -> list[int]:
        wanted, kept = set(names), []
        for index in reversed(range(len(self.nodes))):
            if not wanted.isdisjoint(filter(None, self.nodes[index].output)):
                wanted.update(_reads(self.nodes[index]))
                kept.append(index)
        return kept[::-1]

    def part(self, kept: Iterable[int], outputs: Sequence[str] | None = None) -> onnx.ModelProto:
        """Return a model of some nodes. By default it returns what they compute and do not use."""
        graph, nodes = self._model.graph, [self.nodes[index] for index in kept]
        made = [name for node in nodes for name in node.output if name]
        read = {name for node in nodes for name in _reads(node)}
        if outputs is None:
            outputs = [name for name in made if name not in read or name in self.output_names]
        outside = (read | set(outputs)) - set(made)
        weights = [self._loaded(w) for w in graph.initializer if w.name in outside]
        inputs = [value for value in graph.input if value.name in outside & self.inputs.keys()]
        for node in self.nodes:
            for name in outside.intersection(node.output):
                array = self.values()[name]
                # A shape must stay a constant, and so must a weight.
                if node.op_type == "Constant" or (array.dtype == "int64" and array.ndim <= 1):
                    weights.append(numpy_helper.from_array(array, name))
                else:
                    dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
                    inputs.append(helper.make_tensor_value_info(name, dtype, array.shape))
        part = helper.make_model(
            helper.make_graph(
                nodes, "part", inputs, [onnx.ValueInfoProto(name=n) for n in outputs]
            ),
            opset_imports=self._model.opset_import,
            functions=self._model.functions,
            ir_version=max(self._model.ir_version, 4),  # weights need not be inputs from 4 on
        )
        part.graph.initializer.extend(weights)
        return part

    def _loaded(self, weight: onnx.TensorProto) -> onnx.TensorProto:
        if not uses_external_data(weight):
            return weight
        return numpy_helper.from_array(read_tensor(weight, self._folder), weight.name)

    @staticmethod
    @contextlib.contextmanager
    def _on_disk(model: onnx.ModelProto) -> Iterator[Path]:
        """A model over 2 GB can only be passed on as files."""
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "part.onnx"
            onnx.save(model, path, save_as_external_data=True, location="part.data")
            yield path

    def _evaluate(self, path: Path) -> list[np.ndarray]:
        try:
            if _HAS_ONNXRUNTIME:
                session = onnxruntime_session(str(path), self._job.threads)
                names = [value.name for value in session.get_inputs()]
            else:
                session = ReferenceEvaluator(onnx.load(path))
                names = session.input_names
            return session.run(None, {n: self.inputs[n] for n in names if n in self.inputs})
        except Exception as error:  # each has error types of its own
            raise ValueError(f"{self.reference} failed: {describe_error(error)}") from error


def _reads(node: onnx.NodeProto) -> set[str]:
    """The names that a node reads, its branches included."""
    inner = [n for a in node.attribute if a.HasField("g") for n in nodes_in(a.g)]
    returned = [value.name for a in node.attribute for value in a.g.output]
    return {*returned, *(name for reader in (node, *inner) for name in reader.input)} - {""}
