#include "cpp/transform/fuse_ops.h"

#include <doctest/doctest.h>

#include <vector>

#include "cpp/transform/form_dataflow.h"
#include "tests/cpp/transform/writer.h"

namespace tvmx::transform {
namespace {

using namespace ir;
using namespace testing;

struct Fixture {
  Module module = EmptyModule();
  GlobalVar copy = FunctionTable(module).Add(
      CopyKernel(IntImm::Make(8)).WithAttr(attr::kOpPattern, op_pattern::kInjective), "copy");
  Var x = Input();
  Scope scope;

  Var Chain(Scope& in, Var value, int length) const {
    for (int i = 0; i < length; ++i) value = in.Launch(copy, value);
    return value;
  }

  Function Fuse(const std::vector<Var>& params, const Expr& result) const {
    const Module fused = FuseOps(FormDataflow(scope.Main(params, result, module)));
    CHECK(IsWellFormed(fused));
    return MainOf(fused);
  }
};

TEST_CASE_FIXTURE(Fixture, "a chain becomes one group") {
  const Function main = Fuse({x}, Chain(scope, x, 3));
  CHECK(main.bindings().size() == 1);
  CHECK(CountCalls(main, "relax.call_tir") == 0);
}

TEST_CASE_FIXTURE(Fixture, "no group spans a match_cast") {
  const Var before = Chain(scope, x, 2);
  scope.Cast(x, Vector(Symbol()));
  const std::vector<Binding> bindings = Fuse({x}, Chain(scope, before, 2)).bindings();
  REQUIRE(bindings.size() == 3);
  CHECK(bindings[1].Is<MatchCast>());
}

TEST_CASE_FIXTURE(Fixture, "the arms of nested branches are fused") {
  const Var flag = Flag();
  Scope inner;
  Scope outer;
  const SeqExpr deepest = inner.Yield(Chain(inner, x, 2));
  const Var chosen = outer.Branch(flag, Scope().Yield(x), deepest);
  const SeqExpr if_true = outer.Yield(Chain(outer, chosen, 2));
  const Function main = Fuse({flag, x}, scope.Branch(flag, if_true, Scope().Yield(x)));

  CHECK(CountCalls(main, "relax.call_tir") == 0);
  const std::vector<If> branches = Collect<If>(main);
  REQUIRE(branches.size() == 2);
  CHECK(branches[0].false_branch().body() == x);
  CHECK(branches[1].true_branch().body() == x);
}

TEST_CASE_FIXTURE(Fixture, "a long chain becomes groups of a few dozen") {
  const size_t groups = Fuse({x}, Chain(scope, x, 3000)).bindings().size();
  CHECK(groups > 3000 / 40);
  CHECK(groups < 3000 / 24);
}

}  // namespace
}  // namespace tvmx::transform
