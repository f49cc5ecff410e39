#include "cpp/transform/normalize_symbols.h"

#include <string>
#include <unordered_set>

#include "cpp/ir/relax.h"
#include "cpp/ir/tir.h"
#include "cpp/ir/traverse.h"

namespace tvmx::transform {
namespace {

using ir::Function;
using ir::GlobalVar;
using ir::Module;
using ir::PrimFunc;

// The names that Relax functions look up at run time.
std::unordered_set<std::string> ExternNames(const Module& module) {
  std::unordered_set<std::string> names;
  for (const GlobalVar& name : module.global_vars()) {
    const auto function = module.Get(name).As<Function>();
    if (!function) continue;
    for (const ir::ExternFunc& callee : ir::Collect<ir::ExternFunc>(*function)) {
      names.insert(callee.global_symbol());
    }
  }
  return names;
}

bool NeedsOwnName(const ir::BaseFunc& function, bool is_looked_up) {
  if (const auto relax = function.As<Function>()) return !ir::IsSealed(*relax);
  return function.Is<PrimFunc>() && (is_looked_up || function.HasAttr(ir::attr::kGlobalSymbol));
}

const bool kRegistered = ir::RegisterPass("NormalizeSymbols", NormalizeSymbols);

}  // namespace

Module NormalizeSymbols(const Module& module) {
  Module result = module.Clone();
  const std::unordered_set<std::string> looked_up = ExternNames(module);
  for (const GlobalVar& name : module.global_vars()) {
    const ir::BaseFunc function = module.Get(name);
    if (!NeedsOwnName(function, looked_up.contains(name.name_hint()))) continue;
    result.Update(name, function.WithAttr(ir::attr::kGlobalSymbol, name.name_hint()));
  }
  return result;
}

}  // namespace tvmx::transform
