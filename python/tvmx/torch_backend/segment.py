"""A run of nodes that is compiled on its first call, when the weights are at hand."""

import logging
import threading
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import free_symbols
from tvm import relax

from tvmx.compiling import compile_imported
from tvmx.frontend.imported import described
from tvmx.frontend.torch.translate import Translator, constant, is_size
from tvmx.kernel.precision import Precision
from tvmx.runtime.model import Model
from tvmx.torch_backend.snapshots import Watch, detach_from_files, snapshot

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Compiled:
    model: Model
    frozen: Watch  # the inputs that became constants
    passed: list[int]  # the positions of the others


class Segment:
    def __init__(self, nodes: list[Node], weights: Collection[Node], precision: Precision) -> None:
        inside = set(nodes)
        read = dict.fromkeys(source for node in nodes for source in node.all_input_nodes)
        self.nodes = nodes
        self.inputs = [node for node in read if node not in inside and not is_size(node)]
        self.outputs = [node for node in nodes if any(map(_is_live, node.users.keys() - inside))]
        examples = [node.meta.get("val") for node in (*read, *nodes)]
        self.symbols = sorted(free_symbols(examples), key=str)
        self._weights = {
            index
            for index, node in enumerate(self.inputs)
            if node in weights and not free_symbols(node.meta["val"])
        }
        self._orders = [_memory_order(node.meta["val"]) for node in self.outputs]
        self._precision = precision
        self._compiled: _Compiled | None = None
        self._lock = threading.Lock()

    def run(self, *args: Any) -> list[torch.Tensor]:
        """Take the size of each symbol, then the inputs."""
        sizes, tensors = args[: len(self.symbols)], args[len(self.symbols) :]
        compiled = self._compiled
        if compiled is None or compiled.frozen.changed(tensors):
            compiled = self._compile(tensors)
        # A model takes only tensors, so the symbols come in as the shape of an empty one.
        carrier = [torch.empty(0, *sizes, dtype=torch.float32)] if sizes else []
        results = compiled.model.call_with_tensors(
            *carrier, *map(tensors.__getitem__, compiled.passed)
        )
        return list(map(_laid_out, map(torch.from_dlpack, results), self._orders))

    def _compile(self, tensors: Sequence[torch.Tensor]) -> _Compiled:
        with self._lock:
            if self._compiled is not None:
                if not (changed := self._compiled.frozen.changed(tensors)):
                    return self._compiled
                # What changed once may change on every call, so it is not frozen again.
                _log.warning(
                    "%d weights changed; compiling again with them as inputs", len(changed)
                )
                self._weights -= changed
            translator, frozen, passed, params = Translator(), {}, [], []
            if self.symbols:
                extents = [0, *map(translator.size, self.symbols)]
                params.append(relax.Var("sizes", relax.TensorType(extents, "float32")))
            detach_from_files([tensors[index] for index in self._weights])
            for index, (node, tensor) in enumerate(zip(self.inputs, tensors, strict=True)):
                if index in self._weights and (state := snapshot(tensor)):
                    frozen[index], translator.values[node] = state, constant(tensor)
                else:
                    passed.append(index)
                    params.append(translator.parameter(node))
            if shared := self._weights - frozen.keys():
                _log.warning("%d weights share memory with NumPy, so they run slower", len(shared))
            mod = translator.module(params, self.nodes, self.outputs)
            imported = described(mod, [f"input_{index}" for index in range(len(params))])
            model = compile_imported(imported, torch.get_num_threads(), self._precision)
            self._compiled = _Compiled(model, Watch(frozen), passed)
            return self._compiled


def _is_live(node: Node) -> bool:
    return not is_size(node) or any(map(_is_live, node.users))


def _memory_order(example: torch.Tensor) -> list[int] | None:
    """The axes from outermost to innermost, unless that is their usual order."""
    strides = [n if isinstance(n, int) else n.node.hint for n in example.stride()]
    order = sorted(range(example.ndim), key=lambda axis: -strides[axis])
    return None if order == sorted(order) or 0 in strides else order


def _laid_out(tensor: torch.Tensor, order: list[int] | None) -> torch.Tensor:
    """Give a result the strides that tracing promised, which a later `view` counts on."""
    if order is None:
        return tensor
    return torch.empty_permuted(tensor.shape, order, dtype=tensor.dtype).copy_(tensor)
