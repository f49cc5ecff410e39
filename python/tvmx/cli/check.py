"""`tvmx check`"""

import bisect
import importlib
import logging
from typing import Protocol, cast

import numpy as np

from tvmx.cli.arrays import Arrays
from tvmx.cli.execute import DIFFERS, Result
from tvmx.cli.job import Job
from tvmx.cli.run import running
from tvmx.comparing import differences

_log = logging.getLogger(__name__)

_GRAPHS = {"onnx": ("onnx_parts", "OnnxGraph"), "torch": ("torch_parts", "TorchGraph")}


class Graph(Protocol):
    """A model on one set of inputs, whose inner tensors both tvmx and a reference can compute."""

    reference: str

    def expected(self) -> list[np.ndarray]: ...
    def steps(self) -> list[tuple[str, list[str]]]: ...
    def values(self) -> Arrays: ...
    def compute(self, names: list[str]) -> list[np.ndarray]: ...


def main(job: Job, tolerance: float | None) -> Result:
    if job.format not in _GRAPHS:
        raise ValueError(f"{job.model} holds nothing to compare with: give its ONNX or .pt2 file")
    model, tolerance = job.compiled(), job.tolerance(tolerance)
    inputs = job.arrays(model.inputs)
    module, name = _GRAPHS[job.format]
    graph = cast(Graph, getattr(importlib.import_module(f"tvmx.cli.{module}"), name)(job, inputs))
    _log.info("running %s", graph.reference)
    expected = graph.expected()
    with running():
        found = differences(model(**inputs), expected, tolerance)
    rows = [
        {"name": spec.name, "error": d.error, "tolerance": d.tolerance, "agrees": d.is_within}
        for spec, d in zip(model.outputs, found, strict=True)
    ]
    lines = [f"{r['name']}: error {r['error']:.1e}, tolerance {r['tolerance']:.0e}" for r in rows]
    agrees = all(d.is_within for d in found)
    data = {"reference": graph.reference, "agrees": agrees, "outputs": rows}
    if agrees:
        return Result("\n".join([*lines, f"tvmx agrees with {graph.reference}."]), data)
    if job.is_rounded:
        lines.append(f"tvmx in {job.precision} DIFFERS from {graph.reference} in float32.")
        return Result("\n".join(lines), data, DIFFERS)
    culprit = first_difference(graph, tolerance)
    where = f"first at {culprit}" if culprit else "only when the whole model is compiled"
    lines.append(f"tvmx DIFFERS from {graph.reference}, {where}.")
    return Result("\n".join(lines), {**data, "first_difference": culprit}, DIFFERS)


def first_difference(graph: Graph, tolerance: float | None) -> str | None:
    """Describe the first op whose result differs."""
    steps = [step for step in graph.steps() if step[1]]

    def differing(chosen: list[tuple[str, list[str]]]) -> list[str]:
        names = [name for _, tensors in chosen for name in tensors]
        found = differences(graph.compute(names), [graph.values()[n] for n in names], tolerance)
        wrong = {name for name, d in zip(names, found, strict=True) if not d.is_within}
        return [op for op, tensors in chosen if wrong.intersection(tensors)]

    _log.info("comparing every op")
    if ops := differing(steps):
        return ops[0]

    # Returning every tensor keeps ops from fusing. A fault of fusion shows in shorter models.
    def differs_up_to(index: int) -> bool:
        _log.info("comparing the model up to op %d of %d", index + 1, len(steps))
        return bool(differing([steps[index]]))

    index = bisect.bisect_left(range(len(steps)), True, key=differs_up_to)
    return steps[index][0] if index < len(steps) else None
