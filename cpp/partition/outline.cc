#include "cpp/partition/outline.h"

#include <algorithm>
#include <string>
#include <vector>

#include "cpp/ir/traverse.h"

namespace tvmx::partition {
namespace {

using namespace ir;

// What a list of bindings takes from outside.
class Inputs {
 public:
  Inputs(const std::vector<Binding>& bindings, bool lift_constants)
      : lift_constants_(lift_constants) {
    for (const Binding& binding : bindings) seen_.insert(binding.var());
    for (const Binding& binding : bindings) {
      if (binding.value().Is<Function>()) continue;
      Add(binding.value());
      Add(binding.var().ty());
    }
  }

  std::vector<Expr> values;
  std::vector<Expr> symbols;

 private:
  void Add(const Value& node) {
    Walk(node, [this](const Value& part) {
      const bool is_constant = part.Is<Constant>() && Expr(part).ty().Is<TensorType>();
      if (!(part.Is<Var>() || (is_constant && lift_constants_)) || !seen_.insert(part).second) {
        return;
      }
      const Expr input(part);
      Add(input.ty());
      (input.Has(kInt64) ? symbols : values).push_back(input);
    });
  }

  bool lift_constants_;
  NodeSet seen_;
};

}  // namespace

Outlined Outline(const std::vector<Binding>& bindings, const std::vector<Var>& outputs,
                 const OutlineOptions& options) {
  const Inputs inputs(bindings, options.lift_constants);
  NodeMap<Expr> renamed;
  const auto rename = [&](const Expr& old, const std::string& name, bool is_local) {
    const Type ty(Instantiate(old.ty(), renamed));
    const Var var = is_local ? DataflowVar::Make(name, ty) : Var::Make(name, ty);
    renamed.emplace(old, var);
    return var;
  };
  for (const Expr& symbol : inputs.symbols) rename(symbol, Var(symbol).name(), false);

  std::vector<Expr> args = inputs.values;
  NodeMap<Expr> defined;
  for (const Expr& arg : args) BindSymbols(arg.ty(), arg.ty(), defined);
  Shape missing = inputs.symbols;
  std::erase_if(missing, [&](const Expr& symbol) { return defined.contains(symbol); });
  if (!missing.empty()) args.push_back(ShapeExpr::Make(missing));

  std::vector<Var> params;
  for (const Expr& arg : args) {
    const char* unnamed = arg.Is<Constant>() ? "constant" : "symbols";
    params.push_back(rename(arg, arg.Is<Var>() ? Var(arg).name() : unnamed, false));
  }
  const NodeSet returned(outputs.begin(), outputs.end());
  std::vector<Binding> body;
  for (const Binding& binding : bindings) {
    const Expr value(Instantiate(binding.value(), renamed));
    const bool is_local = options.is_dataflow && !returned.contains(binding.var());
    body.push_back(Binding::Make(rename(binding.var(), binding.var().name(), is_local), value));
  }

  const auto results = Instantiate(outputs, renamed).To<std::vector<Expr>>();
  const BindingBlock block =
      options.is_dataflow ? DataflowBlock::Make(body) : BindingBlock::Make(body);
  const SeqExpr seq =
      SeqExpr::Make({block}, results.size() == 1 ? results[0] : Tuple::Make(results));
  return {Function::Make(params, seq, options.attrs), args};
}

std::string NameFor(const std::vector<Binding>& bindings) {
  // A region may hold thousands of calls.
  constexpr size_t kMaxLength = 80;
  std::string name = "fused";
  for (const Binding& binding : bindings) {
    const auto call = binding.value().As<Call>();
    if (!call || name.size() > kMaxLength) continue;
    const auto kernel = KernelCall::Match(*call);
    const Expr callee = kernel ? Expr(kernel->kernel) : call->op();
    if (const auto op = callee.As<Op>()) name += "_" + op->name();
    if (const auto function = callee.As<GlobalVar>()) {
      const std::string text = function->name_hint();
      name += "_" + (text.starts_with("fused_") ? text.substr(sizeof("fused")) : text);
    }
  }
  std::replace(name.begin(), name.end(), '.', '_');
  return name;
}

}  // namespace tvmx::partition
