"""Finds the convolutions that Winograd's method speeds up, and picks their blocks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tvm import ir

from tvmx.cpu.builder import Builder
from tvmx.cpu.contraction import Contraction
from tvmx.cpu.evaluate import lanes_for
from tvmx.cpu.tile import Tile, best_tiles, tiles_for
from tvmx.cpu.winograd_transforms import OUTPUTS, POINTS, TAPS
from tvmx.kernel.index import estimate, is_static, same_shape
from tvmx.kernel.nest import Access, Nest, copy_nest

# With fewer channels, the transforms cost more than the products save.
MIN_CHANNELS = 32
# In patches. Below the first, transforming the filters again costs more than leaving the cache.
GOOD_BLOCK, MAX_BLOCK = 25, 42
MIN_THREAD_BLOCK = 16
FLOAT = 4  # bytes
MIN_CHUNK = 16  # channels
DEPTH_AXES = 3  # two of taps, and the channels


@dataclass(frozen=True)
class Window:
    """A contraction that slides 3x3 taps over a channels-last image, one step at a time."""

    c: Contraction
    image: Access
    channel: ir.Var
    taps: tuple[ir.Var, ir.Var]
    axes: tuple[ir.Var, ir.Var]  # the output's height and width


@dataclass(frozen=True)
class Plan:
    """A `block` of patches meets each panel of filters, a `chunk` of channels at a time."""

    tile: Tile
    block: int
    chunk: int

    def __str__(self) -> str:
        return f"tile {self.tile}, {self.block} patches to a block, {self.chunk} channels a turn"


@dataclass(frozen=True)
class Convolution:
    window: Window
    plan: Plan
    source: Nest  # gives the padded image, which is read in place and never stored


def choose_winograd(
    b: Builder, nests: Sequence[Nest], products: Mapping[Nest, Contraction], direct_speed: int
) -> Convolution | None:
    """The template takes a kernel that is one convolution, and perhaps its padding.

    `direct_speed` is how many products the direct way takes in the time of one in float32.
    """
    window = _as_window(products[nests[-1]]) if nests[-1] in products else None
    if window is None or (source := _source(b, window, nests[:-1])) is None:
        return None
    plan = _choose_plan(b, window, direct_speed)
    return Convolution(window, plan, source) if plan else None


def _source(b: Builder, window: Window, earlier: Sequence[Nest]) -> Nest | None:
    image = window.image.tensor
    if not earlier:
        return copy_nest(image, range(len(image.shape)))
    padding = earlier[0]
    is_padding = padding.output.tensor is image and image.param is None and not padding.reduction
    reads = sum(load.tensor is image for load in window.c.nest.loads())
    is_only = len(earlier) == reads == 1
    return padding if is_padding and is_only and lanes_for(b, padding).count > 1 else None


def _as_window(c: Contraction) -> Window | None:
    nest, image = c.nest, c.left_in_place()
    if c.dtype != "float32" or image is None or c.batch or len(c.reduction.axes) != DEPTH_AXES:
        return None
    *taps, last = c.depth_axes()
    if len(c.rows) < 2 or not all(is_static(nest.extents[tap], TAPS) for tap in taps):
        return None
    *outer, height, width = c.rows
    moving = [coord for coord in image.coords[:-3] if not is_static(coord, 0)]
    expected = [*outer, height + taps[0], width + taps[1], last]
    if not same_shape([*moving, *image.coords[-3:]], expected):
        return None
    return Window(c, image, last, (taps[0], taps[1]), (height, width))


def _choose_plan(b: Builder, window: Window, direct_speed: int) -> Plan | None:
    """Return how to run a convolution, or None if the direct way takes fewer cycles."""
    cpu, choices, c, extents = b.cpu, b.choices, window.c, window.c.nest.extents
    if not is_static(extents[window.channel]):
        return None
    images, outputs = estimate(c.nest.size(c.rows[:-2])), estimate(c.columns)
    height, width, inputs = (estimate(extents[axis]) for axis in (*window.axes, window.channel))
    patches = images * -(-height // OUTPUTS) * -(-width // OUTPUTS)
    if min(inputs, outputs) < MIN_CHANNELS or inputs % cpu.lanes():
        return None
    # Each block transforms the filters again, which costs about as much as three more patches.
    pays = direct_speed * POINTS**2 * (patches + 3) <= 0.7 * TAPS**2 * images * height * width
    if choices.pick("algorithm", ("winograd", "direct")[:: 1 if pays else -1]) == "direct":
        return None
    patch_bytes = POINTS**2 * (inputs + 2 * cpu.lanes()) * FLOAT  # its inputs and its sums
    most = min(max(cpu.l2_bytes * 2 // 3 // patch_bytes, GOOD_BLOCK), MAX_BLOCK)
    blocks = -(-patches // most)
    if patches >= MIN_THREAD_BLOCK * cpu.cores:
        blocks = -(-blocks // cpu.cores) * cpu.cores
    block = choices.pick_count("patches to a block", -(-patches // blocks), min(patches, 128))
    # A chunk of plain filters and one row of transformed ones must stay in the first-level cache.
    room = cpu.l1_bytes * 2 // 3 // ((TAPS**2 + POINTS) * FLOAT)
    narrow = (t for t in tiles_for(cpu) if t.vectors <= 2 or t.columns * MIN_CHUNK <= room)
    tile = choices.pick("tile", best_tiles(narrow, block, outputs))
    sizes = range(cpu.lanes(), max(room // tile.columns, MIN_CHUNK) + 1, cpu.lanes())
    return Plan(tile, block, max(size for size in sizes if inputs % size == 0))
