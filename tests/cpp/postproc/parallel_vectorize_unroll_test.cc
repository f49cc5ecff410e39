#include "cpp/postproc/parallel_vectorize_unroll.h"

#include <doctest/doctest.h>

#include <memory>
#include <thread>
#include <vector>

#include "cpp/ir/traverse.h"
#include "tests/cpp/programs.h"

namespace tvmx::postproc {
namespace {

using namespace ir;

const Global kClone{"s_tir.meta_schedule.PostprocClone"};
const Global kSchedule{"s_tir.schedule.TracedSchedule"};

// Applies the postproc to a copy of `length` elements, and returns the kinds of its loops.
std::vector<int64_t> KindsAfter(const Value& postproc, const Expr& length) {
  const PrimFunc kernel = testing::CopyKernel(length);
  const BlockRealize root(kernel.body());
  const Value request = Value::Map({{annotation::kParallel, 8}, {annotation::kVectorize, 16}});
  const Module module = testing::EmptyModule();
  const GlobalVar name = FunctionTable(module).Add(
      kernel.with_body(root.with_block(root.block().with_annotations(request))), "main");
  const Schedule schedule(kSchedule(module, /*seed=*/1, /*debug=*/0, /*errors=*/0, /*check=*/true));
  if (!Postproc(postproc).Apply(schedule)) return {};
  std::vector<int64_t> kinds;
  for (const For& loop : Collect<For>(schedule.module().Get(name))) kinds.push_back(loop.kind());
  return kinds;
}

TEST_CASE("a long loop is cut into jobs of vectors") {
  const auto skips = std::make_shared<Skips>();
  CHECK(KindsAfter(ParallelVectorizeUnroll(skips), IntImm::Make(256)) ==
        std::vector{For::kParallel, For::kVectorized});
  CHECK(skips->counts().empty());
}

TEST_CASE("clones count in one place, from threads that have no Python") {
  const auto skips = std::make_shared<Skips>();
  const Postproc postproc = ParallelVectorizeUnroll(skips);
  std::vector<std::vector<int64_t>> kinds(4);
  {
    std::vector<std::jthread> threads;
    threads.reserve(kinds.size());
    for (auto& result : kinds) {
      threads.emplace_back(
          [&] { result = KindsAfter(kClone(postproc), Var::Make("n", PrimType::Make(kInt64))); });
    }
  }
  CHECK(kinds == std::vector(4, std::vector{For::kSerial}));
  CHECK(skips->counts().at({Step::kParallel, Obstacle::kExtent}) == 4);
}

}  // namespace
}  // namespace tvmx::postproc
