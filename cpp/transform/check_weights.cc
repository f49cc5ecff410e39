#include "cpp/transform/check_weights.h"

#include <algorithm>

#include "cpp/ir/relax.h"

namespace tvmx::transform {
namespace {

using ir::Function;
using ir::Module;
using ir::Type;
using ir::Value;
using ir::Var;

bool LacksShape(const Type& ty) {
  if (const auto tuple = ty.As<ir::TupleType>())
    return std::ranges::any_of(tuple->fields(), LacksShape);
  const auto tensor = ty.As<ir::TensorType>();
  return tensor && !Value(tensor->shape()).Is<ir::ShapeExpr>();
}

const bool kRegistered = ir::RegisterPass("CheckWeights", CheckWeights);

}  // namespace

Module CheckWeights(const Module& module) {
  return ir::RewriteFunctions(module, [](const Function& function) {
    const bool is_at_risk = std::ranges::any_of(
        function.params(), [](const Var& param) { return LacksShape(param.ty()); });
    return is_at_risk ? Function(function.WithoutAttr(ir::attr::kNumInput)) : function;
  });
}

}  // namespace tvmx::transform
