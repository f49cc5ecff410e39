#include "cpp/transform/lift_closures.h"

#include <doctest/doctest.h>

#include <vector>

#include "tests/cpp/transform/writer.h"

namespace tvmx::transform {
namespace {

using namespace ir;
using namespace testing;

// `main(x)` defines `f(y)`, which adds `x` or `y` to `y`, and returns `f(x)`.
Module WithLocalFunction(const Type& ty, bool captures) {
  const Var x = Input(ty);
  const Var y = Input(ty);
  Scope inner;
  const Var sum = inner.Apply("relax.add", {y, captures ? x : y});
  Scope outer;
  const Var f = outer.Bind(Function::Make({y}, inner.Yield(sum), {}));
  return outer.Main({x}, outer.Bind(Call::Make(ty, f, {x})));
}

TEST_CASE("what a function captures becomes its last parameter") {
  const Module result = LiftClosures(WithLocalFunction(Floats(), /*captures=*/true));
  CHECK(IsWellFormed(result));
  CHECK(Function(result.Get(NameIn(result, "main_v"))).params().size() == 2);
  CHECK(Collect<Function>(MainOf(result).body()).empty());
  CHECK(CountCalls(MainOf(result), "relax.make_closure") == 1);
}

TEST_CASE("a function that captures nothing needs no closure") {
  const Module result = LiftClosures(WithLocalFunction(Floats(), /*captures=*/false));
  CHECK(IsWellFormed(result));
  CHECK(CountCalls(MainOf(result), "relax.make_closure") == 0);
}

TEST_CASE("the lifted function has symbols of its own") {
  const Var n = Symbol();
  const Module result = LiftClosures(WithLocalFunction(Vector(n), /*captures=*/true));
  CHECK(IsWellFormed(result));
  const Function lifted(result.Get(NameIn(result, "main_v")));
  CHECK(Collect<Var>(lifted.params().at(0).ty()).at(0) != n);
}

TEST_CASE("a module with no local function is unchanged") {
  const Var x = Input();
  Scope scope;
  const Module module = scope.Main({x}, scope.Apply("relax.exp", {x}));
  CHECK(MainOf(LiftClosures(module)) == MainOf(module));
}

}  // namespace
}  // namespace tvmx::transform
