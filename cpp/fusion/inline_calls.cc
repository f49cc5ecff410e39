#include "cpp/fusion/inline_calls.h"

#include <algorithm>
#include <vector>

#include "cpp/ir/traverse.h"

namespace tvmx::fusion {
namespace {

using namespace ir;

bool IsStraightLine(const Function& function) {
  const std::vector<Binding> bindings = function.bindings();
  return std::none_of(bindings.begin(), bindings.end(), [](const Binding& binding) {
    return binding.value().Is<If>() || binding.value().Is<Function>();
  });
}

// The functions that something will still refer to once the calls in `marked` and in all unsealed
// code are gone.
NodeSet StillNeeded(const Module& module, const NodeMap<Function>& marked) {
  NodeMap<int> uses;
  for (const GlobalVar& name : module.global_vars()) {
    const auto function = module.Get(name).As<Function>();
    if (!function) continue;
    if (function->HasAttr(attr::kGlobalSymbol)) ++uses[name];
    const bool is_rewritten = marked.contains(name) || !IsSealed(*function);
    Walk(*function, [&](const Value& node) {
      if (node.Is<GlobalVar>()) ++uses[node];
      if (node.Is<Call>() && is_rewritten) --uses[Call(node).op()];
    });
  }
  NodeSet needed;
  for (const auto& [name, count] : uses) {
    if (count > 0) needed.insert(name);
  }
  return needed;
}

class Inliner {
 public:
  Inliner(const BindingBlock& block, const NodeMap<Function>& callees)
      : block_(block), callees_(callees) {}

  BindingBlock Run() {
    for (const Binding& binding : block_.bindings()) Emit(binding);
    return block_.with_bindings(bindings_);
  }

 private:
  void Emit(const Binding& binding) {
    const auto call = binding.value().As<Call>();
    const auto found = call ? callees_.find(call->op()) : callees_.end();
    if (!call || found == callees_.end()) return bindings_.push_back(binding);

    const Function& callee = found->second;
    NodeMap<Expr> scope = PassArguments(callee.params(), call->args());
    const Expr result = callee.body().body();
    std::vector<Binding> body = callee.bindings();
    // The callee's last value can go straight to the caller's variable.
    const bool is_tail =
        !body.empty() && body.back().var() == result && !body.back().Is<MatchCast>();
    const Expr last = is_tail ? body.back().value() : result;
    if (is_tail) body.pop_back();

    for (const Binding& inner : body) {
      const Var var = inner.var();
      scope.emplace(var, block_.MakeLocal(var.name(), Type(Instantiate(var.ty(), scope))));
      Emit(Binding(Instantiate(inner, scope)));
    }
    Emit(binding.with_value(Expr(Instantiate(last, scope))));
  }

  NodeMap<Expr> PassArguments(const std::vector<Var>& params, const std::vector<Expr>& args) {
    NodeMap<Expr> scope;
    for (size_t i = 0; i < params.size(); ++i) {
      scope.emplace(params[i], args.at(i));
      BindSymbols(params[i].ty(), args[i].ty(), scope);
    }
    for (size_t i = 0; i < params.size(); ++i) {
      const Type ty(Instantiate(params[i].ty(), scope));
      if (ty.IsBaseOf(args[i].ty()) && args[i].ty().IsBaseOf(ty)) continue;
      // The cast stands for the check on entry, and defines the symbols that are still open.
      const Var checked = block_.MakeLocal(params[i].name(), ty);
      bindings_.push_back(MatchCast::Make(checked, args[i]));
      scope.insert_or_assign(params[i], checked);
    }
    return scope;
  }

  const BindingBlock& block_;
  const NodeMap<Function>& callees_;
  std::vector<Binding> bindings_;
};

}  // namespace

NodeMap<Function> TakeFunctions(const Module& module, const char* mark) {
  NodeMap<Function> marked;
  for (const GlobalVar& name : module.global_vars()) {
    const auto function = module.Get(name).As<Function>();
    if (function && function->HasAttr(mark) && !function->HasAttr(attr::kCodegen)) {
      marked.emplace(name, *function);
    }
  }
  if (marked.empty()) return marked;

  const NodeSet needed = StillNeeded(module, marked);
  NodeMap<Function> taken;
  for (const auto& [name, function] : marked) {
    if (IsStraightLine(function)) taken.emplace(name, function);
    if (taken.contains(name) && !needed.contains(name)) {
      module.Remove(GlobalVar(name));
    } else {
      module.Update(GlobalVar(name),
                    function.WithoutAttr(attr::kPrimitive).WithoutAttr(attr::kComposite));
    }
  }
  return taken;
}

BindingBlock InlineCalls(const BindingBlock& block, const NodeMap<Function>& callees) {
  return Inliner(block, callees).Run();
}

}  // namespace tvmx::fusion
