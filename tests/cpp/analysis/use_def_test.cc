#include "cpp/analysis/use_def.h"

#include <doctest/doctest.h>

#include <vector>

#include "tests/cpp/programs.h"

namespace tvmx::analysis {
namespace {

using namespace ir;
using namespace testing;

TEST_CASE("operands are uses, inside tuples too") {
  FunctionWriter writer;
  const Var x = writer.Param(Vector(IntImm::Make(8)));
  const Var a = writer.Apply("relax.exp", {x});
  const Var b = writer.Apply("relax.add", {a, a});
  const UseDef use_def(writer.Return(Tuple::Make({a, Tuple::Make({b})})).body().blocks()[0]);

  CHECK(use_def.Find(b) == 1);
  CHECK_FALSE(use_def.Find(x).has_value());
  CHECK(use_def.uses().users(0) == std::vector{1, 2});
  CHECK(use_def.uses().inputs(2) == std::vector{0, 1});
}

TEST_CASE("a symbol in a type is a use of the cast that defines it") {
  const Var n = Var::Make("n", PrimType::Make(kInt64));
  const Var x = Var::Make("x", Vector(IntImm::Make(8)));
  const Expr shape = ShapeExpr::Make({n});
  const UseDef use_def(DataflowBlock::Make({MatchCast::Make(Var::Make("y", Vector(n)), x),
                                            Binding::Make(Var::Make("s", shape.ty()), shape)}));
  CHECK(use_def.uses().inputs(1) == std::vector{0});
}

TEST_CASE("an in-place call orders everything around it") {
  const TensorType ty = Vector(IntImm::Make(8));
  FunctionWriter writer;
  const Var x = writer.Param(ty);
  writer.Apply("relax.exp", {x});
  writer.Emit(KernelCall{GlobalVar::Make("kernel", ty), {x}, {ty}, {0}}.Make());
  const UseDef use_def(writer.Return(x).body().blocks()[0]);

  CHECK(use_def.uses().users(0).empty());
  const Graph order = use_def.Order();
  CHECK(order.inputs(1) == std::vector{0});
  CHECK(order.inputs(2) == std::vector{1});
}

}  // namespace
}  // namespace tvmx::analysis
