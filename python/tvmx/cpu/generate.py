"""Generates the code of a kernel in stage form: the first template that fits, else the rule."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from tvm import ir, tirx

from tvmx.cpu.attention import emit_attention
from tvmx.cpu.bfloat16 import BFLOAT16
from tvmx.cpu.builder import Builder, Repacked
from tvmx.cpu.choices import Choices
from tvmx.cpu.contraction import Contraction
from tvmx.cpu.gemm import emit_gemm
from tvmx.cpu.generic import emit_nest, emit_rows, row_axes
from tvmx.cpu.operands import plan_with_operands
from tvmx.cpu.pairs import with_definitions
from tvmx.cpu.winograd import emit_winograd
from tvmx.cpu.winograd_choice import DEPTH_AXES, Convolution, choose_winograd
from tvmx.kernel.nest import Nest
from tvmx.kernel.precision import precision_of
from tvmx.kernel.report import with_report
from tvmx.kernel.stages import NotStagedError, StagedKernel, dtype_of, read_stages
from tvmx.legalize.scalars import HALF_DTYPES, INTEGER_DTYPES
from tvmx.target import Cpu

_DTYPES = frozenset(["bool", "float32", "float64", *HALF_DTYPES, *INTEGER_DTYPES])
_LIGHTEST_PASS = 16  # the share of a kernel's work, inverted


@dataclass(frozen=True)
class Generated:
    func: tirx.PrimFunc
    repacked: dict[int, Repacked]  # by the parameter's position
    choices: dict[str, list[str]] = field(default_factory=dict)  # see `Choices.met`


def generate(
    func: tirx.PrimFunc,
    cpu: Cpu,
    constants: Collection[int] = (),
    decisions: Mapping[str, str] | None = None,
) -> Generated:
    """Return a kernel's fast form, or raise NotStagedError.

    `constants` are the positions of the parameters that every caller passes a constant for.
    `decisions` overrule the default choices that they name.
    """
    kernel = read_stages(func)
    _check_types(func, kernel)
    b = Builder(cpu, Choices(decisions), precision_of(func))
    nests, products, convolution = _plan(b, kernel)
    for tensor in kernel.tensors.values():
        if tensor.param is not None:
            b.declare(tensor)
    reads = Counter(load.tensor for nest in nests for load in nest.loads())
    b.read_once = {t for t, count in reads.items() if count == 1} - {n.output.tensor for n in nests}
    b.constants = {tensor for tensor in b.read_once if tensor.param in constants}
    b.paired = {c.stored_left.tensor for c in products.values() if c.paired}

    templates, rule = (
        ([emit_winograd(b, convolution)], "") if convolution else _emit(b, nests, products)
    )
    repacked = {t.param: packed for t, packed in b.repacked.items() if t.param is not None}
    params = [repacked[i].param if i in repacked else param for i, param in enumerate(func.params)]
    body = b.finish()
    if cpu.bfloat16_dot and (b.paired or b.may_pair("float32")):
        body = with_definitions(body, cpu.bfloat16_dot, cpu.lanes())
    result = tirx.PrimFunc(params, body, func.ret_type, func.attrs)
    if templates:
        return Generated(
            with_report(result, "template", "; ".join(templates)), repacked, b.choices.met
        )
    return Generated(with_report(result, "rule", rule), repacked, b.choices.met)


def _check_types(func: tirx.PrimFunc, kernel: StagedKernel) -> None:
    if exotic := {tensor.dtype for tensor in kernel.tensors.values()} - _DTYPES:
        raise NotStagedError(f"it holds {', '.join(sorted(exotic))}")
    running = [stage.tensor.dtype for stage in kernel.stages if stage.combiner]
    if BFLOAT16 in [*running, *(dtype_of(p) for p in func.params if ir.is_prim_expr(p))]:
        raise NotStagedError("it has a running value or a scalar parameter in bfloat16")


def _plan(
    b: Builder, kernel: StagedKernel
) -> tuple[list[Nest], dict[Nest, Contraction], Convolution | None]:
    """Winograd's transforms would magnify the error of bfloat16, so they stay in float32."""
    nests, products = plan_with_operands(b, kernel)
    if [len(c.reduction.axes) for c in products.values()] != [DEPTH_AXES]:
        return nests, products, None
    paired = any(c.paired for c in products.values())
    plain = plan_with_operands(b, kernel, may_pair=False) if paired else (nests, products)
    convolution = choose_winograd(b, *plain, direct_speed=1 + paired)
    return (*plain, convolution) if convolution else (nests, products, None)


def _emit(
    b: Builder, nests: Sequence[Nest], products: Mapping[Nest, Contraction]
) -> tuple[list[str], str]:
    """Emit all nests. Return what the templates did, and the name of the rule for the rest."""
    if len(products) > 1 and (chain := emit_attention(b, nests, list(products.values()))):
        return [chain], ""
    wants_tiles = any(c.rows or _has_weights(b, c) for c in products.values())
    if not wants_tiles and (shared := row_axes(b, nests)):
        emit_rows(b, nests, shared)
        return [], "row by row"
    templates, total = [], 0 if products else sum(nest.work() for nest in nests)
    for nest in nests:
        if nest.output.tensor.param is None:
            b.allocate(nest.output.tensor)
        if nest in products and (detail := emit_gemm(b, products[nest])):
            templates.append(detail)
        else:
            # A light pass goes on threads with the heavy ones, whose data is in their caches.
            is_a_pass = nest.work() * _LIGHTEST_PASS >= total
            emit_nest(b, nest, {}, max(nest.work(), total * is_a_pass))
    return templates, "nest by nest"


def _has_weights(b: Builder, c: Contraction) -> bool:
    return any(load.tensor in b.constants for load in c.nest.loads(c.right))
