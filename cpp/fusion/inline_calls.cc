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

// The global functions that the module refers to other than by calling them.
NodeSet UsedAsValues(const Module& module) {
  NodeMap<int> uses;
  for (const GlobalVar& name : module.global_vars()) {
    if (!module.Get(name).Is<Function>()) continue;
    Walk(module.Get(name), [&](const Value& node) {
      if (node.Is<GlobalVar>()) ++uses[node];
      if (node.Is<Call>()) --uses[Call(node).op()];
    });
  }
  NodeSet values;
  for (const auto& [name, count] : uses) {
    if (count > 0) values.insert(name);
  }
  return values;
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

  const NodeSet values = UsedAsValues(module);
  NodeMap<Function> taken;
  for (const auto& [name, function] : marked) {
    if (IsStraightLine(function) && !values.contains(name)) {
      taken.emplace(name, function);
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
