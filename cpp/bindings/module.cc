// The extension module tvmx._core, which _core.pyi documents. Loading it also registers the
// tvmx.* global functions.
#include <pybind11/native_enum.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <memory>
#include <string>
#include <vector>

#include "cpp/bindings/value_caster.h"
#include "cpp/postproc/decompose_reductions.h"
#include "cpp/postproc/parallel_vectorize_unroll.h"
#include "cpp/runtime/threads.h"
#include "cpp/transform/fuse_by_pattern.h"

namespace tvmx {
namespace {

namespace py = pybind11;
using partition::Declined;
using partition::Reason;
using partition::Report;
using transform::MatchOptions;

// The work is done in a pass, so that a check's exception travels back through TVM's FFI intact.
ir::Value FuseByPattern(const ir::Value& table, const MatchOptions& options,
                        const std::shared_ptr<Report>& report) {
  const auto patterns = table.To<std::vector<ir::FusionPattern>>();
  return ir::Pass::Make("tvmx.FuseByPattern", [=](const ir::Module& module) {
    Report unread;
    return transform::FuseByPattern(module, patterns, options, report ? *report : unread);
  });
}

void BindPartition(py::module_& module) {
  py::native_enum<Reason>(module, "Reason", "enum.Enum")
      .value("LEAK", Reason::kLeak)
      .value("CYCLE", Reason::kCycle)
      .value("OUTLIVES_BLOCK", Reason::kOutlivesBlock)
      .value("INPLACE", Reason::kInplace)
      .value("OVERLAP", Reason::kOverlap)
      .value("CHECK", Reason::kCheck)
      .finalize();
  py::class_<Declined>(module, "Declined")
      .def_readonly("pattern", &Declined::pattern)
      .def_readonly("function", &Declined::function)
      .def_readonly("root", &Declined::root)
      .def_readonly("reason", &Declined::reason)
      .def_readonly("variable", &Declined::variable)
      .def_readonly("other", &Declined::other)
      .def("__repr__", &Declined::Describe);
  // Copies, since a later run may move the report's entries.
  py::class_<Report, std::shared_ptr<Report>>(module, "Report")
      .def(py::init())
      .def_readonly("matched", &Report::matched)
      .def_property_readonly("declined", [](const Report& report) { return report.declined; })
      .def("__repr__", &Report::Describe);
  py::class_<MatchOptions>(module, "MatchOptions")
      .def(py::init<bool, std::vector<std::string>>(), py::arg("bind_constants"),
           py::arg("entry_functions"));
  module.def("fuse_by_pattern", FuseByPattern, py::arg("patterns"), py::arg("options"),
             py::arg("report"));
}

void BindPostproc(py::module_& module) {
  using postproc::Obstacle;
  using postproc::Skips;
  using postproc::Step;
  py::native_enum<Step>(module, "Step", "enum.Enum")
      .value("PARALLEL", Step::kParallel)
      .value("VECTORIZE", Step::kVectorize)
      .value("DECOMPOSE", Step::kDecompose)
      .finalize();
  py::native_enum<Obstacle>(module, "Obstacle", "enum.Enum")
      .value("DEPENDENCE", Obstacle::kDependence)
      .value("EXTENT", Obstacle::kExtent)
      .value("BODY", Obstacle::kBody)
      .value("REFUSED", Obstacle::kRefused)
      .finalize();
  py::class_<Skips, std::shared_ptr<Skips>>(module, "Skips")
      .def(py::init())
      .def_static("shared", &Skips::Shared)
      .def_property_readonly("counts", &Skips::counts);
  module.def(
      "parallel_vectorize_unroll",
      [](const std::shared_ptr<Skips>& skips) -> ir::Value {
        return postproc::ParallelVectorizeUnroll(skips);
      },
      py::arg("skips").none(false));
  module.def(
      "decompose_reductions",
      [](const std::shared_ptr<Skips>& skips) -> ir::Value {
        return postproc::DecomposeReductions(skips);
      },
      py::arg("skips").none(false));
}

}  // namespace
}  // namespace tvmx

PYBIND11_MODULE(_core, module) {
  module.def("usable_cores", tvmx::runtime::UsableCores);
  module.def("set_threads", tvmx::runtime::SetThreads, pybind11::arg("n"));
  tvmx::BindPartition(module);
  tvmx::BindPostproc(module);
}
