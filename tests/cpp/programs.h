// Builds small modules for tests, which have no TVMScript without Python.
#ifndef TVMX_TESTS_CPP_PROGRAMS_H_
#define TVMX_TESTS_CPP_PROGRAMS_H_

#include <functional>
#include <string>
#include <vector>

#include "cpp/ir/relax.h"
#include "cpp/ir/tir.h"

namespace tvmx::testing {

// A float32 vector.
ir::TensorType Vector(const ir::Expr& length);

// The kernel `B[i] = A[i]` over float32 vectors. Its indices have the type of `length`.
ir::PrimFunc CopyKernel(const ir::Expr& length);

// Writes a function of one dataflow block.
class FunctionWriter {
 public:
  ir::Var Param(const ir::Type& ty);
  ir::Var Emit(const ir::Expr& value);
  // Calls a kernel whose output has the type of `input`.
  ir::Var Launch(const ir::GlobalVar& kernel, const ir::Var& input);
  // Calls an operator whose result has the type of its first operand.
  ir::Var Apply(const std::string& op, const std::vector<ir::Expr>& operands);
  ir::Function Return(const ir::Expr& value, const ir::Value::Entries& attrs = {});

 private:
  std::vector<ir::Var> params_;
  std::vector<ir::Binding> bindings_;
};

ir::Module EmptyModule();
bool IsWellFormed(const ir::Module& module);

// The kind and the message of the error that `action` throws, or an empty string.
std::string ErrorOf(const std::function<void()>& action);

}  // namespace tvmx::testing

#endif  // TVMX_TESTS_CPP_PROGRAMS_H_
