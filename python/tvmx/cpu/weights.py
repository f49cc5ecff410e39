"""Finds the kernel parameters that are always constants, and repacks those constants."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from tvm import IRModule, ir, relax

from tvmx.cpu.builder import Repacked
from tvmx.cpu.vectors import element_type
from tvmx.runtime import pages
from tvmx.runtime.arrays import as_array
from tvmx.transform.rewriter import is_constant, op_name, with_args


def constant_params(mod: IRModule) -> dict[ir.GlobalVar, tuple[int, ...]]:
    """For each private kernel that only `call_tir` refers to, the positions of such parameters."""
    positions: dict[ir.GlobalVar, set[int]] = {}
    other_uses: Counter[ir.GlobalVar] = Counter()

    def note_call(call: ir.Call) -> None:
        if op_name(call) == "relax.call_tir" and isinstance(call.args[1], ir.Tuple):
            kernel, operands = call.args[:2]
            constant = {i for i, operand in enumerate(operands.fields) if is_constant(operand)}
            positions[kernel] = positions.get(kernel, constant) & constant
            other_uses[kernel] -= 1

    def note_use(var: ir.GlobalVar) -> None:
        other_uses[var] += 1

    for func in mod.functions.values():
        tvm_ffi.structural_walk(func, [(ir.Call, note_call), (ir.GlobalVar, note_use)])
    return {
        kernel: tuple(sorted(constant))
        for kernel, constant in positions.items()
        if not other_uses[kernel] and "global_symbol" not in mod[kernel].attrs
    }


def pack_weights(mod: IRModule, layouts: Mapping[ir.GlobalVar, Mapping[int, Repacked]]) -> IRModule:
    """Pass each call's constants in the layouts that its kernel now takes."""
    packed: dict[tuple[ir.Expr, int], ir.Expr] = {}
    streamed: list[ir.Expr] = []

    def pack(constant: ir.Expr, layout: Repacked) -> ir.Expr:
        key = (constant.value, id(layout))
        if key not in packed:
            tensor = tvm.runtime.empty([int(layout.param.ty.shape[0])], element_type(layout.param))
            array, packed[key] = np.from_dlpack(tensor), relax.const(tensor)
            if layout.is_streamed and array.nbytes >= pages.MIN_BYTES:
                pages.prefer_huge_pages(tensor)
                streamed.append(packed[key])
            layout.pack(as_array(constant.value), array)
        return packed[key]

    def repack(call: ir.Call) -> Any:
        if op_name(call) != "relax.call_tir" or call.args[0] not in layouts:
            return call
        kernel, operands = call.args[0], list(call.args[1].fields)
        for position, layout in layouts[kernel].items():
            operands[position] = pack(operands[position], layout)
        return builder.normalize(with_args(call, [renamed[kernel], ir.Tuple(operands)]))

    # A global's type is fixed once it is set, so each kernel with a new signature gets a new one.
    result, renamed = mod.clone(), {}
    for kernel in layouts:
        del result[kernel]
        renamed[kernel] = ir.GlobalVar(kernel.name_hint)
        relax.expr._update_type(renamed[kernel], mod[kernel].ty)
        result[renamed[kernel]] = mod[kernel]
    builder = relax.BlockBuilder(result)
    for var, func in mod.functions_items():
        if layouts and isinstance(func, relax.Function):
            result[var] = tvm_ffi.structural_map(func, (ir.Call, repack))
    if streamed:  # for whoever loads the module from a file
        listing = builder.normalize(relax.Function([], ir.Tuple(streamed)))
        result[pages.STREAMED_WEIGHTS] = listing.with_attr("global_symbol", pages.STREAMED_WEIGHTS)
    return result
