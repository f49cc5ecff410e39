// The extension module tvmx._core. Loading it also registers the tvmx.* global functions.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "cpp/runtime/threads.h"

namespace py = pybind11;

PYBIND11_MODULE(_core, module) {
  module.def("usable_cores", tvmx::runtime::UsableCores);
  module.def("set_threads", tvmx::runtime::SetThreads, py::arg("n"));
}
