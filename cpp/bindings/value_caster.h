// Lets pybind11 functions take and return TVM objects.
#ifndef TVMX_CPP_BINDINGS_VALUE_CASTER_H_
#define TVMX_CPP_BINDINGS_VALUE_CASTER_H_

#include <pybind11/pybind11.h>

#include "cpp/ir/value.h"

template <>
class pybind11::detail::type_caster<tvmx::ir::Value> {
 public:
  PYBIND11_TYPE_CASTER(tvmx::ir::Value, const_name("tvm_ffi.Object"));

  bool load(handle source, bool /*convert*/) {
    if (!isinstance(source, module_::import("tvm_ffi").attr("Object"))) return false;
    value = Unwrap(source);
    return true;
  }

  // tvm-ffi wraps an object in its Python class when it passes one to a Python function.
  static handle cast(const tvmx::ir::Value& source, return_value_policy /*policy*/,
                     handle /*parent*/) {
    const list received;
    Unwrap(module_::import("tvm_ffi").attr("convert")(received.attr("append"))).Invoke({source});
    return object(received[0]).release();
  }

 private:
  static tvmx::ir::Value Unwrap(handle object) {
    return tvmx::ir::Value::Borrow(PyLong_AsVoidPtr(object.attr("__chandle__")().ptr()));
  }
};

#endif  // TVMX_CPP_BINDINGS_VALUE_CASTER_H_
