#include "cpp/transform/reshape_to_view.h"

#include <doctest/doctest.h>

#include <vector>

#include "cpp/transform/form_dataflow.h"
#include "tests/cpp/transform/writer.h"

namespace tvmx::transform {
namespace {

using namespace ir;
using namespace testing;

// How many of `main`'s three chained copies become views.
int CountViews(const BaseFunc& kernel, int64_t last_inplace = KernelCall::kNewTensor) {
  const Module module = EmptyModule();
  const GlobalVar copy = FunctionTable(module).Add(kernel, "copy");
  const Var x = Input();
  Scope scope;
  const Var result = scope.Launch(copy, scope.Launch(copy, scope.Launch(copy, x)), last_inplace);
  return CountCalls(MainOf(ReshapeToView(FormDataflow(scope.Main({x}, result, module)))),
                    "relax.reshape");
}

TEST_CASE("copies become views, but for the one that is returned") {
  CHECK(CountViews(CopyKernel(IntImm::Make(8))) == 2);
}

TEST_CASE("a copy that is overwritten stays") {
  CHECK(CountViews(CopyKernel(IntImm::Make(8)), /*last_inplace=*/0) == 1);
}

TEST_CASE("a scheduled kernel stays") {
  CHECK(CountViews(CopyKernel(IntImm::Make(8)).WithAttr(attr::kIsScheduled, true)) == 0);
}

TEST_CASE("a kernel that does more than copy stays") {
  const PrimFunc kernel = CopyKernel(IntImm::Make(8));
  const BlockRealize root(kernel.body());
  const Stmt twice = SeqStmt::Make({root.block().body(), root.block().body()});
  CHECK(CountViews(kernel.with_body(root.with_block(root.block().with_body(twice)))) == 0);
}

TEST_CASE("a kernel with no root block stays") {
  const PrimFunc kernel = CopyKernel(IntImm::Make(8));
  CHECK(CountViews(kernel.with_body(Collect<For>(kernel).at(0))) == 0);
}

}  // namespace
}  // namespace tvmx::transform
