#include "cpp/transform/keep_side_effects.h"

#include <doctest/doctest.h>

#include <vector>

#include "cpp/transform/form_dataflow.h"
#include "tests/cpp/transform/writer.h"

namespace tvmx::transform {
namespace {

using namespace ir;
using namespace testing;

TEST_CASE("an unused pure packed call outlives dead code elimination") {
  const Var x = Input();
  Scope scope;
  const Expr op = Op::Get("relax.call_pure_packed");
  scope.Bind(Call::Make(x.ty(), op, {ExternFunc::Make("log"), x}).with_ty_args({x.ty()}));
  const Module module = scope.Main({x}, x);

  CHECK(MainOf(FormDataflow(module)).bindings().empty());
  const Module result = FormDataflow(KeepSideEffects(module));
  CHECK(IsWellFormed(result));
  REQUIRE(MainOf(result).bindings().size() == 1);
  CHECK(IsImpure(MainOf(result).bindings()[0].value()));
}

TEST_CASE("an in-place call is pinned only if nothing uses it") {
  for (const bool is_used : {false, true}) {
    const Module module = EmptyModule();
    const GlobalVar kernel = FunctionTable(module).Add(CopyKernel(IntImm::Make(8)), "kernel");
    const Var x = Input();
    Scope scope;
    const Var written = scope.Launch(kernel, x, /*inplace=*/0);
    const Function main =
        MainOf(FormDataflow(KeepSideEffects(scope.Main({x}, is_used ? written : x, module))));
    CHECK(CountCalls(main, "relax.call_tir_inplace") == 1);
    CHECK(IsImpure(main.body()) == !is_used);
  }
}

}  // namespace
}  // namespace tvmx::transform
