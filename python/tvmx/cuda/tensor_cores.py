"""Multiplies a tile on tensor cores, with the `mma.sync` instruction of sm_80 and later."""

from collections.abc import Iterator
from contextlib import contextmanager

from tvm import ir, tirx
from tvm.backend.cuda.op import cuda_func_call

from tvmx.cuda.builder import THREADS, Builder
from tvmx.cuda.tiles import Panel, Tile
from tvmx.kernel.index import Index, as_expr

WARP = 32
# One instruction takes 16 rows, 8 columns and a depth of 8 words. A word is two halves or a float.
ROWS, COLUMNS, WORDS = 16, 8, 8
# A warp's threads hold each operand as 8 rows or columns by 4 words, repeated.
_GROUPS, _GROUP_WORDS = 8, 4
_SHAPES = {
    "float16": ("f16", "m16n8k16"),
    "bfloat16": ("bf16", "m16n8k16"),
    "float32": ("tf32", "m16n8k8"),
}


class MmaTile(Tile):
    """Each warp takes a rectangle of instructions."""

    def __str__(self) -> str:
        return f"tile {self.rows}x{self.columns} on tensor cores as {_SHAPES[self.dtype][0]}"

    @property
    def lanes(self) -> int:
        return 2

    def panel(self, extent: int) -> Panel:
        # With the padding, the words that a warp reads at once are all in different banks.
        return Panel(extent * (self.depth + self.per_vector), self.depth + self.per_vector, 1)

    def multiply(self, b: Builder, left: ir.Var, right: ir.Var, sums: ir.Var) -> None:
        (down, across), (top, start, group, word) = self._share, self._seats(b)
        per_word = self.per_vector // 4
        lefts, rights = b.registers(4 * down, "uint32", "a"), b.registers(2 * across, "uint32", "b")

        def read(panel: ir.Var, line: Index, words: Index) -> ir.Expr:
            at = as_expr((line + group) * self.panel(0).stride + (words + word) * per_word)
            index = at if per_word == 1 else tirx.Ramp(at, as_expr(1), per_word)
            return tirx.reinterpret("uint32", tirx.BufferLoad(panel, [index]))

        with b.loop(self.depth // (WORDS * per_word), name="k", unroll=True) as k:
            with b.loop(down, unroll=True) as i:
                for n in range(4):
                    line, words = top + i * ROWS + n % 2 * _GROUPS, n // 2 * _GROUP_WORDS
                    b.assign(lefts, 4 * i + n, read(left, line, k * WORDS + words))
            with b.loop(across, name="j", unroll=True) as j:
                for n in range(2):
                    words = k * WORDS + n * _GROUP_WORDS
                    b.assign(rights, 2 * j + n, read(right, start + j * COLUMNS, words))
            with b.loop(down, unroll=True) as i, b.loop(across, name="j", unroll=True) as j:
                operands = [
                    *(lefts[as_expr(4 * i + n)] for n in range(4)),
                    *(rights[as_expr(2 * j + n)] for n in range(2)),
                ]
                total = tirx.address_of(sums[as_expr(4 * (i * across + j))])
                b.emit(tirx.Evaluate(_mma(self.dtype, total, operands)))

    @contextmanager
    def results(self, b: Builder) -> Iterator[tuple[Index, Index, Index]]:
        (down, across), (top, start, group, word) = self._share, self._seats(b)
        with (
            b.loop(down, unroll=True) as i,
            b.loop(across, name="j", unroll=True) as j,
            b.loop(2, name="lower", unroll=True) as lower,
        ):
            row = top + i * ROWS + lower * _GROUPS + group
            yield row, start + j * COLUMNS + 2 * word, 4 * (i * across + j) + 2 * lower

    @property
    def _warps(self) -> tuple[int, int]:
        down = min(4 if self.rows > self.columns else 2, self.rows // ROWS)
        return down, THREADS // WARP // down

    @property
    def _share(self) -> tuple[int, int]:
        """A warp's count of instructions down and across."""
        down, across = self._warps
        return self.rows // (down * ROWS), self.columns // (across * COLUMNS)

    def _seats(self, b: Builder) -> list[Index]:
        """The first row and column of the thread's warp, and its group and word in that warp."""
        down, across = self._share
        high, low, group, word = b.unravel(b.thread, [*self._warps, _GROUPS, _GROUP_WORDS])
        return [high * (down * ROWS), low * (across * COLUMNS), group, word]


def _mma(dtype: str, sums: ir.Expr, words: list[ir.Expr]) -> ir.Expr:
    kind, shape = _SHAPES[dtype]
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
