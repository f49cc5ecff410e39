#include "cpp/fusion/kernel_builder.h"

#include <algorithm>
#include <optional>
#include <string>
#include <unordered_set>
#include <vector>

#include "cpp/ir/traverse.h"

namespace tvmx::fusion {
namespace {

using namespace ir;

std::string NameOf(const Expr& tensor) {
  return tensor.Is<Var>() ? Var(tensor).name() : "constant";
}

std::string Describe(const BufferType& buffer) {
  std::string dims;
  for (const Expr& dim : buffer.shape()) {
    dims += dims.empty() ? "" : ", ";
    dims += dim.Is<IntImm>() ? std::to_string(IntImm(dim).value()) : dim.Repr();
  }
  const std::string scope = buffer.storage_scope();
  return Value(buffer.dtype().dtype()).Repr() + "[" + dims + "]" +
         (scope == "global" ? "" : " in " + scope);
}

std::vector<Expr> CompactStrides(const std::vector<Expr>& shape) {
  std::vector<Expr> strides(shape.size(), IntImm::Make(1));
  for (size_t i = shape.size(); i > 1; --i) {
    strides[i - 2] = Arithmetic::Mul(strides[i - 1], shape[i - 1]);
  }
  return strides;
}

// One tensor passed for two parameters makes a block list the same region twice.
std::vector<TensorRegion> Distinct(const std::vector<TensorRegion>& regions) {
  std::vector<TensorRegion> kept;
  for (const TensorRegion& region : regions) {
    const auto same = [&](const TensorRegion& other) {
      return other.source() == region.source() && StructuralEqual(other.region(), region.region());
    };
    if (std::none_of(kept.begin(), kept.end(), same)) kept.push_back(region);
  }
  return kept;
}

class KernelBuilder {
 public:
  explicit KernelBuilder(const std::vector<Step>& steps) : steps_(steps) {}

  std::optional<FusedKernel> Build(const std::vector<Expr>& inputs,
                                   const std::vector<Expr>& outputs) {
    for (const Step& step : steps_) {
      NodeMap<Expr> bindings;
      if (!BindParams(step, bindings)) return std::nullopt;
      Append(BlockRealize(Instantiate(step.kernel.body(), bindings)).block());
    }

    std::vector<Var> params = TakeBuffers(inputs);
    const std::vector<Var> results = TakeBuffers(outputs);
    params.insert(params.end(), results.begin(), results.end());
    const std::vector<Var> scalars = SymbolsMissingFrom(params);
    params.insert(params.begin() + std::ssize(inputs), scalars.begin(), scalars.end());

    const BlockRealize first(steps_.front().kernel.body());
    const Block root = first.block()
                           .with_name_hint("root")
                           .with_reads({})
                           .with_writes({})
                           .with_alloc_buffers(allocations_)
                           .with_annotations(Value::Map(annotations_))
                           .with_body(Stmt(TidyBlocks(SeqStmt::Make(body_))));
    // So far the kernel shares its symbols with the caller, which may even have bound them.
    NodeMap<Expr> renamed;
    for (const Var& symbol : symbols_)
      renamed.emplace(symbol, Var::Make(symbol.name(), symbol.ty()));
    const auto own_params = Instantiate(params, renamed).To<std::vector<Var>>();
    const Stmt body(Instantiate(first.with_block(root), renamed));
    return FusedKernel{
        PrimFunc::Make(own_params, body, {{attr::kNoAlias, true}, {attr::kSchedulable, true}}),
        scalars};
  }

 private:
  // A number in a parameter's type, and what the operand has in its place.
  struct Extent {
    Expr declared;
    Expr actual;
    size_t param;
  };

  // Maps the kernel's parameters and symbols to the fused kernel's.
  bool BindParams(const Step& step, NodeMap<Expr>& bindings) {
    const std::vector<Var> params = step.kernel.params();
    if (params.size() != step.operands.size()) {
      ThrowValueError("cannot fuse `" + step.name + "`: it has " + std::to_string(params.size()) +
                      " parameters, but its call gives " + std::to_string(step.operands.size()));
    }
    std::vector<Extent> extents;
    for (size_t i = 0; i < params.size(); ++i) {
      const Expr& operand = step.operands[i];
      if (params[i].ty().Is<PrimType>() && operand.ty().Is<PrimType>()) {
        NoteSymbols(operand);
        bindings.emplace(params[i], Cast::Make(PrimType(params[i].ty()), operand));
        continue;
      }
      const auto declared = params[i].ty().As<BufferType>();
      const auto buffer = declared ? BufferFor(operand, *declared) : std::nullopt;
      if (!declared || !buffer) return false;
      bindings.emplace(params[i], *buffer);

      const BufferType actual(buffer->ty());
      if (!StructuralEqual(declared->dtype(), actual.dtype()) ||
          declared->storage_scope() != actual.storage_scope() ||
          declared->shape().size() != actual.shape().size()) {
        ThrowMismatch(step, i);
      }
      const auto pair_up = [&](const std::vector<Expr>& from, const std::vector<Expr>& to) {
        for (size_t k = 0; k < from.size(); ++k) extents.push_back({from[k], to.at(k), i});
      };
      pair_up(declared->shape(), actual.shape());
      pair_up(declared->strides(), CompactStrides(actual.shape()));
      pair_up({declared->elem_offset()}, {actual.elem_offset()});
    }

    // Lone symbols first, because `n * 4` may come before `n`.
    for (const Extent& extent : extents) {
      if (extent.declared.Is<Var>()) bindings.emplace(extent.declared, extent.actual);
    }
    bool proven = true;
    for (const Extent& extent : extents) {
      const Expr declared(Instantiate(extent.declared, bindings));
      if (StructuralEqual(declared, extent.actual)) continue;
      const auto gap = Analyzer::Make().Simplify(Arithmetic::Sub(declared, extent.actual));
      if (gap.Is<IntImm>() && IntImm(gap).value() != 0) ThrowMismatch(step, extent.param);
      proven &= gap.Is<IntImm>();
    }
    return proven;
  }

  // The one buffer that holds `tensor`. There is none if its shape is unknown.
  std::optional<Var> BufferFor(const Expr& tensor, const BufferType& declared) {
    if (const auto found = buffers_.find(tensor); found != buffers_.end()) return found->second;
    const auto ty = tensor.ty().As<TensorType>();
    const auto shape = ShapeOf(tensor.ty());
    const auto dtype = ty ? ty->dtype() : std::nullopt;
    if (!shape || !dtype) return std::nullopt;
    NoteSymbols(*shape);
    const Var buffer =
        Var::Make(NameOf(tensor), BufferType::Make(*dtype, *shape, declared.storage_scope()));
    buffers_.emplace(tensor, buffer);
    allocations_.push_back(buffer);
    return buffer;
  }

  [[noreturn]] void ThrowMismatch(const Step& step, size_t param) const {
    const Expr& tensor = step.operands[param];
    std::string others;
    for (const Step& other : steps_) {
      if (&other != &step && std::count(other.operands.begin(), other.operands.end(), tensor) > 0) {
        others += (others.empty() ? " with `" : " and `") + other.name + "`";
      }
    }
    ThrowValueError("cannot fuse `" + step.name + "`" + others + ": `" + NameOf(tensor) + "` is " +
                    Describe(BufferType(buffers_.at(tensor).ty())) + ", but `" + step.name +
                    "` declares it as " + Describe(BufferType(step.kernel.params()[param].ty())));
  }

  void NoteSymbols(const Value& exprs) {
    for (const Var& symbol : Collect<Var>(exprs)) {
      if (std::count(symbols_.begin(), symbols_.end(), symbol) == 0) symbols_.push_back(symbol);
    }
  }

  std::vector<Var> SymbolsMissingFrom(const std::vector<Var>& buffers) const {
    std::vector<Var> missing = symbols_;
    for (const Var& buffer : buffers) {
      for (const Expr& dim : BufferType(buffer.ty()).shape()) std::erase(missing, dim);
    }
    return missing;
  }

  // The buffers of `tensors`, which the kernel then no longer allocates.
  std::vector<Var> TakeBuffers(const std::vector<Expr>& tensors) {
    std::vector<Var> taken;
    for (const Expr& tensor : tensors) {
      taken.push_back(buffers_.at(tensor));
      std::erase(allocations_, taken.back());
    }
    return taken;
  }

  void Append(const Block& root) {
    for (const Var& buffer : root.alloc_buffers()) allocations_.push_back(buffer);
    for (const auto& entry : root.annotations().To<Value::Entries>()) annotations_.push_back(entry);
    const Stmt body = root.body();
    for (const Stmt& stmt : body.Is<SeqStmt>() ? SeqStmt(body).seq() : std::vector{body}) {
      body_.push_back(stmt);
    }
  }

  // Schedules find blocks by name, so names must be unique.
  Value TidyBlocks(const Value& node) {
    if (node.Is<Expr>()) return node;
    const Value result =
        MapChildren(node, [this](const Value& child) { return TidyBlocks(child); });
    const auto block = result.As<Block>();
    if (!block) return result;
    std::string name = block->name_hint();
    for (int n = 1; !block_names_.insert(name).second; ++n) {
      name = block->name_hint() + "_" + std::to_string(n);
    }
    return block->with_name_hint(name).with_reads(Distinct(block->reads()));
  }

  const std::vector<Step>& steps_;
  NodeMap<Var> buffers_;
  std::vector<Var> symbols_;
  std::vector<Var> allocations_;
  std::vector<Stmt> body_;
  Value::Entries annotations_;
  std::unordered_set<std::string> block_names_{"root"};
};

}  // namespace

bool IsFusable(const PrimFunc& kernel) {
  const auto root = kernel.body().As<BlockRealize>();
  if (!root || kernel.HasAttr(attr::kIsScheduled)) return false;
  const auto always = root->predicate().As<IntImm>();
  bool fusable = always && always->value() != 0 && root->iter_values().empty() &&
                 root->block().match_buffers().empty();
  Walk(*root, [&](const Value& node) {
    const bool binds_thread = node.Is<IterVar>() && !IterVar(node).thread_tag().empty();
    fusable &= !binds_thread && !node.Is<Return>();
  });
  return fusable;
}

std::optional<FusedKernel> BuildKernel(const std::vector<Step>& steps,
                                       const std::vector<Expr>& inputs,
                                       const std::vector<Expr>& outputs) {
  return KernelBuilder(steps).Build(inputs, outputs);
}

}  // namespace tvmx::fusion
