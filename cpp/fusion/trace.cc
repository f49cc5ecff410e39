#include "cpp/fusion/trace.h"

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "cpp/ir/traverse.h"

namespace tvmx::fusion {
namespace {

using namespace ir;

// The callee's variables and symbols, and what they are in the caller.
using Scope = NodeMap<Expr>;

// `node` in the caller's terms, unless it uses a symbol that the arguments' types leave open.
std::optional<Value> Translate(const Value& node, const Scope& scope) {
  for (const Var& var : Collect<Var>(node)) {
    if (!scope.contains(var)) return std::nullopt;
  }
  return Substitute(node, scope);
}

void AppendOnce(std::vector<Expr>& list, const Expr& item) {
  if (std::find(list.begin(), list.end(), item) == list.end()) list.push_back(item);
}

class Tracer {
 public:
  Tracer(const BindingBlock& block, const NodeMap<Function>& primitives)
      : block_(block), primitives_(primitives) {}

  std::optional<Trace> Run(const Call& call) {
    const auto result = Apply(call.op(), call.args());
    if (!result) return std::nullopt;

    std::vector<Expr> inputs;
    for (const Expr& arg : call.args()) {
      if (std::count(read_.begin(), read_.end(), arg) > 0) AppendOnce(inputs, arg);
    }
    for (const Expr& tensor : read_) AppendOnce(inputs, tensor);

    std::vector<Expr> outputs;
    for (const Expr& value : Collect<Expr>(*result)) {
      if (written_.contains(value)) AppendOnce(outputs, value);
    }
    for (const Expr& input : inputs) {
      if (written_.contains(input)) AppendOnce(outputs, input);
    }
    return Trace{unpacking_, launches_, inputs, outputs, *result};
  }

 private:
  std::optional<Expr> Apply(const Expr& callee, const std::vector<Expr>& args) {
    const auto function = primitives_.find(callee);
    if (function == primitives_.end()) return std::nullopt;
    Scope scope;
    const std::vector<Var> params = function->second.params();
    for (size_t i = 0; i < params.size(); ++i) {
      scope.emplace(params[i], args.at(i));
      BindSymbols(params[i].ty(), args[i].ty(), scope);
    }
    for (const Binding& binding : function->second.bindings()) {
      if (binding.Is<MatchCast>()) return std::nullopt;
      const auto value = Evaluate(binding.value(), binding.var().name(), scope);
      if (!value) return std::nullopt;
      scope.emplace(binding.var(), *value);
    }
    return Evaluate(function->second.body().body(), "result", scope);
  }

  std::optional<Expr> Evaluate(const Expr& expr, const std::string& name, const Scope& scope) {
    if (const auto launch = KernelCall::Match(expr)) {
      const auto outputs = Launch(*launch, name, scope);
      if (!outputs) return std::nullopt;
      return expr.ty().Is<TupleType>() ? Tuple::Make(*outputs) : outputs->at(0);
    }
    if (const auto call = expr.As<Call>()) {
      const auto args = EvaluateAll(call->args(), scope);
      return args ? Apply(call->op(), *args) : std::nullopt;
    }
    if (const auto tuple = expr.As<Tuple>()) {
      const auto fields = EvaluateAll(tuple->fields(), scope);
      return fields ? std::optional<Expr>(Tuple::Make(*fields)) : std::nullopt;
    }
    if (const auto item = expr.As<TupleGetItem>()) {
      const auto tuple = Evaluate(item->tuple_value(), name, scope);
      return tuple ? std::optional(Field(*tuple, item->index(), name)) : std::nullopt;
    }
    const auto value = Translate(expr, scope);
    return value ? std::optional(Expr(*value)) : std::nullopt;
  }

  std::optional<std::vector<Expr>> EvaluateAll(std::vector<Expr> exprs, const Scope& scope) {
    for (Expr& expr : exprs) {
      const auto value = Evaluate(expr, "item", scope);
      if (!value) return std::nullopt;
      expr = *value;
    }
    return exprs;
  }

  Expr Field(const Expr& tuple, int64_t index, const std::string& name) {
    if (const auto literal = tuple.As<Tuple>()) return literal->fields().at(index);
    for (const Binding& binding : unpacking_) {
      const TupleGetItem item(binding.value());
      if (item.tuple_value() == tuple && item.index() == index) return binding.var();
    }
    const TupleGetItem item = TupleGetItem::Make(tuple, index);
    unpacking_.push_back(Binding::Make(block_.MakeLocal(name, item.ty()), item));
    return unpacking_.back().var();
  }

  // Records the call, and returns its outputs. An in-place output is the argument itself.
  std::optional<std::vector<Expr>> Launch(const KernelCall& call, const std::string& name,
                                          const Scope& scope) {
    auto operands = EvaluateAll(call.args, scope);
    if (!operands) return std::nullopt;
    for (const Expr& arg : *operands) {
      if (arg.ty().Is<TensorType>() && !written_.contains(arg)) AppendOnce(read_, arg);
    }
    std::vector<Expr> outputs;
    for (size_t i = 0; i < call.outputs.size(); ++i) {
      if (call.inplace[i] == KernelCall::kNewTensor) {
        const auto ty = Translate(call.outputs[i], scope);
        if (!ty) return std::nullopt;
        operands->push_back(Var::Make(name, Type(*ty)));
        outputs.push_back(operands->back());
      } else {
        outputs.push_back(operands->at(call.inplace[i]));
      }
      written_.insert(outputs.back());
    }
    launches_.push_back({call.kernel, *operands});
    return outputs;
  }

  const BindingBlock& block_;
  const NodeMap<Function>& primitives_;
  std::vector<Binding> unpacking_;
  std::vector<Trace::Launch> launches_;
  // Tensors that a kernel took before any wrote them.
  std::vector<Expr> read_;
  NodeSet written_;
};

}  // namespace

std::optional<Trace> TraceCall(const Call& call, const BindingBlock& block,
                               const NodeMap<Function>& primitives) {
  return Tracer(block, primitives).Run(call);
}

}  // namespace tvmx::fusion
