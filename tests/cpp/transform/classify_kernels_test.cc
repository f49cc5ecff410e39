#include "cpp/transform/classify_kernels.h"

#include <doctest/doctest.h>

#include <vector>

#include "tests/cpp/transform/writer.h"

namespace tvmx::transform {
namespace {

using namespace ir;
using namespace testing;

For LoopOf(const PrimFunc& kernel) { return Collect<For>(kernel).at(0); }

BaseFunc Classified(const PrimFunc& kernel) {
  const Module module = EmptyModule();
  const GlobalVar name = FunctionTable(module).Add(kernel, "kernel");
  return ClassifyKernels(module).Get(name);
}

TEST_CASE("a kernel of plain blocks is not marked") {
  const PrimFunc kernel = CopyKernel(IntImm::Make(8));
  CHECK_FALSE(Classified(kernel).HasAttr(attr::kOpPattern));
  CHECK_FALSE(Classified(kernel).HasAttr(attr::kIsScheduled));
}

TEST_CASE("a parallel loop makes a kernel scheduled and opaque") {
  const PrimFunc kernel = CopyKernel(IntImm::Make(8));
  const BlockRealize root(kernel.body());
  const For parallel = LoopOf(kernel).with_kind(1);
  const BaseFunc result =
      Classified(kernel.with_body(root.with_block(root.block().with_body(parallel))));
  CHECK(result.HasAttr(attr::kIsScheduled));
  CHECK(result.Attr(attr::kOpPattern) == Value(op_pattern::kOpaque));
}

TEST_CASE("a kernel with no root block is opaque, but may be scheduled") {
  const PrimFunc kernel = CopyKernel(IntImm::Make(8));
  const BaseFunc result = Classified(kernel.with_body(LoopOf(kernel)));
  CHECK_FALSE(result.HasAttr(attr::kIsScheduled));
  CHECK(result.Attr(attr::kOpPattern) == Value(op_pattern::kOpaque));
}

}  // namespace
}  // namespace tvmx::transform
