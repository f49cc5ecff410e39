#include "cpp/transform/mark_regions.h"

#include <algorithm>
#include <string>
#include <vector>

#include "cpp/analysis/regions.h"
#include "cpp/analysis/use_def.h"
#include "cpp/ir/traverse.h"
#include "cpp/partition/outline.h"

namespace tvmx::transform {
namespace {

using namespace ir;
using analysis::kNoBackend;
using analysis::UseDef;

class Marker {
 public:
  Marker(const Module& module, bool merge) : module_(module), merge_(merge), table_(module) {}

  void Run() {
    NodeSet composites;
    for (const GlobalVar& name : module_.global_vars()) {
      const BaseFunc function = module_.Get(name);
      if (function.HasAttr(attr::kComposite) && !function.HasAttr(attr::kCodegen)) {
        backend_of_.emplace(name, BackendFor(function.Attr(attr::kComposite).To<std::string>()));
        composites.insert(name);
      }
    }
    if (composites.empty()) return;
    RewriteBlocks(module_, [this](const BindingBlock& block) { return MarkBlock(block); });
    module_.RemoveIfUnused(composites);
  }

 private:
  int BackendFor(const std::string& pattern) {
    const size_t dot = pattern.find('.');
    if (dot == 0 || dot == std::string::npos) {
      ThrowValueError("the pattern `" + pattern + "` names no backend: call it `BACKEND.NAME`");
    }
    const auto known = std::find(backends_.begin(), backends_.end(), pattern.substr(0, dot));
    const auto index = static_cast<int>(known - backends_.begin());
    if (known == backends_.end()) backends_.push_back(pattern.substr(0, dot));
    return index;
  }

  BindingBlock MarkBlock(const BindingBlock& block) {
    const UseDef use_def(block);
    // Outside a dataflow block, bindings may have effects and must keep their order.
    const bool merge = merge_ && block.Is<DataflowBlock>();
    const std::vector<int> labels = Label(use_def, merge);
    const std::vector<int> mergeable = merge ? labels : std::vector(labels.size(), kNoBackend);

    std::vector<Binding> bindings;
    for (const std::vector<int>& region : analysis::MergeRegions(use_def.Order(), mergeable)) {
      const Binding& first = use_def.bindings()[region[0]];
      // An item that could not join its tuple's region has none of its own.
      if (labels[region[0]] == kNoBackend || (region.size() == 1 && !first.value().Is<Call>())) {
        bindings.push_back(first);
      } else {
        EmitRegion(region, backends_[labels[region[0]]], use_def, block, bindings);
      }
    }
    return block.with_bindings(bindings);
  }

  // The backend of each binding. An item of a composite's tuple goes with the composite.
  std::vector<int> Label(const UseDef& use_def, bool merge) const {
    std::vector<int> labels;
    for (const Binding& binding : use_def.bindings()) {
      int label = kNoBackend;
      const Expr value = binding.value();
      if (binding.Is<MatchCast>()) {
        // A backend could not define the cast's symbols for the rest of the function.
      } else if (const auto call = value.As<Call>(); call && backend_of_.contains(call->op())) {
        label = backend_of_.at(call->op());
      } else if (const auto item = value.As<TupleGetItem>(); item && merge) {
        if (const auto tuple = use_def.Find(item->tuple_value())) label = labels[*tuple];
      }
      labels.push_back(label);
    }
    return labels;
  }

  void EmitRegion(const std::vector<int>& region, const std::string& backend, const UseDef& use_def,
                  const BindingBlock& block, std::vector<Binding>& bindings) {
    const auto is_inside = [&](int node) {
      return std::binary_search(region.begin(), region.end(), node);
    };
    std::vector<Binding> members;
    std::vector<Var> outputs;
    for (const int node : region) {
      members.push_back(use_def.bindings()[node]);
      const Var var = members.back().var();
      const std::vector<int>& users = use_def.uses().users(node);
      const bool escapes =
          !var.Is<DataflowVar>() || !std::all_of(users.begin(), users.end(), is_inside);
      if (escapes || (outputs.empty() && node == region.back())) outputs.push_back(var);
    }

    const partition::OutlineOptions options{
        {{attr::kCodegen, backend}}, /*lift_constants=*/true, /*is_dataflow=*/false};
    const auto [function, args] = partition::Outline(WithLocalCallees(members), outputs, options);
    const GlobalVar callee =
        table_.Add(function, partition::NameFor(members) + "_" + backend, /*is_public=*/true);
    if (outputs.size() == 1) {
      bindings.push_back(Binding::Make(outputs[0], Call::Make(outputs[0].ty(), callee, args)));
      return;
    }
    const Var all = block.MakeLocal("region", Tuple::Make({outputs.begin(), outputs.end()}).ty());
    bindings.push_back(Binding::Make(all, Call::Make(all.ty(), callee, args)));
    for (int64_t i = 0; i < std::ssize(outputs); ++i) {
      bindings.push_back(Binding::Make(outputs[i], TupleGetItem::Make(all, i)));
    }
  }

  // A region carries its composites as local functions, so that it stands alone.
  std::vector<Binding> WithLocalCallees(const std::vector<Binding>& members) const {
    std::vector<Binding> bindings;
    NodeMap<Var> locals;
    for (const Binding& member : members) {
      const auto call = member.value().As<Call>();
      if (call && !locals.contains(call->op())) {
        const BaseFunc composite = module_.Get(GlobalVar(call->op()))
                                       .WithoutAttr(attr::kPrimitive)
                                       .WithoutAttr(attr::kGlobalSymbol);
        NodeMap<Expr> renamed;
        const Expr local(Instantiate(composite, renamed));
        bindings.push_back(Binding::Make(Var::Make("composite", local.ty()), local));
        locals.emplace(call->op(), bindings.back().var());
      }
      bindings.push_back(call ? member.with_value(call->with_op(locals.at(call->op()))) : member);
    }
    return bindings;
  }

  const Module& module_;
  bool merge_;
  FunctionTable table_;
  std::vector<std::string> backends_;
  NodeMap<int> backend_of_;
};

const bool kRegistered =
    RegisterPass("MarkRegions", [](const Module& module) { return MarkRegions(module, false); }) &&
    RegisterPass("MergeRegions", [](const Module& module) { return MarkRegions(module, true); });

}  // namespace

Module MarkRegions(const Module& module, bool merge) {
  const Module result = module.Clone();
  Marker(result, merge).Run();
  return result;
}

}  // namespace tvmx::transform
