#include "cpp/transform/fuse_tir.h"

#include <doctest/doctest.h>

#include <vector>

#include "cpp/ir/traverse.h"
#include "tests/cpp/programs.h"

namespace tvmx::transform {
namespace {

using namespace ir;
using namespace testing;

// A module whose `main` calls a group that copies a vector of 8 with `first` and then `second`.
Module Chain(const Expr& first_length, const Expr& second_length) {
  const Module module = EmptyModule();
  FunctionTable table(module);
  const TensorType ty = Vector(IntImm::Make(8));

  FunctionWriter group;
  const Var middle = group.Launch(table.Add(CopyKernel(first_length), "first"), group.Param(ty));
  const Var last = group.Launch(table.Add(CopyKernel(second_length), "second"), middle);
  const GlobalVar callee = table.Add(group.Return(last, {{attr::kPrimitive, true}}), "group");

  FunctionWriter main;
  table.Add(main.Return(Call::Make(ty, callee, {main.Param(ty)})), "main", /*is_public=*/true);
  return module;
}

void CheckIsOneStaticKernel(const Module& module) {
  CHECK(IsWellFormed(module));
  const std::vector<GlobalVar> names = module.global_vars();
  REQUIRE(names.size() == 2);
  const PrimFunc kernel(module.Get(names[0]));
  CHECK(kernel.params().size() == 2);

  const std::vector<Block> blocks = Collect<Block>(kernel);
  REQUIRE(blocks.size() == 3);
  CHECK(blocks[0].alloc_buffers().size() == 1);
  CHECK(blocks[1].name_hint() != blocks[2].name_hint());
  for (const For& loop : Collect<For>(kernel)) {
    CHECK(loop.loop_var().Has(kInt64));
    CHECK(StructuralEqual(loop.extent(), IntImm::Make(8)));
  }
  const std::vector<BufferStore> stores = Collect<BufferStore>(kernel);
  CHECK(TensorLoad(stores[1].value()).source() == stores[0].buffer());
}

TEST_CASE("int32 and int64 extents fuse") {
  CheckIsOneStaticKernel(FuseTIR(Chain(IntImm::Make(8, kInt32), IntImm::Make(8))));
  CheckIsOneStaticKernel(FuseTIR(Chain(IntImm::Make(8), IntImm::Make(8, kInt32))));
}

TEST_CASE("a shape-generic kernel is specialised") {
  for (const DLDataType dtype : {kInt32, kInt64}) {
    CheckIsOneStaticKernel(FuseTIR(Chain(IntImm::Make(8), Var::Make("n", PrimType::Make(dtype)))));
  }
}

TEST_CASE("buffers that disagree name both kernels") {
  CHECK(ErrorOf([] { FuseTIR(Chain(IntImm::Make(8), IntImm::Make(9))); }) ==
        "ValueError: cannot fuse `second` with `first`: `v0` is float32[8], but `second` declares "
        "it as float32[9]");
}

TEST_CASE("the global function gives the pass") {
  static const Global kMakePass{"tvmx.transform.FuseTIR"};
  CheckIsOneStaticKernel(Pass(kMakePass())(Chain(IntImm::Make(8, kInt32), IntImm::Make(8))));
}

}  // namespace
}  // namespace tvmx::transform
