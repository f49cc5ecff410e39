"""Builds a module's `main`. TVM's own scopes leave blocks open on an error, and warn of them."""

from collections.abc import Callable, Sequence

from tvm import IRModule, ir, relax

Body = Callable[[relax.BlockBuilder], ir.Expr]


def main_module(params: Sequence[relax.Var], body: Body, dataflow: bool = True) -> IRModule:
    builder = relax.BlockBuilder()
    builder.begin_scope(list(params))
    sequence = builder.normalize(emit_block(builder, body, dataflow))
    builder.end_scope()
    main = relax.Function(list(params), sequence).with_attr("global_symbol", "main")
    builder.add_func(main, "main")
    return builder.get()


def emit_block(builder: relax.BlockBuilder, body: Body, dataflow: bool = False) -> relax.SeqExpr:
    (builder._begin_dataflow_block if dataflow else builder._begin_binding_block)()
    try:
        result = (builder.emit_output if dataflow else builder.emit)(body(builder))
    finally:
        block = builder._end_block()
    return relax.SeqExpr([block], result)


def one_or_tuple(tensors: Sequence[ir.Expr]) -> ir.Expr:
    return tensors[0] if len(tensors) == 1 else relax.Tuple(list(tensors))
