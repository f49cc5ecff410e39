// Views of Relax.
#ifndef TVMX_CPP_IR_RELAX_H_
#define TVMX_CPP_IR_RELAX_H_

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "cpp/ir/expr.h"
#include "cpp/ir/module.h"

namespace tvmx::ir {

using Shape = std::vector<Expr>;

struct ShapeExpr : Expr {
  TVMX_VIEW(ShapeExpr, Expr, "relax.expr.ShapeExpr")
  TVMX_FIELD(Shape, values)
  static inline const Global kMake{"relax.ShapeExpr"};
  static ShapeExpr Make(const Shape& values) { return ShapeExpr(kMake(values, kNoSpan)); }
};

struct ShapeType : Type {
  TVMX_VIEW(ShapeType, Type, "relax.ShapeType")
  TVMX_FIELD(std::optional<Shape>, values)
};

// The type of any value.
struct AnyType : Type {
  TVMX_VIEW(AnyType, Type, "relax.AnyType")
  static inline const Global kMake{"relax.AnyType"};
  static AnyType Make() { return AnyType(kMake(kNoSpan)); }
};

// A function that the runtime finds by name. A call of it is impure.
struct ExternFunc : BaseFunc {
  TVMX_VIEW(ExternFunc, BaseFunc, "relax.expr.ExternFunc")
  TVMX_FIELD(std::string, global_symbol)
  static inline const Global kMake{"relax.ExternFunc"};
  static ExternFunc Make(const std::string& name) {
    return ExternFunc(kMake(name, /*ty=*/nullptr, kNoSpan));
  }
};

struct FuncType : Type {
  TVMX_VIEW(FuncType, Type, "relax.FuncType")
  TVMX_FIELD(std::optional<std::vector<Type>>, params)
};

struct TensorType : Type {
  TVMX_VIEW(TensorType, Type, "relax.TensorType")
  TVMX_FIELD(std::optional<Expr>, shape)
  TVMX_FIELD(std::optional<PrimType>, dtype)
};

// The extents of a tensor type or a shape type, if they are known.
std::optional<Shape> ShapeOf(const Type& ty);

// Maps each symbol that stands alone in a shape of `param` to what `arg` has in its place, unless
// it is mapped already.
void BindSymbols(const Type& param, const Type& arg, NodeMap<Expr>& symbols);

// A variable that only its own dataflow block can use.
struct DataflowVar : Var {
  TVMX_VIEW(DataflowVar, Var, "relax.expr.DataflowVar")
  static inline const Global kMake{"relax.DataflowVar"};
  static DataflowVar Make(const std::string& name, const Type& ty) {
    return DataflowVar(kMake(name, ty, kNoSpan));
  }
};

struct Binding : Value {
  TVMX_VIEW(Binding, Value, "relax.expr.VarBinding", "relax.expr.MatchCast")
  TVMX_FIELD(Var, var)
  TVMX_FIELD(Expr, value)
  static inline const Global kMake{"relax.VarBinding"};
  static Binding Make(const Var& var, const Expr& value) {
    return Binding(kMake(var, value, kNoSpan));
  }
};

struct MatchCast : Binding {
  TVMX_VIEW(MatchCast, Binding, "relax.expr.MatchCast")
  TVMX_FIELD(Type, ty)
  static inline const Global kMake{"relax.MatchCast"};
  static MatchCast Make(const Var& var, const Expr& value) {
    return MatchCast(kMake(var, value, var.ty(), kNoSpan));
  }
};

struct BindingBlock : Value {
  TVMX_VIEW(BindingBlock, Value, "relax.expr.BindingBlock")
  TVMX_FIELD(std::vector<Binding>, bindings)
  static inline const Global kMake{"relax.BindingBlock"};
  static BindingBlock Make(const std::vector<Binding>& bindings) {
    return BindingBlock(kMake(bindings, kNoSpan));
  }
  // A variable of the kind that suits a temporary in this block.
  Var MakeLocal(const std::string& name, const Type& ty) const;
};

struct DataflowBlock : BindingBlock {
  TVMX_VIEW(DataflowBlock, BindingBlock, "relax.expr.DataflowBlock")
  static inline const Global kMake{"relax.DataflowBlock"};
  static DataflowBlock Make(const std::vector<Binding>& bindings) {
    return DataflowBlock(kMake(bindings, kNoSpan));
  }
};

struct SeqExpr : Expr {
  TVMX_VIEW(SeqExpr, Expr, "relax.expr.SeqExpr")
  TVMX_FIELD(std::vector<BindingBlock>, blocks)
  TVMX_FIELD(Expr, body)
  static inline const Global kMake{"relax.SeqExpr"};
  static SeqExpr Make(const std::vector<BindingBlock>& blocks, const Expr& body) {
    return SeqExpr(Expr(kMake(blocks, body, kNoSpan)).with_ty(body.ty()));
  }
};

struct If : Expr {
  TVMX_VIEW(If, Expr, "relax.expr.If")
  TVMX_FIELD(Expr, cond)
  TVMX_FIELD(SeqExpr, true_branch)
  TVMX_FIELD(SeqExpr, false_branch)
  static inline const Global kMake{"relax.If"};
  static If Make(const Type& ty, const Expr& cond, const SeqExpr& if_true,
                 const SeqExpr& if_false) {
    return If(Expr(kMake(cond, if_true, if_false, kNoSpan)).with_ty(ty));
  }
};

struct Function : BaseFunc {
  TVMX_VIEW(Function, BaseFunc, "relax.expr.Function")
  TVMX_FIELD(std::vector<Var>, params)
  TVMX_FIELD(SeqExpr, body)
  TVMX_FIELD(Type, ret_ty)
  TVMX_FIELD(bool, is_pure)
  static inline const Global kMake{"relax.Function"};

  // A pure function.
  static Function Make(const std::vector<Var>& params, const SeqExpr& body, const Entries& attrs) {
    return Function(kMake(params, body, body.ty(), true, DictAttrs::Make(attrs), kNoSpan));
  }
  // What the function reads from the scope around it: values, and the symbols of shapes.
  static inline const Global kFreeVars{"relax.analysis.free_vars"};
  static inline const Global kFreeSymbols{"relax.analysis.FreeSymbolicVars"};
  std::vector<Var> FreeVars() const { return kFreeVars(*this).To<std::vector<Var>>(); }
  std::vector<Var> FreeSymbols() const { return kFreeSymbols(*this).To<std::vector<Var>>(); }
  // The bindings of the body's blocks, in order.
  std::vector<Binding> bindings() const;
};

// Whether the call overwrites an argument, though it counts as pure.
bool IsInplace(const Call& call);

// A call of `relax.call_tir` or `relax.call_tir_inplace`.
struct KernelCall {
  // The `inplace` entry of an output that gets a new tensor.
  static constexpr int64_t kNewTensor = -1;

  GlobalVar kernel;
  std::vector<Expr> args;
  std::vector<TensorType> outputs;
  // For each output, the argument that it overwrites.
  std::vector<int64_t> inplace;

  static std::optional<KernelCall> Match(const Expr& expr);
  // The call's type is a tuple unless it has exactly one output.
  Call Make() const;
};

// Whether a function belongs to a backend or to a pattern, and so must keep its form.
bool IsSealed(const Function& function);
// An impure call that gives `value` itself, in a register of the VM.
Call IdentityCall(const Expr& value);
// Whether computing `value` may have a side effect.
bool IsImpure(const Expr& value);
// A copy of `module` with `rewrite` applied to each Relax function that is not sealed.
Module RewriteFunctions(const Module& module,
                        const std::function<Function(const Function&)>& rewrite);

using BlockRewrite = std::function<BindingBlock(const BindingBlock&)>;

// Applies `rewrite` to every block of `function`, inner ones first: those in the arms of an `if`
// and in local functions too. Sealed functions stay as they are.
Function RewriteBlocks(const Function& function, const BlockRewrite& rewrite);
// The same for each Relax function, changing `module` itself.
void RewriteBlocks(const Module& module, const BlockRewrite& rewrite);

}  // namespace tvmx::ir

#endif  // TVMX_CPP_IR_RELAX_H_
