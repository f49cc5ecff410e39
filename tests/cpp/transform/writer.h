// Writes functions of plain blocks, with branches and casts, for the tests of structural passes.
#ifndef TVMX_TESTS_CPP_TRANSFORM_WRITER_H_
#define TVMX_TESTS_CPP_TRANSFORM_WRITER_H_

#include <string>
#include <vector>

#include "cpp/analysis/scopes.h"
#include "cpp/ir/traverse.h"
#include "tests/cpp/programs.h"

namespace tvmx::testing {

inline ir::TensorType Floats(int64_t length = 8) { return Vector(ir::IntImm::Make(length)); }
inline ir::Var Input(const ir::Type& ty = Floats()) { return ir::Var::Make("x", ty); }
inline ir::Var Symbol() { return ir::Var::Make("n", ir::PrimType::Make(ir::kInt64)); }
inline ir::Var Flag() { return Input(ir::PrimType::Make({kDLBool, 8, 1})); }

// One scope, as a single plain block.
class Scope {
 public:
  ir::Var Bind(const ir::Expr& value) {
    const ir::Var var = ir::Var::Make("v", value.ty());
    bindings_.push_back(ir::Binding::Make(var, value));
    return var;
  }
  ir::Var Cast(const ir::Expr& value, const ir::Type& ty) {
    const ir::Var var = ir::Var::Make("cast", ty);
    bindings_.push_back(ir::MatchCast::Make(var, value));
    return var;
  }
  // Calls an operator whose result has the type of its first operand.
  ir::Var Apply(const char* op, const std::vector<ir::Expr>& operands) {
    return Bind(ir::Call::Make(operands.at(0).ty(), ir::Op::Get(op), operands));
  }
  ir::Var Launch(const ir::GlobalVar& kernel, const ir::Var& input,
                 int64_t inplace = ir::KernelCall::kNewTensor) {
    return Bind(ir::KernelCall{kernel, {input}, {ir::TensorType(input.ty())}, {inplace}}.Make());
  }
  ir::Var Branch(const ir::Expr& flag, const ir::SeqExpr& if_true, const ir::SeqExpr& if_false) {
    return Bind(ir::If::Make(if_true.ty(), flag, if_true, if_false));
  }
  ir::SeqExpr Yield(const ir::Expr& result) const {
    return ir::SeqExpr::Make({ir::BindingBlock::Make(bindings_)}, result);
  }
  // Adds the scope to `module` as its function "main".
  ir::Module Main(const std::vector<ir::Var>& params, const ir::Expr& result,
                  const ir::Module& module = EmptyModule()) const {
    ir::FunctionTable(module).Add(ir::Function::Make(params, Yield(result), {}), "main", true);
    return module;
  }

 private:
  std::vector<ir::Binding> bindings_;
};

inline ir::GlobalVar NameIn(const ir::Module& module, const std::string& name) {
  for (const ir::GlobalVar& var : module.global_vars()) {
    if (var.name_hint() == name) return var;
  }
  ir::ThrowValueError("no function is named " + name);
}

inline ir::Function MainOf(const ir::Module& module) {
  return ir::Function(module.Get(NameIn(module, "main")));
}

inline int CountCalls(const ir::Value& root, const char* op) {
  int count = 0;
  for (const ir::Call& call : ir::Collect<ir::Call>(root)) count += call.CallsOp(op) ? 1 : 0;
  return count;
}

}  // namespace tvmx::testing

#endif  // TVMX_TESTS_CPP_TRANSFORM_WRITER_H_
