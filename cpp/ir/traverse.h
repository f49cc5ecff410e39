// Walks and rewrites any IR, Relax or TIR, by reflection.
#ifndef TVMX_CPP_IR_TRAVERSE_H_
#define TVMX_CPP_IR_TRAVERSE_H_

#include <functional>
#include <vector>

#include "cpp/ir/expr.h"

namespace tvmx::ir {

// Applies `rewrite` to the objects directly under `node`: an array's items, a map's values, or a
// node's fields, its type among them. Returns `node` itself if none changed. Variables, global
// names, operators and constants are leaves.
Value MapChildren(const Value& node, const std::function<Value(const Value&)>& rewrite);

// Calls `visit` on `root` and all that is under it, parents first.
void Walk(const Value& root, const std::function<void(const Value&)>& visit);

// The distinct nodes of one kind in `root`, in order of appearance.
template <typename View>
std::vector<View> Collect(const Value& root) {
  std::vector<View> found;
  NodeSet seen;
  Walk(root, [&](const Value& node) {
    if (node.Is<View>() && seen.insert(node).second) found.emplace_back(node);
  });
  return found;
}

// Replaces the nodes that are keys of `replacements`, and folds the arithmetic that this makes
// constant.
Value Substitute(const Value& root, const NodeMap<Expr>& replacements);

// Like Substitute, but also replaces every other variable with a new one, which it adds to
// `replacements`. The result can stand beside `root` in one module.
Value Instantiate(const Value& root, NodeMap<Expr>& replacements);

}  // namespace tvmx::ir

#endif  // TVMX_CPP_IR_TRAVERSE_H_
