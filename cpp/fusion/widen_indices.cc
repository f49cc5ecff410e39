#include "cpp/fusion/widen_indices.h"

#include <optional>
#include <vector>

#include "cpp/ir/traverse.h"

namespace tvmx::fusion {
namespace {

using namespace ir;

// Each use of a widened variable first becomes a cast back to its old type, which keeps every
// expression well typed. Where an index is expected, Index then lifts those casts out.
class Widener {
 public:
  PrimFunc Run(const PrimFunc& kernel) {
    for (const Var& param : kernel.params()) {
      for (const Var& symbol : Collect<Var>(param.ty())) Define(symbol);
    }
    std::vector<Var> params = kernel.params();
    for (Var& param : params) {
      const Value use = Visit(param);
      param = Var(use.Is<Cast>() ? Cast(use).value() : use);
    }
    return PrimFunc::Make(params, Stmt(Visit(kernel.body())), {});
  }

 private:
  Var Define(const Var& var) {
    if (var.Has(kInt64) || !var.ty().Is<PrimType>()) return var;
    if (!uses_.contains(var)) {
      const Cast use(Cast::Make(PrimType(var.ty()), Var::Make(var.name(), int64_)));
      uses_.emplace(var, use);
      narrowing_casts_.insert(use);
    }
    return Var(Cast(uses_.at(var)).value());
  }

  Value Visit(Value node) {
    if (const auto var = node.As<Var>()) return VisitUse(*var);
    if (const auto loop = node.As<For>()) node = loop->with_loop_var(Define(loop->loop_var()));
    // A block's variables are defined before the fields that use them are reached.
    if (const auto iter = node.As<IterVar>()) node = iter->with_var(Define(iter->var()));
    return WidenFields(MapChildren(node, [this](const Value& child) { return Visit(child); }));
  }

  Value VisitUse(const Var& var) {
    if (const auto use = uses_.find(var); use != uses_.end()) return use->second;
    if (!var.ty().Is<BufferType>()) return var;
    return uses_.emplace(var, var.with_ty(Type(Visit(var.ty())))).first->second;
  }

  Value WidenFields(const Value& node) const {
    if (const auto load = node.As<TensorLoad>()) return load->with_indices(Index(load->indices()));
    if (const auto store = node.As<BufferStore>()) {
      return store->with_indices(Index(store->indices()));
    }
    if (const auto range = node.As<Range>()) {
      return range->with_min(Index(range->min())).with_extent(Index(range->extent()));
    }
    if (const auto loop = node.As<For>()) {
      const auto step = loop->step();
      return loop->with_min(Index(loop->min()))
          .with_extent(Index(loop->extent()))
          .with_step(step ? Index(*step) : step);
    }
    if (const auto realize = node.As<BlockRealize>()) {
      return realize->with_iter_values(Index(realize->iter_values()));
    }
    if (const auto buffer = node.As<BufferType>()) {
      return buffer->with_shape(Extent(buffer->shape()))
          .with_strides(Extent(buffer->strides()))
          .with_elem_offset(Extent({buffer->elem_offset()})[0]);
    }
    // Guards stay in the form that TVM's bound analysis can read.
    if (const auto test = node.As<Comparison>(); test && IsIndex(test->a()) && IsIndex(test->b())) {
      return test->with_a(Index(test->a())).with_b(Index(test->b()));
    }
    if (const auto cast = node.As<Cast>(); cast && cast->Has(kInt64) && IsIndex(cast->value())) {
      return Index(cast->value());
    }
    return node;
  }

  // Whether `expr` is int32 arithmetic on constants and widened variables alone.
  bool IsIndex(const Expr& expr) const {
    if (!expr.Has(kInt32)) return false;
    if (const auto op = expr.As<Arithmetic>()) return IsIndex(op->a()) && IsIndex(op->b());
    return narrowing_casts_.contains(expr) || expr.Is<IntImm>();
  }

  Expr Index(const Expr& expr) const {
    if (narrowing_casts_.contains(expr)) return Cast(expr).value();
    // int32 overflow is undefined, so the wider sum is the same. Narrower types may wrap.
    if (const auto op = expr.As<Arithmetic>(); op && op->Has(kInt32)) {
      return op->with_a(Index(op->a())).with_b(Index(op->b())).with_ty(int64_);
    }
    const bool is_vector = PrimType(expr.ty()).dtype().lanes != 1;
    return is_vector ? expr : Cast::Make(int64_, expr);
  }

  std::vector<Expr> Index(std::vector<Expr> exprs) const {
    for (Expr& expr : exprs) expr = Index(expr);
    return exprs;
  }

  // A lone variable in the type of a matched buffer is a definition, and cannot be cast.
  std::vector<Expr> Extent(std::vector<Expr> exprs) const {
    for (Expr& expr : exprs) expr = expr.Is<Var>() ? expr : Index(expr);
    return exprs;
  }

  PrimType int64_ = PrimType::Make(kInt64);
  // What stands for each old variable: a cast of its wide twin, or a buffer with a wide shape.
  NodeMap<Expr> uses_;
  NodeSet narrowing_casts_;
};

}  // namespace

PrimFunc WidenIndices(const PrimFunc& kernel) { return Widener().Run(kernel); }

}  // namespace tvmx::fusion
