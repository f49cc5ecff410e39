#include "cpp/transform/fuse_by_pattern.h"

#include <string>
#include <vector>

#include "cpp/partition/outline.h"
#include "cpp/partition/select.h"

namespace tvmx::transform {
namespace {

using namespace ir;

std::vector<GlobalVar> EntryFunctions(const Module& module, const std::vector<std::string>& names) {
  std::vector<GlobalVar> functions = module.global_vars();
  std::erase_if(functions, [&](const GlobalVar& name) { return !module.Get(name).Is<Function>(); });
  if (names.empty()) return functions;

  std::vector<GlobalVar> chosen;
  for (const std::string& name : names) {
    const size_t before = chosen.size();
    for (const GlobalVar& function : functions) {
      if (function.name_hint() == name) chosen.push_back(function);
    }
    if (chosen.size() == before) ThrowValueError("the module has no Relax function `" + name + "`");
  }
  return chosen;
}

BindingBlock ReplaceGroups(const BindingBlock& block, const std::vector<partition::Group>& groups,
                           bool lift_constants, FunctionTable& table) {
  std::vector<Binding> bindings = block.bindings();
  NodeSet moved;
  for (const partition::Group& group : groups) {
    std::vector<Binding> members;
    members.reserve(group.members.size());
    for (const int member : group.members) members.push_back(bindings[member]);
    moved.insert(members.begin(), members.end());

    partition::OutlineOptions options{group.attrs, lift_constants, /*is_dataflow=*/true};
    options.attrs.emplace_back(attr::kPrimitive, true);
    const Binding& root = members.back();
    const auto [function, args] = partition::Outline(members, {root.var()}, options);
    const GlobalVar callee = table.Add(function, partition::NameFor(members));
    bindings[group.members.back()] = root.with_value(Call::Make(root.var().ty(), callee, args));
  }
  std::erase_if(bindings, [&](const Binding& binding) { return moved.contains(binding); });
  return block.with_bindings(bindings);
}

}  // namespace

Module FuseByPattern(const Module& module, const std::vector<FusionPattern>& patterns,
                     const MatchOptions& options, partition::Report& report) {
  const std::vector<partition::Matcher> matchers(patterns.begin(), patterns.end());
  const Module result = module.Clone();
  FunctionTable table(result);
  for (const GlobalVar& name : EntryFunctions(module, options.entry_functions)) {
    const Function function(module.Get(name));
    const partition::Scope scope(name.name_hint(), function);
    const auto fuse = [&](const BindingBlock& block) {
      if (!block.Is<DataflowBlock>()) return block;
      const auto groups = partition::SelectGroups(DataflowBlock(block), scope, matchers, report);
      return groups.empty() ? block : ReplaceGroups(block, groups, !options.bind_constants, table);
    };
    result.Update(name, RewriteBlocks(function, fuse));
  }
  return result;
}

}  // namespace tvmx::transform
