#include "cpp/partition/matcher.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "cpp/ir/traverse.h"

namespace tvmx::partition {
namespace {

using namespace ir;

// The most bindings on any path through a pattern. Patterns share parts, hence `depths`.
int DepthOf(const Value& node, NodeMap<int>& depths) {
  if (const auto known = depths.find(node); known != depths.end()) return known->second;
  int below = 0;
  MapChildren(node, [&](const Value& child) {
    below = std::max(below, DepthOf(child, depths));
    return child;
  });
  return depths[node] = below + (node.Is<NodePattern>() ? 1 : 0);
}

// The variables that `value` takes as operands, inside literal tuples too.
void AddOperands(const Expr& value, std::vector<Var>& operands) {
  if (const auto var = value.As<Var>()) return operands.push_back(*var);
  if (const auto item = value.As<TupleGetItem>()) return AddOperands(item->tuple_value(), operands);
  if (const auto tuple = value.As<Tuple>()) {
    for (const Expr& field : tuple->fields()) AddOperands(field, operands);
  } else if (const auto call = value.As<Call>()) {
    AddOperands(call->op(), operands);
    for (const Expr& arg : call->args()) AddOperands(arg, operands);
  }
}

// `root`, and the bindings up to `depth` steps above it. It looks at the operands of those
// bindings that `enters` accepts. An alias is no step, since patterns look through it.
std::vector<Binding> Reach(const Binding& root, const Matcher::Resolver& resolve, int depth,
                           const std::function<bool(const Expr&)>& enters) {
  std::vector<Binding> reached{root};
  NodeSet seen;
  for (size_t next = 0; depth > 0 && next < reached.size(); --depth) {
    std::vector<Var> operands;
    for (; next < reached.size(); ++next) {
      const Expr value = reached[next].value();
      if (!value.Is<Var>() && enters(value)) AddOperands(value, operands);
    }
    for (size_t i = 0; i < operands.size(); ++i) {
      const auto binding = seen.insert(operands[i]).second ? resolve(operands[i]) : std::nullopt;
      if (!binding) continue;
      reached.push_back(*binding);
      if (const auto alias = binding->value().As<Var>()) operands.push_back(*alias);
    }
  }
  return reached;
}

}  // namespace

void Matcher::Callees::Add(const Pattern& pattern) {
  if (const auto pair = pattern.As<PatternPair>()) {
    Add(pair->left());
    Add(pair->right());
  } else if (const auto refined = pattern.As<RefinedPattern>()) {
    Add(refined->pattern());
  } else if (const auto call = pattern.As<CallPattern>()) {
    Add(call->op());
  } else if (pattern.Is<TupleGetItemPattern>()) {
    known.insert(nullptr);
  } else if (const auto exact = pattern.As<ExprPattern>(); exact && exact->expr().Is<Op>()) {
    known.insert(exact->expr());
  } else if (!pattern.Is<NodePattern>()) {
    is_any_call = true;
  }
}

bool Matcher::Callees::Contains(const Value& callee) const {
  return known.contains(callee) || (is_any_call && !callee.is_null());
}

Matcher::Matcher(FusionPattern entry) : entry_(std::move(entry)) {
  NodeMap<int> depths;
  depth_ = std::max(1, DepthOf(entry_.pattern(), depths));
  roots_.Add(entry_.pattern());
  for (const auto& part : depths) {
    if (part.first.Is<NodePattern>()) anywhere_.Add(Pattern(part.first));
  }
}

Value Matcher::CalleeOf(const Expr& value) { return value.Is<Call>() ? Call(value).op() : Value(); }

std::optional<Match> Matcher::MatchAt(const Binding& root, const Resolver& resolve) const {
  const auto may_match = [this](const Expr& value) {
    return !value.Is<Call>() || anywhere_.Contains(CalleeOf(value));
  };
  NodeMap<Expr> values;
  Value::Entries visible;
  for (const Binding& binding : Reach(root, resolve, depth_, may_match)) {
    values.emplace(binding.var(), binding.value());
    visible.emplace_back(binding.var(), binding.value());
  }
  const Value parts = entry_.pattern().Match(root.value(), visible);
  if (parts.is_null()) return std::nullopt;

  NodeSet covered;
  NodeSet inputs;
  const auto entries = parts.To<Value::Entries>();
  for (const auto& [part, value] : entries) {
    if (part.Is<NodePattern>()) covered.insert(value);
    if (part.Is<WildcardPattern>()) inputs.insert(value);
  }
  // In `wildcard() & call`, the wildcard only adds conditions.
  for (const auto& [part, value] : entries) {
    if (part.Is<AndPattern>()) inputs.erase(value);
  }
  const auto resolve_covered = [&](const Var& var) -> std::optional<Binding> {
    Expr value = var;
    while (values.contains(value)) value = values.at(value);
    return covered.contains(value) ? resolve(var) : std::nullopt;
  };

  Value::Entries annotated;
  for (const auto& [name, part] : entry_.annotation_patterns().To<Value::Entries>()) {
    if (const Value value = parts.Lookup(part); !value.is_null())
      annotated.emplace_back(name, value);
  }
  return Match{Reach(root, resolve_covered, depth_, [](const Expr&) { return true; }),
               Value::Map(annotated), inputs};
}

}  // namespace tvmx::partition
