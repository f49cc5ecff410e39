#include "cpp/transform/prepare_shape_checks.h"

#include <algorithm>
#include <vector>

#include "cpp/ir/relax.h"

namespace tvmx::transform {
namespace {

using ir::Binding;
using ir::BindingBlock;
using ir::Function;
using ir::Module;
using ir::Type;
using ir::Var;

bool LacksShape(const Type& ty) {
  if (const auto tuple = ty.As<ir::TupleType>()) {
    return std::ranges::any_of(tuple->fields(), LacksShape);
  }
  const auto tensor = ty.As<ir::TensorType>();
  return tensor && !ir::Value(tensor->shape()).Is<ir::ShapeExpr>();
}

BindingBlock NameCastValues(const BindingBlock& block) {
  std::vector<Binding> bindings;
  for (Binding binding : block.bindings()) {
    if (binding.Is<ir::MatchCast>() && !binding.value().Is<Var>()) {
      const Var value = block.MakeLocal("value", binding.value().ty());
      const ir::Call identity = ir::IdentityCall(binding.value());
      bindings.push_back(Binding::Make(value, identity));
      binding = binding.with_value(value);
    }
    bindings.push_back(binding);
  }
  return block.with_bindings(bindings);
}

Function Prepare(const Function& original) {
  const Function function = ir::RewriteBlocks(original, NameCastValues);
  const auto lacks_shape = [](const Var& param) { return LacksShape(param.ty()); };
  if (std::ranges::none_of(function.params(), lacks_shape)) return function;
  return Function(function.WithoutAttr(ir::attr::kNumInput));
}

const bool kRegistered = ir::RegisterPass("PrepareShapeChecks", PrepareShapeChecks);

}  // namespace

Module PrepareShapeChecks(const Module& module) { return ir::RewriteFunctions(module, Prepare); }

}  // namespace tvmx::transform
