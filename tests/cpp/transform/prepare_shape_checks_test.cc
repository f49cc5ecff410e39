#include "cpp/transform/prepare_shape_checks.h"

#include <doctest/doctest.h>

#include <vector>

#include "tests/cpp/transform/writer.h"

namespace tvmx::transform {
namespace {

using namespace ir;
using namespace testing;

bool KeepsNumInput(const Type& weight_ty) {
  const Var x = Input();
  const Module module = Scope().Main({x, Input(weight_ty)}, x);
  module.Update(NameIn(module, "main"), MainOf(module).WithAttr(attr::kNumInput, 1));
  return MainOf(PrepareShapeChecks(module)).HasAttr(attr::kNumInput);
}

TEST_CASE("weights are checked only if one has no shape") {
  const TensorType unknown = Floats().with_shape(std::nullopt);
  CHECK(KeepsNumInput(Floats()));
  CHECK_FALSE(KeepsNumInput(unknown));
  CHECK_FALSE(KeepsNumInput(TupleType::Make({Floats(), unknown})));
}

TEST_CASE("a shape inside a match_cast gets a binding") {
  const Var n = Symbol();
  const Var x = Input(Vector(n));
  Scope scope;
  scope.Cast(ShapeExpr::Make({Arithmetic::Mul(n, n)}), ShapeExpr::Make({Symbol()}).ty());
  const Module module = scope.Main({x}, x);
  module.Update(NameIn(module, "main"), MainOf(module).WithAttr(attr::kForcePure, true));
  const Module result = PrepareShapeChecks(module);

  CHECK(IsWellFormed(result));
  const std::vector<Binding> bindings = MainOf(result).bindings();
  REQUIRE(bindings.size() == 2);
  CHECK(bindings[1].value() == bindings[0].var());
}

}  // namespace
}  // namespace tvmx::transform
