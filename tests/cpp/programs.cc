#include "tests/cpp/programs.h"

#include <tvm/ffi/error.h>

#include <string>
#include <vector>

namespace tvmx::testing {
namespace {

using namespace ir;

// Constructors that no pass needs.
const Global kBlock{"s_tir.SBlock"};
const Global kFor{"tirx.For"};
const Global kGetOp{"ir.GetOp"};
const Global kIterVar{"tirx.IterVar"};
const Global kLoad{"tirx.BufferLoad"};
const Global kModule{"ir.IRModule"};
const Global kRange{"ir.Range_from_min_extent"};
const Global kRealize{"s_tir.SBlockRealize"};
const Global kStore{"tirx.BufferStore"};
const Global kTensorType{"relax.TensorType"};
const Global kWellFormed{"relax.analysis.check_well_formed"};

PrimType Float32() { return PrimType::Make({kDLFloat, 32, 1}); }

Stmt Realize(const char* name, const std::vector<Value>& iters, const std::vector<Value>& values,
             const Value& body) {
  const std::vector<Value> none;
  const Value block =
      kBlock(iters, none, none, name, body, nullptr, none, none, Value::Map({}), kNoSpan);
  return Stmt(kRealize(values, IntImm::Make(1, {kDLBool, 8, 1}), block, kNoSpan));
}

}  // namespace

TensorType Vector(const Expr& length) {
  return TensorType(kTensorType(ShapeExpr::Make({length}), Float32(), -1, nullptr, kNoSpan));
}

PrimFunc CopyKernel(const Expr& length) {
  const Var source = Var::Make("A", BufferType::Make(Float32(), {length}));
  const Var target = Var::Make("B", source.ty());
  const Var loop = Var::Make("i", length.ty());
  const Var index = Var::Make("vi", length.ty());
  const Expr zero = IntImm::Make(0, PrimType(length.ty()).dtype());

  const std::vector<Expr> at{index};
  const Value store = kStore(target, kLoad(source, at, kNoSpan), at, kNoSpan);
  const Value iter = kIterVar(kRange(zero, length, kNoSpan), index, /*spatial*/ 0, "", kNoSpan);
  const Value nest = kFor(loop, zero, length, /*serial*/ 0, Realize("copy", {iter}, {loop}, store),
                          nullptr, nullptr, nullptr, kNoSpan);
  return PrimFunc::Make({source, target}, Realize("root", {}, {}, nest),
                        {{attr::kSchedulable, true}});
}

Var FunctionWriter::Param(const Type& ty) { return params_.emplace_back(Var::Make("x", ty)); }

Var FunctionWriter::Emit(const Expr& value) {
  const Var var = DataflowVar::Make("v" + std::to_string(bindings_.size()), value.ty());
  bindings_.push_back(Binding::Make(var, value));
  return var;
}

Var FunctionWriter::Launch(const GlobalVar& kernel, const Var& input) {
  return Emit(
      KernelCall{kernel, {input}, {TensorType(input.ty())}, {KernelCall::kNewTensor}}.Make());
}

Var FunctionWriter::Apply(const std::string& op, const std::vector<Expr>& operands) {
  return Emit(Call::Make(operands.at(0).ty(), Expr(kGetOp(op)), operands));
}

Function FunctionWriter::Return(const Expr& value, const Value::Entries& attrs) {
  const Var result = Var::Make("result", value.ty());
  bindings_.push_back(Binding::Make(result, value));
  return Function::Make(params_, SeqExpr::Make({DataflowBlock::Make(bindings_)}, result), attrs);
}

Module EmptyModule() { return Module(kModule(Value::Map({}), nullptr, Value::Map({}))); }

bool IsWellFormed(const Module& module) { return kWellFormed(module, true).To<bool>(); }

std::string ErrorOf(const std::function<void()>& action) {
  try {
    action();
  } catch (const tvm::ffi::Error& error) {
    return error.kind() + ": " + error.message();
  }
  return "";
}

}  // namespace tvmx::testing
