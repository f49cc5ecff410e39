"""`tvmx reduce`"""

import base64
import io
import logging
import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import onnx
import tvm

from tvmx.cli.arrays import Arrays, write_arrays
from tvmx.cli.execute import Result
from tvmx.cli.isolated import isolated
from tvmx.cli.job import Job, check_output
from tvmx.cli.onnx_parts import OnnxGraph
from tvmx.comparing import Difference, differences
from tvmx.compiling import compile
from tvmx.errors import CompileError, describe_error

_log = logging.getLogger(__name__)

_SCRIPT = '''\
"""Reproduces a failure of tvmx. Made by `tvmx reduce`, with TVM {version}."""

import base64
import io
import zlib

import numpy as np
import onnx

import tvmx

FAILURE = {failure!r}
OPS = {ops!r}


def unpacked(text):
    return io.BytesIO(zlib.decompress(base64.b64decode(text)))


def main():
    source = onnx.load(unpacked(MODEL))
    model = tvmx.compile(source, shapes={shapes!r}, threads={threads}, cache=False)
    results = model(**np.load(unpacked(INPUTS)))
    expected = np.load(unpacked(EXPECTED))
    for spec, result, tolerance in zip(model.outputs, results, {tolerances!r}):
        want = expected[spec.name].astype("float64")
        scale = np.abs(want[np.isfinite(want)]).max(initial=0) or 1
        got = result.astype("float64")
        np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * scale, strict=True)
    print("The failure is gone.")


MODEL = """
{model}
"""
INPUTS = """
{inputs}
"""
EXPECTED = """
{expected}
"""

if __name__ == "__main__":
    main()
'''


@dataclass(frozen=True)
class _Case:
    model: onnx.ModelProto
    shapes: dict[str, list[int]]
    inputs: Arrays
    expected: Arrays


@dataclass(frozen=True)
class _Failure:
    kind: str  # equal for failures that are the same
    text: str
    found: tuple[Difference, ...] = ()


def main(job: Job, output: Path | None, tolerance: float | None) -> Result:
    if job.format != "onnx":
        raise ValueError("reduce takes an ONNX file")
    output = output or Path(f"{job.source.stem}_repro.py")
    check_output(output, job)
    graph = OnnxGraph(job)

    def case_of(kept: list[int]) -> _Case:
        part, values = graph.part(kept), graph.values()
        inputs = {value.name: values[value.name] for value in part.graph.input}
        shapes = {name: shape for name, shape in job.shapes.items() if name in inputs}
        return _Case(part, shapes, inputs, {v.name: values[v.name] for v in part.graph.output})

    def failure_of(kept: list[int]) -> _Failure | None:
        try:
            case = case_of(kept)
        except KeyError:  # the cut crosses something other than a tensor
            return None
        try:
            return isolated(_attempt, case, job.threads, tolerance)
        except ChildProcessError:
            return _Failure("crash", "the process crashes")

    whole = graph.needed_for(graph.output_names)
    _log.info("trying the whole model")
    if not (first := failure_of(whole)):
        raise ValueError(f"nothing to reduce: tvmx agrees with {graph.reference} on this model")
    alike = [first]

    def still_fails(kept: list[int]) -> bool:
        _log.info("trying %d of %d ops", len(kept), len(graph.nodes))
        if (found := failure_of(kept)) is None or found.kind != alike[0].kind:
            return False
        alike.append(found)
        return True

    case, failure = case_of(_shrink(whole, still_fails)), alike[-1]
    ops = [node.op_type for node in case.model.graph.node]
    output.write_text(_script(case, failure, ops, job.threads), encoding="utf-8")
    text = f"{len(ops)} of {len(graph.nodes)} ops still fail: {', '.join(ops)}"
    data = {"ops": ops, "failure": failure.text, "script": str(output)}
    return Result(f"{text}\n{failure.text}\nwrote {output}", data)


def _shrink(kept: list[int], still_fails: Callable[[list[int]], bool]) -> list[int]:
    """Drop runs of nodes, long ones and late ones first, until no single node can go."""
    length = len(kept)
    while len(kept) > 1:
        length, before = (min(length, len(kept)) + 1) // 2, len(kept)
        for start in reversed(range(0, len(kept), length)):
            rest = kept[:start] + kept[start + length :]
            if rest and still_fails(rest):
                kept = rest
        if length == 1 and len(kept) == before:
            break
    return kept


def _attempt(case: _Case, threads: int | None, tolerance: float | None) -> _Failure | None:
    try:
        model = compile(case.model, shapes=case.shapes, threads=threads, cache=False)
        results = model(**case.inputs)
    except Exception as error:  # noqa: BLE001 - any failure is one to reduce
        reason = error.reason if isinstance(error, CompileError) else describe_error(error)
        # Counts, generated names and lists of ops change as the model shrinks.
        gist = re.sub(r"\d+", "", re.split(r"[(\n]", reason)[0])
        return _Failure(f"{type(error).__name__} {gist}", describe_error(error))
    found = tuple(differences(results, list(case.expected.values()), tolerance))
    if all(difference.is_within for difference in found):
        return None
    return _Failure("wrong", f"the result is off by {max(d.error for d in found):.1e}", found)


def _script(case: _Case, failure: _Failure, ops: list[str], threads: int | None) -> str:
    def packed(data: bytes) -> str:
        return base64.encodebytes(zlib.compress(data)).decode().strip()

    def archive(arrays: Arrays) -> bytes:
        write_arrays(buffer := io.BytesIO(), arrays)
        return buffer.getvalue()

    # What the result is compared with matters only where the result was the failure.
    return _SCRIPT.format(
        version=tvm.__version__,
        failure=failure.text,
        ops=ops,
        shapes=case.shapes,
        threads=threads,
        tolerances=[difference.tolerance for difference in failure.found],
        model=packed(case.model.SerializeToString()),
        inputs=packed(archive(case.inputs)),
        expected=packed(archive(case.expected if failure.found else {})),
    )
