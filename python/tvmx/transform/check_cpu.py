"""Makes a built library refuse a CPU that lacks the instructions it was built for."""

import tvm
from tvm import IRModule, relax, tirx
from tvm.ir import Call, Expr, StringImm
from tvm.ir.transform import Pass, PassContext, module_pass
from tvm.target import Target, codegen

from tvmx.legalize.stages import assertion

_SYMBOL = "tvmx_check_cpu"

# The words of CPUID as (leaf, subleaf, register), and XCR0, which says what the OS has enabled.
_BASIC, _EXTENDED = (1, 0, 2), (0x80000001, 0, 2)
_LEAF7_B, _LEAF7_C, _LEAF7_D, _LEAF7_1 = (7, 0, 1), (7, 0, 2), (7, 0, 3), (7, 1, 0)
_XCR0 = (0, 0, 4)
_WORDS = (_BASIC, _EXTENDED, _LEAF7_B, _LEAF7_C, _LEAF7_D, _LEAF7_1, _XCR0)

# The x86 features that LLVM uses unasked, each with its bits. The first one missing is reported.
_FEATURES = {
    "avx512f": [(_LEAF7_B, 16), (_BASIC, 27), (_XCR0, 5), (_XCR0, 6), (_XCR0, 7)],
    "avx2": [(_LEAF7_B, 5)],
    "avx": [(_BASIC, 28), (_BASIC, 27), (_XCR0, 2)],
    **{
        name: [(word, bit)]
        for word, bits in {
            _BASIC: {"fma": 12, "f16c": 29, "sse4.2": 20, "sse4.1": 19, "ssse3": 9, "sse3": 0}
            | {"movbe": 22, "popcnt": 23},
            _EXTENDED: {"lzcnt": 5, "sse4a": 6, "xop": 11, "fma4": 16},
            _LEAF7_B: {"bmi": 3, "bmi2": 8, "avx512dq": 17, "avx512ifma": 21, "avx512cd": 28}
            | {"avx512bw": 30, "avx512vl": 31},
            _LEAF7_C: {"avx512vbmi": 1, "avx512vbmi2": 6, "gfni": 8, "avx512vnni": 11}
            | {"avx512bitalg": 12, "avx512vpopcntdq": 14},
            _LEAF7_D: {"avx512fp16": 23},
            _LEAF7_1: {"avxvnni": 4, "avx512bf16": 5},
        }.items()
        for name, bit in bits.items()
    },
}

# TIR cannot spell these two instructions. Each word is read once, since a hypervisor traps CPUID.
_READ_WORD = r"""
@tvmx_cpu_words = internal global [8 x i64] zeroinitializer

define i32 @tvmx_cpu_word(i32 %slot, i32 %leaf, i32 %subleaf, i32 %register) {
  %place = getelementptr [8 x i64], ptr @tvmx_cpu_words, i32 0, i32 %slot
  %saved = load atomic i64, ptr %place unordered, align 8
  %is_saved = icmp ne i64 %saved, 0
  br i1 %is_saved, label %known, label %read
known:
  %old = trunc i64 %saved to i32
  ret i32 %old
read:
  %is_xcr0 = icmp eq i32 %register, 4
  br i1 %is_xcr0, label %xcr0, label %cpuid
xcr0:
  %state = call { i32, i32 } asm sideeffect "xgetbv", "={ax},={dx},{cx}"(i32 0)
  %enabled = extractvalue { i32, i32 } %state, 0
  br label %save
cpuid:
  %range = and i32 %leaf, -2147483648
  %top = call { i32, i32, i32, i32 } asm sideeffect "cpuid",
      "={ax},={bx},={cx},={dx},{ax},{cx}"(i32 %range, i32 0)
  %last_leaf = extractvalue { i32, i32, i32, i32 } %top, 0
  %exists = icmp ule i32 %leaf, %last_leaf
  %answer = call { i32, i32, i32, i32 } asm sideeffect "cpuid",
      "={ax},={bx},={cx},={dx},{ax},{cx}"(i32 %leaf, i32 %subleaf)
  %registers = alloca { i32, i32, i32, i32 }
  store { i32, i32, i32, i32 } %answer, ptr %registers
  %chosen = getelementptr i32, ptr %registers, i32 %register
  %bits = load i32, ptr %chosen
  %reported = select i1 %exists, i32 %bits, i32 0
  br label %save
save:
  %word = phi i32 [ %enabled, %xcr0 ], [ %reported, %cpuid ]
  %wide = zext i32 %word to i64
  %marked = or i64 %wide, 4294967296
  store atomic i64 %marked, ptr %place unordered, align 8
  ret i32 %word
}
"""


def CheckCpu(target: Target) -> Pass:
    """Begin each function of a lowered module with a test of the CPU's features (x86-64 only).

    The test is compiled for the baseline CPU and linked in as an external module, so it needs
    nothing from tvmx at run time.
    """

    def run(mod: IRModule, _: PassContext) -> IRModule:
        host = target.host or target
        checker = _checker(host) if host.kind.name == "llvm" else None
        if checker is None:
            return mod
        mod = mod.with_attr("external_mods", [*(mod.get_attr("external_mods") or ()), checker])
        for name, function in mod.functions_items():
            if isinstance(function, relax.Function):
                mod[name] = _with_check(function)
        return mod

    return module_pass(run, opt_level=0, name="tvmx.CheckCpu")


def _with_check(function: relax.Function) -> relax.Function:
    nothing = relax.TupleType([])
    call = relax.BlockBuilder().normalize(Call(relax.ExternFunc(_SYMBOL), [], None, [nothing]))
    first = relax.BindingBlock([relax.VarBinding(relax.Var("cpu", nothing), call)])
    body = relax.SeqExpr([first, *function.body.blocks], function.body.body)
    return relax.Function(function.params, body, function.ret_ty, function.is_pure, function.attrs)


def _checker(target: Target) -> tvm.runtime.Module | None:
    """Builds cannot share one: LLVM aborts if two threads export the same module."""
    triple = str(target.attrs.get("mtriple", codegen.llvm_get_system_triple()))
    used = set(codegen.llvm_get_cpu_features(target)) if triple.startswith("x86_64") else set()
    built_for = target.attrs.get("mcpu", "a CPU")
    asserts = []
    for name, bits in _FEATURES.items():
        message = (
            f"this library was built for {built_for} and uses {name}, which this CPU lacks. "
            'Build it again here, or for an older CPU: {"kind": "llvm", "mcpu": "x86-64-v2"}'
        )
        asserts += [
            assertion(_is_set(word, bit), RuntimeError, message)
            for word, bit in bits
            if name in used
        ]
    if not asserts:
        return None
    body = tirx.AttrStmt(0, "pragma_import_llvm", StringImm(_READ_WORD), tirx.stmt_seq(*asserts))
    function = tirx.PrimFunc([], body).with_attr("global_symbol", _SYMBOL)
    # The caller's options and instruments are not for this module.
    with PassContext():
        return tirx.build(
            IRModule({_SYMBOL: function}), Target({"kind": "llvm", "mtriple": triple})
        )


def _is_set(word: tuple[int, int, int], bit: int) -> Expr:
    args = (tirx.const(number, "uint32") for number in (_WORDS.index(word), *word))
    bits = tirx.call_extern("uint32", "tvmx_cpu_word", *args)
    return (bits & tirx.const(1 << bit, "uint32")).astype("bool")
