"""Runs code that was built for AVX-512 on any x86 CPU.

The build is the real one, through LLVM's optimizer. Only the choice of instructions is made for
the baseline instead, with plain models of the instructions that the code names.
"""

import re
import tempfile
from pathlib import Path

import tvm
from tvm import relax

import tvmx
from tvmx.target import resolve_target

# Not AVX2, for which LLVM gets a mask wrong that spans two registers.
_BASELINE = tvm.target.Target({"kind": "llvm", "mcpu": "x86-64"})
_INTRINSICS = {
    "llvm.x86.avx512bf16.dpbf16ps.512": "dot",
    "llvm.x86.avx512.mask.vcvtph2ps.512": "widen",  # TVM masks no lane of it
}

# vdpbf16ps adds the product of each lane's high halves, and then that of its low halves.
# vcvtneps2bf16 rounds to nearest, ties to even. Both take a subnormal for zero.
_MODELS = """
define internal <16 x float> @widen(<16 x i16> %words, <16 x float> %masked, i16 %mask, i32 %mode) {
  %halves = bitcast <16 x i16> %words to <16 x half>
  %value = fpext <16 x half> %halves to <16 x float>
  ret <16 x float> %value
}
define internal <16 x float> @flushed(<16 x i32> %bits) {
  %exponent = and <16 x i32> %bits, splat (i32 u0x7F800000)
  %is_tiny = icmp eq <16 x i32> %exponent, zeroinitializer
  %kept = select <16 x i1> %is_tiny, <16 x i32> zeroinitializer, <16 x i32> %bits
  %value = bitcast <16 x i32> %kept to <16 x float>
  ret <16 x float> %value
}
define internal <16 x float> @half(<32 x bfloat> %pairs, <16 x i32> %shift) {
  %lanes = bitcast <32 x bfloat> %pairs to <16 x i32>
  %moved = shl <16 x i32> %lanes, %shift
  %bits = and <16 x i32> %moved, splat (i32 u0xFFFF0000)
  %value = call <16 x float> @flushed(<16 x i32> %bits)
  ret <16 x float> %value
}
define internal <16 x float> @dot(<16 x float> %total, <32 x bfloat> %a, <32 x bfloat> %b) {
  %a_high = call <16 x float> @half(<32 x bfloat> %a, <16 x i32> zeroinitializer)
  %b_high = call <16 x float> @half(<32 x bfloat> %b, <16 x i32> zeroinitializer)
  %a_low = call <16 x float> @half(<32 x bfloat> %a, <16 x i32> splat (i32 16))
  %b_low = call <16 x float> @half(<32 x bfloat> %b, <16 x i32> splat (i32 16))
  %high = fmul <16 x float> %a_high, %b_high
  %low = fmul <16 x float> %a_low, %b_low
  %partial = fadd <16 x float> %total, %high
  %sum = fadd <16 x float> %partial, %low
  ret <16 x float> %sum
}
define internal bfloat @__truncsfbf2(float %value) {
  %bits = bitcast float %value to i32
  %high = lshr i32 %bits, 16
  %is_odd = and i32 %high, 1
  %bias = add i32 %is_odd, u0x7FFF
  %nearest = add i32 %bits, %bias
  %is_nan = fcmp uno float %value, %value
  %rounded = select i1 %is_nan, i32 u0x7FC00000, i32 %nearest
  %exponent = and i32 %bits, u0x7F800000
  %is_tiny = icmp eq i32 %exponent, 0
  %kept = select i1 %is_tiny, i32 0, i32 %rounded
  %shifted = lshr i32 %kept, 16
  %word = trunc i32 %shifted to i16
  %result = bitcast i16 %word to bfloat
  ret bfloat %result
}
"""


def build(mod, target, precision="float32"):
    """Like `tvmx.build`, less its check of the CPU."""
    target = resolve_target(target)
    pipeline = tvmx.get_pipeline(target, precision=precision)
    executable = relax.build(mod, target, relax_pipeline=pipeline)
    parts = [
        _for_the_baseline(part) if part.kind == "llvm" else part for part in executable.mod.imports
    ]
    executable.mod.clear_imports()
    for part in parts:
        executable.mod.import_module(part)
    return executable


def _for_the_baseline(library):
    host = str(_BASELINE).replace('"', r"\22")
    text = re.sub(r'"target-(cpu|features)"="[^"]*"', "nounwind", library.inspect_source("ll"))
    text = re.sub(r'(!"tvm_target", !")[^"]*', lambda match: match[1] + host, text)
    for intrinsic, model in _INTRINSICS.items():
        text = re.sub(f"declare .*@{intrinsic}.*", "", text).replace(f"@{intrinsic}", f"@{model}")
    assert "@llvm.x86.avx512" not in text, "an intrinsic needs a model, or LLVM would abort"
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "kernels.ll")).write_text(text + _MODELS)
        return tvm.runtime.load_module(str(path))
