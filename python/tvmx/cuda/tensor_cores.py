"""Multiplies a tile on tensor cores, with the `ldmatrix` and `mma.sync` of sm_80 and later.

Both work on squares: 8 lines by one 16-byte vector of depth, of which each thread holds a word.
"""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tvm import ir, tirx
from tvm.backend.cuda.op import cuda_func_call

from tvmx.cuda.builder import THREADS, Builder, per_vector
from tvmx.cuda.tiles import Panel, Results, Tile
from tvmx.kernel.index import Index, as_expr

WARP, SQUARE = 32, 8
# One multiplication takes 16 rows and 8 columns, two squares deep. One load takes four squares.
ROWS, COLUMNS, LOADED = 16, 8, 4
_INSTRUCTIONS = {
    "float16": ("f16", "m16n8k16"),
    "bfloat16": ("bf16", "m16n8k16"),
    "float32": ("tf32", "m16n8k8"),
}
_SHAPES = [(16, 64), *itertools.product((32, 64, 128), repeat=2)]


@dataclass(frozen=True)
class MmaTile(Tile):
    """Each warp takes a rectangle of multiplications."""

    # Whether each operand's depth is contiguous in its panel. If not, the load transposes.
    along_depth: tuple[bool, bool]

    def __str__(self) -> str:
        return f"tile {self.rows}x{self.columns} on tensor cores as {_INSTRUCTIONS[self.dtype][0]}"

    @property
    def lanes(self) -> int:
        return 2

    @property
    def sums(self) -> int:
        return self.rows * self.columns // THREADS

    @property
    def multiplying_cycles(self) -> float:
        """Either the tensor cores set the pace, or the loads that feed them."""
        (down, across), squares = self._share, self.depth / self.per_vector
        return THREADS / WARP * squares * max(down * across, 2 * down + across)

    @property
    def panels(self) -> tuple[Panel, Panel]:
        def panel(start: int, lines: int, along_depth: bool) -> Panel:
            # With the padding, the vectors of a square are all in different banks.
            stride = (self.depth if along_depth else lines) + self.per_vector
            if along_depth:
                return Panel(start, lines * stride, stride, 1)
            return Panel(start, self.depth * stride, 1, stride)

        left = panel(0, self.rows, self.along_depth[0])
        return left, panel(left.size, self.columns, self.along_depth[1])

    def multiply(self, b: Builder, shared: ir.Var, sums: ir.Var) -> None:
        (down, across), (top, start, _, _) = self._share, self._seat(b)
        _, square, place = b.unravel(b.thread, [THREADS // WARP, LOADED, SQUARE])
        deeper, lower = b.unravel(square, [2, 2])
        lefts, rights = (
            b.registers(LOADED, "uint32", "a"),
            b.registers(LOADED * across, "uint32", "b"),
        )

        def load(side: int, into: ir.Var, first: Index, line: Index, vector: Index) -> None:
            """Each thread names one vector of one square."""
            along_depth, depth = self.along_depth[side], vector * self.per_vector
            point = (line + place, depth) if along_depth else (line, depth + place)
            source = _address(shared, self.panels[side].at(*point))
            b.emit(tirx.Evaluate(_load_squares(_address(into, first), source, not along_depth)))

        with b.loop(self.depth // (LOADED * self.per_vector), name="k", unroll=True) as k:
            with b.loop(across, name="j", unroll=True) as j:
                load(1, rights, j * LOADED, start + j * COLUMNS, k * LOADED + square)
            with b.loop(2, name="half", unroll=True) as half, b.loop(down, unroll=True) as i:
                load(0, lefts, 0, top + i * ROWS + lower * SQUARE, k * LOADED + half * 2 + deeper)
                with b.loop(across, name="j", unroll=True) as j:
                    words = [lefts[as_expr(n)] for n in range(LOADED)]
                    words += [rights[as_expr(j * LOADED + half * 2 + n)] for n in range(2)]
                    total = _address(sums, 4 * (i * across + j))
                    b.emit(tirx.Evaluate(_multiply_squares(self.dtype, total, words)))

    @contextmanager
    def results(self, b: Builder, shared: ir.Var, sums: ir.Var) -> Iterator[Results]:
        (down, across), (top, start, line, word) = self._share, self._seat(b)
        with (
            b.loop(down, unroll=True) as i,
            b.loop(across, name="j", unroll=True) as j,
            b.loop(2, name="lower", unroll=True) as lower,
        ):
            row, column = top + i * ROWS + lower * SQUARE + line, start + j * COLUMNS + 2 * word
            yield Results(row, column, sums, 4 * (i * across + j) + 2 * lower)

    @property
    def _share(self) -> tuple[int, int]:
        """A warp's count of multiplications down and across."""
        down, across = self._warps
        return self.rows // (down * ROWS), self.columns // (across * COLUMNS)

    @property
    def _warps(self) -> tuple[int, int]:
        down = min(4 if self.rows > self.columns else 2, self.rows // ROWS)
        return down, THREADS // WARP // down

    def _seat(self, b: Builder) -> list[Index]:
        """The first row and column of the thread's warp, and its line and word in a square."""
        down, across = self._share
        high, low, line, word = b.unravel(b.thread, [*self._warps, SQUARE, WARP // SQUARE])
        return [high * (down * ROWS), low * (across * COLUMNS), line, word]


def mma_tiles(dtype: str, along_depth: tuple[bool, bool]) -> Iterator[MmaTile]:
    """`along_depth` says how the operands lie in global memory."""
    layouts = along_depth if per_vector(dtype) == SQUARE else (True, True)  # only halves transpose
    for (rows, columns), loads in itertools.product(_SHAPES, (1, 2, 4, 8)):
        yield MmaTile(rows, columns, loads * LOADED * per_vector(dtype), dtype, layouts)


def _address(buffer: ir.Var, index: Index) -> ir.Expr:
    return tirx.address_of(buffer[as_expr(index)])


def _load_squares(words: ir.Expr, vector: ir.Expr, transposing: bool) -> ir.Expr:
    name = "tvmx_load_squares" + "_transposed" * transposing
    source = (
        f"__device__ __forceinline__ void {name}(void* words, void* vector) {{\n"
        "  unsigned* w = static_cast<unsigned*>(words);\n"
        f'  asm volatile("ldmatrix.sync.aligned.m8n8.x4{".trans" * transposing}.shared.b16 "\n'
        '      "{%0, %1, %2, %3}, [%4];" : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3])\n'
        '      : "r"(unsigned(__cvta_generic_to_shared(vector))) : "memory");\n}\n'
    )
    return cuda_func_call(name, words, vector, source_code=source)


def _multiply_squares(dtype: str, sums: ir.Expr, words: list[ir.Expr]) -> ir.Expr:
    kind, shape = _INSTRUCTIONS[dtype]
    names = [f"w{n}" for n in range(len(words))]
    rounding = '  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"({0}) : "f"(__uint_as_float({0})));\n'
    source = (
        f"__device__ __forceinline__ void tvmx_mma_{kind}(void* sums, "
        f"{', '.join(f'unsigned {name}' for name in names)}) {{\n"
        "  float* d = static_cast<float*>(sums);\n"
        f"{''.join(map(rounding.format, names)) if kind == 'tf32' else ''}"
        f'  asm volatile("mma.sync.aligned.{shape}.row.col.f32.{kind}.{kind}.f32 "\n'
        '      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"\n'
        '      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])\n'
        "      : " + ", ".join(f'"r"({name})' for name in names) + ");\n}\n"
    )
    return cuda_func_call(f"tvmx_mma_{kind}", sums, *words, source_code=source)
