#include "cpp/transform/normalize_symbols.h"

#include <doctest/doctest.h>

#include <vector>

#include "tests/cpp/transform/writer.h"

namespace tvmx::transform {
namespace {

using namespace ir;
using namespace testing;

TEST_CASE("a public kernel takes its own name, and a private one stays private") {
  const Module module = EmptyModule();
  FunctionTable table(module);
  const GlobalVar clash = table.Add(CopyKernel(IntImm::Make(8)), "clash");
  const GlobalVar hidden = table.Add(CopyKernel(IntImm::Make(4)), "hidden");
  module.Update(clash, module.Get(clash).WithAttr(attr::kGlobalSymbol, "main"));

  const Module result = NormalizeSymbols(module);
  CHECK(result.Get(clash).Attr(attr::kGlobalSymbol).To<std::string>() == "clash");
  CHECK(result.Get(hidden) == module.Get(hidden));
  CHECK(module.Get(clash).Attr(attr::kGlobalSymbol).To<std::string>() == "main");
}

TEST_CASE("a Relax function becomes public unless it is a group") {
  const Module module = EmptyModule();
  const auto add = [&](const char* name, const Value::Entries& attrs) {
    FunctionWriter writer;
    return FunctionTable(module).Add(writer.Return(writer.Param(Floats()), attrs), name);
  };
  const GlobalVar helper = add("helper", {});
  const GlobalVar group = add("group", {{attr::kPrimitive, true}});

  const Module result = NormalizeSymbols(module);
  CHECK(result.Get(helper).HasAttr(attr::kGlobalSymbol));
  CHECK_FALSE(result.Get(group).HasAttr(attr::kGlobalSymbol));
}

}  // namespace
}  // namespace tvmx::transform
