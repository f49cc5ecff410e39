"""The instructions of a CPU that multiplies pairs of bfloat16, on whole vectors.

TVM has no type for their operands, so they are LLVM functions that a kernel imports. They may take
a subnormal for zero.
"""

from tvm import ir, tirx

from tvmx.cpu.bfloat16 import WORD


def round_operand(value: ir.Expr) -> ir.Expr:
    """Round float32 to the words of bfloat16."""
    return tirx.call_pure_extern(f"{WORD}x{value.ty.dtype.lanes}", "tvmx_round", value)


def pair(first: ir.Expr, second: ir.Expr) -> ir.Expr:
    """Round two float32 vectors into one, each of whose lanes holds both as bfloat16."""
    return tirx.call_pure_extern(first.ty, "tvmx_pair", first, second)


def add_pairs(total: ir.Expr, left: ir.Expr, right: ir.Expr) -> ir.Expr:
    """Add to each float32 lane the dot product of the pairs that the operands hold in it."""
    return tirx.call_pure_extern(total.ty, "tvmx_add_pairs", total, left, right)


def with_definitions(body: tirx.Stmt, dot: str, lanes: int) -> tirx.Stmt:
    """Define those functions for a kernel's body, with the intrinsic `dot`."""
    floats, words, halves = (f"<{lanes} x {kind}>" for kind in ("float", "i16", "bfloat"))
    all_floats, pairs = (f"<{2 * lanes} x {kind}>" for kind in ("float", "bfloat"))

    def order(places: list[int]) -> str:
        return f"<{2 * lanes} x i32> <{', '.join(f'i32 {place}' for place in places)}>"

    joined = list(range(2 * lanes))
    zipped = [place // 2 + place % 2 * lanes for place in joined]
    source = f"""
        define linkonce_odr {words} @tvmx_round({floats} %value) {{
          %rounded = fptrunc {floats} %value to {halves}
          %words = bitcast {halves} %rounded to {words}
          ret {words} %words
        }}
        define linkonce_odr {floats} @tvmx_pair({floats} %a, {floats} %b) {{
          %both = shufflevector {floats} %a, {floats} %b, {order(joined)}
          %rounded = fptrunc {all_floats} %both to {pairs}
          %zipped = shufflevector {pairs} %rounded, {pairs} poison, {order(zipped)}
          %lanes = bitcast {pairs} %zipped to {floats}
          ret {floats} %lanes
        }}
        declare {floats} @{dot}({floats}, {pairs}, {pairs})
        define linkonce_odr {floats} @tvmx_add_pairs({floats} %total, {floats} %a, {floats} %b) {{
          %left = bitcast {floats} %a to {pairs}
          %right = bitcast {floats} %b to {pairs}
          %sum = call {floats} @{dot}({floats} %total, {pairs} %left, {pairs} %right)
          ret {floats} %sum
        }}"""
    return tirx.AttrStmt(0, "pragma_import_llvm", ir.StringImm(source), body)
