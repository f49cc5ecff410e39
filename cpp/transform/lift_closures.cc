#include "cpp/transform/lift_closures.h"

#include <algorithm>
#include <string>
#include <unordered_set>
#include <vector>

#include "cpp/analysis/scopes.h"
#include "cpp/ir/relax.h"
#include "cpp/ir/traverse.h"

namespace tvmx::transform {
namespace {

using ir::AnyType;
using ir::Binding;
using ir::BindingBlock;
using ir::Call;
using ir::DataflowBlock;
using ir::Expr;
using ir::Function;
using ir::GlobalVar;
using ir::MatchCast;
using ir::Module;
using ir::NodeMap;
using ir::SeqExpr;
using ir::Tuple;
using ir::Type;
using ir::Var;

class Lifter {
 public:
  explicit Lifter(const Module& module) : result_(module.Clone()) {
    for (const GlobalVar& name : module.global_vars()) taken_.insert(name.name_hint());
  }

  Module Run() {
    for (const GlobalVar& name : result_.global_vars()) {
      const auto function = result_.Get(name).As<Function>();
      if (function && !ir::IsSealed(*function) && HasLocalFunction(*function)) {
        result_.Update(name, LiftFrom(*function, name.name_hint()));
      }
    }
    return result_;
  }

 private:
  static bool HasLocalFunction(const Function& function) {
    return std::ranges::any_of(analysis::AllBindings(function), [](const Binding& binding) {
      return binding.value().Is<Function>();
    });
  }

  Function LiftFrom(const Function& function, const std::string& prefix) {
    return analysis::RewriteScopes(function, [&](const SeqExpr& scope) {
      analysis::BlockList blocks;
      for (const BindingBlock& block : scope.blocks()) {
        for (const Binding& binding : block.bindings()) {
          const auto local = binding.value().As<Function>();
          for (const Binding& each :
               local ? Lift(binding.var(), *local, prefix) : std::vector{binding}) {
            blocks.Add(each, block.Is<DataflowBlock>());
          }
        }
      }
      return scope.with_blocks(blocks.Finish());
    });
  }

  // Adds the function to the module, and returns the bindings that now define `self`.
  std::vector<Binding> Lift(const Var& self, const Function& local, const std::string& prefix) {
    const std::string name = UniqueName(prefix + "_" + self.name());
    const Function inner = ir::IsSealed(local) ? local : LiftFrom(local, name);

    // Symbols travel in a shape, which defines them again on the other side.
    std::vector<Var> params = inner.params();
    std::vector<Expr> captured;
    const std::vector<Var> symbols = inner.FreeSymbols();
    if (!symbols.empty()) {
      captured.push_back(ir::ShapeExpr::Make(ir::Shape(symbols.begin(), symbols.end())));
      params.push_back(Var::Make("symbols", captured.back().ty()));
    }
    bool is_recursive = false;
    for (const Var& var : inner.FreeVars()) {
      is_recursive |= var == self;
      if (var == self || std::ranges::count(symbols, var) > 0) continue;
      captured.push_back(var);
      params.push_back(var);
    }

    std::vector<Type> param_types;
    param_types.reserve(params.size());
    for (const Var& param : params) param_types.push_back(param.ty());
    const ir::FuncType ty = ir::FuncType(inner.ty()).with_params(param_types);
    const GlobalVar global = GlobalVar::Make(name, ty);
    std::vector<BindingBlock> blocks = inner.body().blocks();
    if (is_recursive) {
      blocks.insert(blocks.begin(), BindingBlock::Make(DefineClosure(self, global, captured)));
    }
    const Function lifted(inner.with_params(params)
                              .with_body(inner.body().with_blocks(blocks))
                              .WithoutAttr(ir::attr::kGlobalSymbol)
                              .with_ty(ty));
    result_.Update(global, WithNewVars(lifted));
    return DefineClosure(self, global, captured);
  }

  static std::vector<Binding> DefineClosure(const Var& self, const GlobalVar& global,
                                            const std::vector<Expr>& captured) {
    if (captured.empty()) return {Binding::Make(self, global)};
    const Var closure = Var::Make(self.name() + "_closure", AnyType::Make());
    const Call make = Call::Make(closure.ty(), ir::Op::Get("relax.make_closure"),
                                 {global, Tuple::Make(captured)});
    return {Binding::Make(closure, make), MatchCast::Make(self, closure)};
  }

  static Function WithNewVars(const Function& function) {
    NodeMap<Expr> renamed;
    for (const Var& param : function.params()) {
      if (!param.Is<ir::DataflowVar>()) continue;
      renamed.emplace(param, Var::Make(param.name(), Type(ir::Instantiate(param.ty(), renamed))));
    }
    const Function copy(ir::Instantiate(function, renamed));
    return ir::IsSealed(copy) ? copy : analysis::AssignVarKinds(copy);
  }

  std::string UniqueName(const std::string& hint) {
    std::string name = hint;
    for (int n = 1; !taken_.insert(name).second; ++n) name = hint + std::to_string(n);
    return name;
  }

  Module result_;
  std::unordered_set<std::string> taken_;
};

const bool kRegistered = ir::RegisterPass("LiftClosures", LiftClosures);

}  // namespace

Module LiftClosures(const Module& module) { return Lifter(module).Run(); }

}  // namespace tvmx::transform
