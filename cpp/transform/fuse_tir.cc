#include "cpp/transform/fuse_tir.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "cpp/fusion/inline_calls.h"
#include "cpp/fusion/kernel_builder.h"
#include "cpp/fusion/trace.h"
#include "cpp/fusion/widen_indices.h"
#include "cpp/ir/relax.h"
#include "cpp/ir/tir.h"
#include "cpp/ir/traverse.h"

namespace tvmx::transform {
namespace {

using namespace ir;

class Fuser {
 public:
  // `module` is without `primitives`, so that the fused kernels can take their names.
  Fuser(const Module& module, const NodeMap<Function>& primitives)
      : module_(module), primitives_(primitives), table_(module) {}

  void Run() {
    RewriteBlocks(module_, [this](const BindingBlock& block) {
      return fusion::InlineCalls(FuseBlock(block), primitives_);
    });
    NodeSet absorbed;
    for (const auto& entry : kernels_) absorbed.insert(entry.first);
    module_.RemoveIfUnused(absorbed);
  }

 private:
  BindingBlock FuseBlock(const BindingBlock& block) {
    std::vector<Binding> bindings;
    for (const Binding& binding : block.bindings()) {
      const auto call = binding.value().As<Call>();
      const auto trace = call ? fusion::TraceCall(*call, block, primitives_) : std::nullopt;
      const auto fused = call && trace ? Fuse(*trace, GlobalVar(call->op())) : std::nullopt;
      if (trace && fused) {
        bindings.insert(bindings.end(), trace->unpacking.begin(), trace->unpacking.end());
        bindings.push_back(binding.with_value(Repack(*fused, *trace, block, bindings)));
      } else {
        bindings.push_back(binding);
      }
    }
    return block.with_bindings(bindings);
  }

  std::optional<Call> Fuse(const fusion::Trace& trace, const GlobalVar& group) {
    if (trace.outputs.empty()) return std::nullopt;
    std::vector<fusion::Step> steps;
    for (const auto& [name, operands] : trace.launches) {
      const auto& kernel = Prepared(name);
      if (!kernel) return std::nullopt;
      steps.push_back({name.name_hint(), *kernel, operands});
    }

    std::vector<Expr> new_tensors;
    std::vector<TensorType> types;
    std::vector<int64_t> inplace;
    for (const Expr& output : trace.outputs) {
      const auto input = std::find(trace.inputs.begin(), trace.inputs.end(), output);
      const bool is_new = input == trace.inputs.end();
      if (is_new) new_tensors.push_back(output);
      inplace.push_back(is_new ? KernelCall::kNewTensor : input - trace.inputs.begin());
      types.emplace_back(output.ty());
    }
    const auto fused = fusion::BuildKernel(steps, trace.inputs, new_tensors);
    if (!fused) return std::nullopt;

    std::vector<Expr> args = trace.inputs;
    args.insert(args.end(), fused->scalars.begin(), fused->scalars.end());
    return KernelCall{table_.Add(fused->kernel, group.name_hint()), args, types, inplace}.Make();
  }

  // The kernel with int64 indices, if it can be fused.
  const std::optional<PrimFunc>& Prepared(const GlobalVar& name) {
    const auto [entry, is_new] = kernels_.try_emplace(name);
    const auto kernel = is_new ? module_.Get(name).As<PrimFunc>() : std::nullopt;
    if (kernel && fusion::IsFusable(*kernel)) entry->second = fusion::WidenIndices(*kernel);
    return entry->second;
  }

  // The group's result in terms of `call`, which returns each output once and in a flat tuple.
  static Expr Repack(const Call& call, const fusion::Trace& trace, const BindingBlock& block,
                     std::vector<Binding>& bindings) {
    const bool is_single = trace.outputs.size() == 1;
    const auto tuple = trace.result.As<Tuple>();
    if (is_single ? trace.result == trace.outputs[0] : tuple && tuple->fields() == trace.outputs) {
      return call;
    }
    const auto emit = [&](const Expr& value) {
      bindings.push_back(Binding::Make(block.MakeLocal("fused", value.ty()), value));
      return bindings.back().var();
    };
    const Var all = emit(call);
    NodeMap<Expr> outputs;
    for (int64_t i = 0; i < std::ssize(trace.outputs); ++i) {
      outputs.emplace(trace.outputs[i], is_single ? all : emit(TupleGetItem::Make(all, i)));
    }
    return Expr(Substitute(trace.result, outputs));
  }

  const Module& module_;
  const NodeMap<Function>& primitives_;
  FunctionTable table_;
  NodeMap<std::optional<PrimFunc>> kernels_;
};

const bool kRegistered = RegisterPass("FuseTIR", FuseTIR);

}  // namespace

Module FuseTIR(const Module& module) {
  Module result = module.Clone();
  const NodeMap<Function> primitives = fusion::TakeFunctions(result, attr::kPrimitive);
  if (!primitives.empty()) Fuser(result, primitives).Run();
  return result;
}

}  // namespace tvmx::transform
