#include "cpp/ir/relax.h"

#include <optional>
#include <string>
#include <vector>

namespace tvmx::ir {
namespace {

const Global kContainsImpureCall{"relax.analysis.contains_impure_call"};
const Global kCallTir{"relax.op.call_tir"};
const Global kCallTirInplace{"relax.op.call_tir_inplace"};

struct InplaceAttrs : Value {
  TVMX_VIEW(InplaceAttrs, Value, "relax.attrs.CallTIRInplaceAttrs")
  TVMX_FIELD(std::vector<int64_t>, inplace_indices)
};

SeqExpr RewriteSeq(const SeqExpr& seq, const BlockRewrite& rewrite);

Expr RewriteNested(const Expr& value, const BlockRewrite& rewrite) {
  if (const auto function = value.As<Function>()) return RewriteBlocks(*function, rewrite);
  const auto branch = value.As<If>();
  if (!branch) return value;
  const SeqExpr if_true = RewriteSeq(branch->true_branch(), rewrite);
  const SeqExpr if_false = RewriteSeq(branch->false_branch(), rewrite);
  if (if_true == branch->true_branch() && if_false == branch->false_branch()) return value;
  return branch->with_true_branch(if_true).with_false_branch(if_false);
}

SeqExpr RewriteSeq(const SeqExpr& seq, const BlockRewrite& rewrite) {
  std::vector<BindingBlock> blocks = seq.blocks();
  for (BindingBlock& block : blocks) {
    std::vector<Binding> bindings = block.bindings();
    for (Binding& binding : bindings) {
      const Expr value = RewriteNested(binding.value(), rewrite);
      if (value != binding.value()) binding = binding.with_value(value);
    }
    block = rewrite(bindings == block.bindings() ? block : block.with_bindings(bindings));
  }
  return blocks == seq.blocks() ? seq : seq.with_blocks(blocks);
}

}  // namespace

std::optional<Shape> ShapeOf(const Type& ty) {
  if (const auto shape = ty.As<ShapeType>()) return shape->values();
  const auto tensor = ty.As<TensorType>();
  const auto shape = tensor ? tensor->shape() : std::nullopt;
  return shape ? ShapeOf(shape->ty()) : std::nullopt;
}

void BindSymbols(const Type& param, const Type& arg, NodeMap<Expr>& symbols) {
  if (param.Is<TupleType>() && arg.Is<TupleType>()) {
    const std::vector<Type> params = TupleType(param).fields();
    const std::vector<Type> args = TupleType(arg).fields();
    for (size_t i = 0; i < params.size(); ++i) BindSymbols(params[i], args.at(i), symbols);
  }
  const auto declared = ShapeOf(param);
  const auto actual = ShapeOf(arg);
  if (!declared || !actual) return;
  for (size_t i = 0; i < declared->size(); ++i) {
    if ((*declared)[i].Is<Var>()) symbols.emplace((*declared)[i], actual->at(i));
  }
}

Var BindingBlock::MakeLocal(const std::string& name, const Type& ty) const {
  return Is<DataflowBlock>() ? DataflowVar::Make(name, ty) : Var::Make(name, ty);
}

std::vector<Binding> Function::bindings() const {
  std::vector<Binding> all;
  for (const BindingBlock& block : body().blocks()) {
    for (const Binding& binding : block.bindings()) all.push_back(binding);
  }
  return all;
}

bool IsInplace(const Call& call) {
  return call.CallsOp("relax.call_tir_inplace") || call.CallsOp("relax.call_inplace_packed");
}

std::optional<KernelCall> KernelCall::Match(const Expr& expr) {
  const auto call = expr.As<Call>();
  if (!call) return std::nullopt;
  const bool is_inplace = call->CallsOp("relax.call_tir_inplace");
  if (!is_inplace && !call->CallsOp("relax.call_tir")) return std::nullopt;

  const std::vector<Expr> operands = call->args();
  const auto kernel = operands.at(0).As<GlobalVar>();
  const auto args = operands.at(1).As<Tuple>();
  if (!kernel || !args) return std::nullopt;

  KernelCall result{*kernel, args->fields(), {}, {}};
  const Type ty = call->ty_args().at(0);
  for (const Type& output : ty.Is<TupleType>() ? TupleType(ty).fields() : std::vector{ty}) {
    if (!output.Is<TensorType>()) return std::nullopt;
    result.outputs.emplace_back(output);
  }
  result.inplace = is_inplace ? InplaceAttrs(call->attrs()).inplace_indices()
                              : std::vector(result.outputs.size(), kNewTensor);
  return result;
}

Call KernelCall::Make() const {
  const Tuple operands = Tuple::Make(args);
  const Call call(inplace == std::vector(outputs.size(), kNewTensor)
                      ? kCallTir(kernel, operands, outputs)
                      : kCallTirInplace(kernel, operands, inplace, outputs));
  return Call(call.with_ty(call.ty_args().at(0)));
}

void RewriteBlocks(const Module& module, const BlockRewrite& rewrite) {
  for (const GlobalVar& name : module.global_vars()) {
    if (const auto function = module.Get(name).As<Function>()) {
      module.Update(name, RewriteBlocks(*function, rewrite));
    }
  }
}

bool IsSealed(const Function& function) {
  return function.HasAttr(attr::kCodegen) || function.HasAttr(attr::kComposite) ||
         function.HasAttr(attr::kPrimitive);
}

Call IdentityCall(const Expr& value) {
  return Call::Make(value.ty(), ExternFunc::Make("vm.builtin.copy"), {value})
      .with_ty_args({value.ty()});
}

bool IsImpure(const Expr& value) {
  return kContainsImpureCall(value, /*own_name=*/nullptr).To<bool>();
}

Module RewriteFunctions(const Module& module,
                        const std::function<Function(const Function&)>& rewrite) {
  Module result = module.Clone();
  for (const GlobalVar& name : module.global_vars()) {
    const auto function = module.Get(name).As<Function>();
    if (!function || IsSealed(*function)) continue;
    if (const Function changed = rewrite(*function); changed != *function) {
      result.Update(name, changed);
    }
  }
  return result;
}

Function RewriteBlocks(const Function& function, const BlockRewrite& rewrite) {
  if (IsSealed(function)) return function;
  const SeqExpr body = RewriteSeq(function.body(), rewrite);
  return body == function.body() ? function : function.with_body(body);
}

}  // namespace tvmx::ir
