"""Imports an ExportedProgram, or a `.pt2` file that holds one."""

import dataclasses
import json
import math
import operator
import warnings
import zipfile
from pathlib import Path
from typing import Any, TypeAlias
from unittest import mock

import numpy as np
import torch
from torch._decomp import get_decompositions
from torch._export.serde import serialize
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node
from torch.utils import _pytree as pytree
from tvm import ir

from tvmx.errors import describe_error
from tvmx.frontend.imported import Imported, ModelError, Shapes, described, refuse_unsupported
from tvmx.frontend.modules import with_shapes
from tvmx.frontend.torch.step import CONVERTERS
from tvmx.frontend.torch.translate import Translator, constant, is_size
from tvmx.runtime.files import PathLike, digest, file_digest
from tvmx.runtime.signature import Limit

Source: TypeAlias = ExportedProgram | PathLike

# Checks of what tracing assumed of types and sizes. A model's inputs are checked instead.
_ASSUMPTIONS = (torch.ops.aten._assert_tensor_metadata.default,)

# An export keeps these whole, though PyTorch can decompose them.
_UPSAMPLING = [
    getattr(torch.ops.aten, f"upsample_{kind}")
    for kind in ("nearest1d", "nearest2d", "nearest3d", "linear1d", "bilinear2d", "bicubic2d")
]


def fingerprint(source: Source) -> bytes | None:
    parts = [torch.__version__.encode()]
    if not isinstance(source, ExportedProgram):
        return digest(b"".join([*parts, file_digest(source)]))
    targets = [node.target for node in source.graph.nodes]
    if any(getattr(target, "namespace", "aten") != "aten" for target in targets):
        return None  # what a custom op decomposes into is not part of the program
    parts.append(str(source).encode())
    for name, tensor in _weights(source).items():
        content = tensor.detach().to_dense().cpu().contiguous().view(-1).view(torch.uint8)
        parts += [name.encode(), digest(np.from_dlpack(content))]
    return digest(b"".join(parts))


def import_model(source: Source, shapes: Shapes) -> Imported:
    program = read_program(source)
    return with_shapes(import_nodes(program, output_nodes(program)), shapes)


def read_program(source: Source) -> ExportedProgram:
    """Return the program with no mutation, and with each op that has no converter decomposed."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PyTorch warns of its own internals
        program = source if isinstance(source, ExportedProgram) else _load(Path(source))
        table = torch.export.default_decompositions()
        for op in CONVERTERS.keys() & set(table):
            del table[op]
        table.update(get_decompositions(_UPSAMPLING))
        return program.run_decompositions(table)


def input_nodes(program: ExportedProgram) -> list[Node]:
    """An input that is no tensor was fixed by the export, and is left out."""
    specs = program.graph_signature.input_specs
    names = {spec.arg.name for spec in specs if spec.kind == InputKind.USER_INPUT}
    nodes = [node for node in program.graph.find_nodes(op="placeholder") if node.name in names]
    return [node for node in nodes if isinstance(node.meta.get("val"), torch.Tensor)]


def output_nodes(program: ExportedProgram) -> list[Node]:
    for spec in program.graph_signature.output_specs:
        if spec.kind != OutputKind.USER_OUTPUT:
            raise ModelError(
                f"the model changes {spec.target!r} as it runs: export it in eval mode"
            )
    results = [result for result in program.graph.output_node().args[0] if result is not None]
    if not results or not all(isinstance(node, Node) and not is_size(node) for node in results):
        raise ModelError("the model must return tensors, and nothing else")
    return results


def import_nodes(program: ExportedProgram, outputs: list[Node]) -> Imported:
    nodes = [
        node
        for node in program.graph.nodes
        if node.op == "call_function" and not is_size(node) and node.target not in _ASSUMPTIONS
    ]
    refuse_unsupported(
        str(n.target) for n in nodes if n.target not in CONVERTERS and n.target != operator.getitem
    )
    translator, inputs, weights = Translator(), input_nodes(program), _weights(program)
    copies: dict[tuple[object, ...], ir.Expr] = {}
    try:
        params = [translator.parameter(node) for node in inputs]
        for node in program.graph.find_nodes(op="placeholder"):
            if node.name in weights and node.users:
                weight = weights[node.name].to_dense()
                same = (weight.data_ptr(), weight.shape, weight.stride(), weight.dtype)  # if tied
                if same not in copies:
                    copies[same] = constant(weight)
                translator.values[node] = copies[same]
    except NotImplementedError as error:
        raise ModelError(f"cannot import the model's inputs and weights: {error}") from error
    imported = described(translator.module(params, nodes, outputs), [n.name for n in inputs])
    return dataclasses.replace(imported, limits=_limits(program, imported))


def _limits(program: ExportedProgram, imported: Imported) -> tuple[Limit, ...]:
    dimensions = {dimension for spec in imported.inputs for dimension in spec.shape or ()}
    return tuple(
        # Tracing takes every size for 2 or more, and PyTorch itself lets 1 pass.
        Limit(
            str(symbol),
            int(bounds.lower) if bounds.lower > 2 else min(int(bounds.lower), 1),
            None if math.isinf(float(bounds.upper)) else int(bounds.upper),
        )
        for symbol, bounds in program.range_constraints.items()
        if str(symbol) in dimensions
    )


def _weights(program: ExportedProgram) -> dict[str, torch.Tensor]:
    """The parameters, buffers and constants, by the names of their nodes."""
    tensors = {**program.state_dict, **program.constants}
    specs = program.graph_signature.input_specs
    return {s.arg.name: tensors[s.target] for s in specs if torch.is_tensor(tensors.get(s.target))}


def _load(path: Path) -> ExportedProgram:
    advice = f"{path} is not a whole .pt2 file, as torch.export.save writes"
    try:
        with zipfile.ZipFile(path) as archive:
            if not any(name.endswith("archive_format") for name in archive.namelist()):
                raise ModelError(advice)
        with path.open("rb") as file, mock.patch.object(serialize, "treespec_loads", _structure):
            return torch.export.load(file)
    except (zipfile.BadZipFile, RuntimeError) as error:
        raise ModelError(f"{advice}: {describe_error(error).splitlines()[0]}") from error


def _structure(text: str) -> pytree.TreeSpec:
    """Read how inputs or outputs nest, with a tuple for a class that this process has not met.

    PyTorch would refuse such a file, as it does any of a Hugging Face model. tvmx flattens them.
    """

    def known(node: dict[str, Any]) -> dict[str, Any]:
        if node["type"] is None or node["type"] in pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE:
            return node
        return node | {"type": "builtins.tuple", "context": "null"}

    return pytree.treespec_loads(json.dumps(json.loads(text, object_hook=known)))
