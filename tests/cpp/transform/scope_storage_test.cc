#include "cpp/transform/scope_storage.h"

#include <doctest/doctest.h>

#include <vector>

#include "tests/cpp/transform/writer.h"

namespace tvmx::transform {
namespace {

using namespace ir;
using namespace testing;

constexpr const char* kAllocStorage = "relax.memory.alloc_storage";

Var Storage(Scope& scope) {
  return scope.Bind(
      Call::Make(AnyType::Make(), Op::Get(kAllocStorage), {ShapeExpr::Make({IntImm::Make(32)})}));
}

Var TensorIn(Scope& scope, const Var& storage) {
  return scope.Bind(Call::Make(Floats(), Op::Get("relax.memory.alloc_tensor"), {storage}));
}

// `main` uses one storage in both arms, and twice after them. Returns how often it is allocated.
size_t CountAllocations(bool is_allocated_in_arm) {
  const Var flag = Flag();
  Scope scope;
  Scope first;
  Scope second;
  const Var storage = Storage(is_allocated_in_arm ? first : scope);
  const SeqExpr if_true = first.Yield(TensorIn(first, storage));
  scope.Branch(flag, if_true, second.Yield(TensorIn(second, storage)));
  TensorIn(scope, storage);
  const Function main = MainOf(ScopeStorage(scope.Main({flag}, TensorIn(scope, storage))));

  CHECK(main.FreeVars().empty());
  size_t count = 0;
  for (const Binding& binding : analysis::AllBindings(main))
    count += binding.var().ty().Is<AnyType>() ? 1 : 0;
  return count;
}

TEST_CASE("storage of one arm is allocated again, once, in each scope that uses it") {
  CHECK(CountAllocations(/*is_allocated_in_arm=*/true) == 3);
}

TEST_CASE("storage from before the branch is shared") {
  CHECK(CountAllocations(/*is_allocated_in_arm=*/false) == 1);
}

}  // namespace
}  // namespace tvmx::transform
