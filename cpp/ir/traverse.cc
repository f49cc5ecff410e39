#include "cpp/ir/traverse.h"

#include <vector>

namespace tvmx::ir {
namespace {

using Rewrite = std::function<Value(const Value&)>;

bool IsLeaf(const Value& node) {
  return !node.is_object() || node.Is<Var>() || node.Is<Constant>() || node.Is<PrimType>() ||
         node.Is<GlobalVar>() || node.Is<Op>() || node.Is<Metadata>();
}

// Rewrites `child` in place, and says whether it changed.
bool Update(Value& child, const Rewrite& rewrite) {
  if (!child.is_object()) return false;
  const Value old = std::exchange(child, rewrite(child));
  return child != old;
}

Value FoldConstants(const Value& node) {
  const auto op = node.As<Arithmetic>();
  if (op && op->a().Is<IntImm>() && op->b().Is<IntImm>()) {
    static thread_local const Analyzer kAnalyzer = Analyzer::Make();
    return kAnalyzer.Simplify(*op);
  }
  return node;
}

// Rewrites the children, and folds the node if that changed it.
Value Rebuild(const Value& node, const Rewrite& rewrite) {
  const Value result = MapChildren(node, rewrite);
  return result == node ? node : FoldConstants(result);
}

}  // namespace

Value MapChildren(const Value& node, const Rewrite& rewrite) {
  bool changed = false;
  if (node.type_index() == kTVMFFIArray) {
    auto items = node.To<std::vector<Value>>();
    for (Value& item : items) changed |= Update(item, rewrite);
    return changed ? Value(items) : node;
  }
  if (node.type_index() == kTVMFFIMap) {
    auto entries = node.To<Value::Entries>();
    for (auto& entry : entries) changed |= Update(entry.second, rewrite);
    return changed ? Value::Map(entries) : node;
  }
  if (IsLeaf(node)) return node;

  Value result = node;
  for (const TVMFFIFieldInfo* field : FieldsOf(node.type_index())) {
    Value child = reflect::GetField(node, *field);
    if (!Update(child, rewrite)) continue;
    if (result == node) result = reflect::ShallowCopy(node);
    reflect::SetField(result, *field, child);
  }
  return result;
}

void Walk(const Value& root, const std::function<void(const Value&)>& visit) {
  visit(root);
  MapChildren(root, [&](const Value& child) {
    Walk(child, visit);
    return child;
  });
}

Value Substitute(const Value& root, const NodeMap<Expr>& replacements) {
  if (const auto found = replacements.find(root); found != replacements.end()) return found->second;
  return Rebuild(root, [&](const Value& child) { return Substitute(child, replacements); });
}

Value Instantiate(const Value& root, NodeMap<Expr>& replacements) {
  if (const auto found = replacements.find(root); found != replacements.end()) return found->second;
  if (const auto var = root.As<Var>()) {
    const Expr fresh = var->with_ty(Type(Instantiate(var->ty(), replacements)));
    return replacements.emplace(root, fresh).first->second;
  }
  return Rebuild(root, [&](const Value& child) { return Instantiate(child, replacements); });
}

}  // namespace tvmx::ir
