#include "cpp/transform/normalize_symbols.h"

#include "cpp/ir/relax.h"
#include "cpp/ir/tir.h"

namespace tvmx::transform {
namespace {

using ir::Function;
using ir::GlobalVar;
using ir::Module;
using ir::PrimFunc;

bool NeedsOwnName(const ir::BaseFunc& function) {
  if (const auto relax = function.As<Function>()) return !ir::IsSealed(*relax);
  return function.Is<PrimFunc>() && function.HasAttr(ir::attr::kGlobalSymbol);
}

const bool kRegistered = ir::RegisterPass("NormalizeSymbols", NormalizeSymbols);

}  // namespace

Module NormalizeSymbols(const Module& module) {
  Module result = module.Clone();
  for (const GlobalVar& name : module.global_vars()) {
    const ir::BaseFunc function = module.Get(name);
    if (!NeedsOwnName(function)) continue;
    result.Update(name, function.WithAttr(ir::attr::kGlobalSymbol, name.name_hint()));
  }
  return result;
}

}  // namespace tvmx::transform
