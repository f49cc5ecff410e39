#include "cpp/transform/form_dataflow.h"

#include <doctest/doctest.h>

#include <vector>

#include "tests/cpp/transform/writer.h"

namespace tvmx::transform {
namespace {

using namespace ir;
using namespace testing;

TEST_CASE("aliases, tuples and dead bindings go, and the rest is one dataflow block") {
  const Var x = Input();
  Scope scope;
  const Var first = scope.Apply("relax.exp", {scope.Bind(x)});
  const Var nested = scope.Bind(Tuple::Make({scope.Bind(Tuple::Make({x, first})), x}));
  const Var item = scope.Bind(TupleGetItem::Make(scope.Bind(TupleGetItem::Make(nested, 0)), 1));
  scope.Apply("relax.sin", {x});
  const Module result = FormDataflow(scope.Main({x}, scope.Apply("relax.abs", {item})));

  CHECK(IsWellFormed(result));
  REQUIRE(MainOf(result).body().blocks().size() == 1);
  CHECK(MainOf(result).body().blocks()[0].Is<DataflowBlock>());
  const std::vector<Binding> bindings = MainOf(result).bindings();
  REQUIRE(bindings.size() == 2);
  CHECK(bindings[0].var().Is<DataflowVar>());
  CHECK(Call(bindings[1].value()).args().at(0) == bindings[0].var());
  CHECK_FALSE(bindings[1].var().Is<DataflowVar>());
}

TEST_CASE("a value that an arm reads leaves its block") {
  const Var flag = Flag();
  const Var x = Input();
  Scope scope;
  const Var shared = scope.Apply("relax.exp", {x});
  Scope arm;
  const SeqExpr if_true = arm.Yield(arm.Apply("relax.abs", {shared}));
  const Module result =
      FormDataflow(scope.Main({flag, x}, scope.Branch(flag, if_true, Scope().Yield(x))));

  CHECK(IsWellFormed(result));
  CHECK(Collect<DataflowBlock>(MainOf(result)).size() == 2);
}

TEST_CASE("an unused match_cast stays, with its symbols") {
  const Var x = Input(Vector(Symbol()));
  const Var y = Input(Vector(Symbol()));
  Scope scope;
  scope.Cast(y, x.ty());
  const std::vector<Binding> bindings = MainOf(FormDataflow(scope.Main({x, y}, x))).bindings();
  REQUIRE(bindings.size() == 1);
  CHECK(MatchCast(bindings[0]).ty() == x.ty());
}

}  // namespace
}  // namespace tvmx::transform
