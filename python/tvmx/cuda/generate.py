"""Generates the launches of a kernel in stage form."""

import itertools
from collections.abc import Sequence

from tvm import tirx

from tvmx.cuda.attention import emit_attention
from tvmx.cuda.builder import Builder
from tvmx.cuda.gemm import emit_gemm
from tvmx.cuda.generic import emit_nest
from tvmx.cuda.products import as_product
from tvmx.cuda.rows import emit_rows
from tvmx.kernel.guards import with_guarded_selects
from tvmx.kernel.inline import plan_nests
from tvmx.kernel.nest import Nest
from tvmx.kernel.report import Origin, with_report
from tvmx.kernel.stages import NotStagedError, read_stages
from tvmx.legalize.scalars import DTYPES, MINIFLOAT_DTYPES
from tvmx.target import Gpu


def by_templates(func: tirx.PrimFunc, gpu: Gpu) -> tirx.PrimFunc:
    """Tile the products, and join the nests between them row by row, wherever that fits."""
    b, nests = _start(func, gpu)
    products = {nest: p for nest in nests if (p := as_product(nest))}
    if chain := emit_attention(b, nests, products):
        return with_report(func.with_body(b.finish()), "template", chain)
    details, is_tiled = [], False
    for is_product, members in itertools.groupby(nests, products.__contains__):
        group = list(members)
        read_later = {x.tensor for nest in nests if nest not in group for x in nest.loads()}
        if not is_product and len(group) > 1 and (detail := emit_rows(b, group, read_later)):
            details.append(detail)
            continue
        for nest in group:
            b.allocate(nest.output.tensor)
            detail = emit_gemm(b, products[nest]) if is_product else None
            is_tiled |= detail is not None
            details.append(detail or emit_nest(b, nest))
    origin: Origin = "template" if is_tiled else "rule"
    return with_report(func.with_body(b.finish()), origin, _summary(details))


def nest_by_nest(func: tirx.PrimFunc, gpu: Gpu) -> tirx.PrimFunc:
    """Give each nest a plain launch of its own."""
    b, nests = _start(func, gpu)
    for nest in nests:
        b.allocate(nest.output.tensor)
    details = [emit_nest(b, nest) for nest in nests]
    return with_report(func.with_body(b.finish()), "rule", _summary(details))


def _start(func: tirx.PrimFunc, gpu: Gpu) -> tuple[Builder, list[Nest]]:
    kernel, b = read_stages(func), Builder(gpu)
    tensors = kernel.tensors.values()
    # TVM emulates these types, but only in plain loops.
    emulated = [*MINIFLOAT_DTYPES, *([] if gpu.has_bfloat16 else ["bfloat16"])]
    if exotic := {tensor.dtype for tensor in tensors} - DTYPES.difference(emulated):
        raise NotStagedError(f"it holds {', '.join(sorted(exotic))}")
    for tensor in tensors:
        if tensor.param is not None:
            b.declare(tensor)
    return b, plan_nests(with_guarded_selects(kernel))


def _summary(details: Sequence[str]) -> str:
    return "; ".join(dict.fromkeys(details)) or "nothing to do"
