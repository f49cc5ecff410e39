"""Draws each kernel's speed against its arithmetic per byte, under the machine's two limits."""

import math
from collections.abc import Callable
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np
from tvm import ir, relax

from tvmx.compiling import compile
from tvmx.runtime.profile import KernelProfile, Profile

_WIDTH, _HEIGHT, _MARGIN = 800, 520, 64
_LABELLED = 3  # the slowest kernels; the others show their names under the pointer
_COLOURS = {"template": "#0072b2", "rule": "#009e73", "fallback": "#d55e00"}


def measure_roofs(threads: int | None) -> tuple[float, float]:
    """Return the GFLOP/s of a matmul that stays in cache, and the GB/s of a sum that does not."""
    weights = relax.const(np.ones((512, 512), "float32"))
    product = _profiled(lambda x: relax.op.matmul(x, weights), (768, 512), threads)
    stream = _profiled(lambda x: relax.op.sum(x, axis=1), (8192, 8192), threads)
    return product.gflops or 0.0, stream.gbytes_per_second


def draw_roofline(profile: Profile, gflops: float, gbytes_per_second: float) -> str:
    """Return an SVG picture. A kernel's area is its share of the time."""
    points = [(k.flops / k.bytes, k.gflops, k) for k in profile.kernels if k.flops and k.gflops]
    ridge = gflops / gbytes_per_second
    across = _decades([ridge, *(point[0] for point in points)])
    up = _decades([gflops, gbytes_per_second * 10.0 ** across[0], *(point[1] for point in points)])

    def x(intensity: float) -> float:
        share = (math.log10(intensity) - across[0]) / (len(across) - 1)
        return _MARGIN + share * (_WIDTH - 2 * _MARGIN)

    def y(speed: float) -> float:
        share = (math.log10(speed) - up[0]) / (len(up) - 1)
        return _HEIGHT - _MARGIN - share * (_HEIGHT - 2 * _MARGIN)

    svg = Element("svg", xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {_WIDTH} {_HEIGHT}")
    svg.set("style", "font: 12px sans-serif")

    def add(tag: str, text: str | None = None, **attributes: object) -> Element:
        named = {key.replace("_", "-"): str(value) for key, value in attributes.items()}
        element = SubElement(svg, tag, named)
        element.text = text
        return element

    left, right, top, bottom = _MARGIN, _WIDTH - _MARGIN, _MARGIN, _HEIGHT - _MARGIN
    add("rect", width=_WIDTH, height=_HEIGHT, fill="white")
    for tick in (10.0**power for power in across):
        add("path", d=f"M{x(tick)} {top}V{bottom}", stroke="#ddd")
        add("text", f"{tick:g}", x=x(tick), y=bottom + 18, text_anchor="middle")
    for tick in (10.0**power for power in up):
        add("path", d=f"M{left} {y(tick)}H{right}", stroke="#ddd")
        add("text", f"{tick:g}", x=left - 8, y=y(tick) + 4, text_anchor="end")
    add("text", "FLOP per byte of operands", x=_WIDTH / 2, y=bottom + 42, text_anchor="middle")
    add("text", "GFLOP/s", x=left - 8, y=top - 16, text_anchor="end")
    roofs = f"Roof, as measured: {gflops:.0f} GFLOP/s, and {gbytes_per_second:.0f} GB/s from memory"
    add("text", roofs, x=left + 8, y=top - 16)
    for place, (origin, colour) in enumerate(_COLOURS.items()):
        add("text", f"● {origin}", x=right - 220 + 80 * place, y=top - 16, fill=colour)
    start = y(gbytes_per_second * 10.0 ** across[0])
    add("path", d=f"M{left} {start}L{x(ridge)} {y(gflops)}H{right}", stroke="black", fill="none")
    for rank, (intensity, speed, kernel) in enumerate(points):
        radius, colour = 2 + 24 * math.sqrt(kernel.share), _COLOURS.get(kernel.origin, "#777")
        dot = add("circle", cx=x(intensity), cy=y(speed), r=radius, fill=colour, opacity=0.6)
        SubElement(dot, "title").text = f"{kernel.name}: {kernel.share:.1%}, {speed:.0f} GFLOP/s"
        if rank < _LABELLED:
            add("text", str(rank + 1), x=x(intensity), y=y(speed) + 4, text_anchor="middle")
            label = f"{rank + 1}  {kernel.name[:48]}, {kernel.share:.0%} of the time"
            add("text", label, x=_WIDTH / 2 - 64, y=bottom - 16 * (_LABELLED - rank))
    return tostring(svg, encoding="unicode")


def _decades(values: list[float]) -> range:
    """The powers of ten that enclose the values."""
    return range(math.ceil(math.log10(min(values))) - 1, math.floor(math.log10(max(values))) + 2)


def _profiled(
    body: Callable[[ir.Expr], ir.Expr], shape: tuple[int, int], threads: int | None
) -> KernelProfile:
    builder, x = relax.BlockBuilder(), relax.Var("x", relax.TensorType(shape, "float32"))
    with builder.function("main", [x]):
        builder.emit_func_output(builder.emit(body(x)))
    model = compile(builder.get(), threads=threads, cache=False)
    return model.profile(np.ones(shape, "float32")).kernels[0]
