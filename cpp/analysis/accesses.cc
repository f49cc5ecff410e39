#include "cpp/analysis/accesses.h"

#include <utility>
#include <vector>

#include "cpp/ir/traverse.h"

namespace tvmx::analysis {
namespace {

using ir::Expr;
using ir::Value;
using ir::Var;

bool HidesAnAccess(const Value& node) {
  if (const auto var = node.As<Var>()) return var->ty().Is<ir::BufferType>();
  if (const auto call = node.As<ir::Call>()) return call->CallsOp("tirx.address_of");
  return node.Is<ir::Evaluate>() || node.Is<ir::DeclBuffer>();
}

class Collector {
 public:
  Iteration Run(const ir::Stmt& body) {
    Visit(body);
    result_.is_opaque |= hides_accesses_;
    for (const Use& use : uses_) {
      if (!written_.contains(use.buffer) || local_.contains(use.buffer)) continue;
      result_.written[use.buffer].push_back(use.access);
    }
    return std::move(result_);
  }

 private:
  struct Use {
    Expr buffer;
    Access access;
  };

  void Visit(const Value& node) {
    if (const auto realize = node.As<ir::BlockRealize>()) {
      VisitBlock(*realize);
    } else if (const auto load = node.As<ir::TensorLoad>()) {
      Visit(load->indices());
      Add(load->source(), load->indices());
    } else if (const auto store = node.As<ir::BufferStore>()) {
      Visit(store->indices());
      Visit(store->value());
      Add(store->buffer(), store->indices());
      written_.insert(store->buffer());
    } else if (const auto allocation = node.As<ir::AllocBuffer>()) {
      local_.insert(allocation->buffer());
    } else {
      Note(node);
      ir::MapChildren(node, [this](const Value& child) {
        Visit(child);
        return child;
      });
    }
  }

  void Note(const Value& node) {
    hides_accesses_ |= HidesAnAccess(node);
    result_.is_opaque |= node.Is<ir::Exit>();
    if (const auto loop = node.As<ir::For>()) {
      result_.ranges.emplace(loop->loop_var(), ir::Range::Make(loop->min(), loop->extent()));
    } else if (const auto bind = node.As<ir::Bind>()) {
      Define(bind->var(), bind->value());
    } else if (const auto view = node.As<ir::DeclBuffer>()) {
      local_.insert(view->buffer());
    }
  }

  void VisitBlock(const ir::BlockRealize& realize) {
    const ir::Block block = realize.block();
    const auto axes = block.iter_vars();
    const auto values = realize.iter_values();
    Visit(values);
    Visit(realize.predicate());
    for (size_t i = 0; i < axes.size(); ++i) Define(axes[i].var(), values[i]);
    for (const Var& buffer : block.alloc_buffers()) local_.insert(buffer);
    for (const Value& view : block.match_buffers()) local_.insert(ir::MatchBuffer(view).buffer());

    const bool outer_hides = std::exchange(hides_accesses_, !block.match_buffers().empty());
    conditions_.emplace_back(Resolve(realize.predicate()));
    Visit(block.init());
    Visit(block.body());
    if (std::exchange(hides_accesses_, outer_hides)) {
      for (const ir::TensorRegion& region : block.reads()) AddRegion(region);
      for (const ir::TensorRegion& region : block.writes()) {
        AddRegion(region);
        written_.insert(region.source());
      }
    }
    conditions_.pop_back();
  }

  // A region is an access inside a loop over each of its ranges.
  void AddRegion(const ir::TensorRegion& region) {
    std::vector<Expr> indices;
    for (const ir::Range& range : region.region()) {
      const Var offset = Var::Make("offset", range.extent().ty());
      const Expr zero = ir::IntImm::Make(0, ir::PrimType(offset.ty()).dtype());
      result_.ranges.emplace(offset, ir::Range::Make(zero, range.extent()));
      indices.push_back(ir::Arithmetic::Add(range.min(), offset));
    }
    Add(region.source(), indices);
  }

  void Add(const Expr& buffer, const std::vector<Expr>& indices) {
    uses_.push_back({buffer, {Resolve(indices).To<std::vector<Expr>>(), conditions_}});
  }

  void Define(const Var& name, const Expr& value) {
    values_.insert_or_assign(name, Expr(Resolve(value)));
  }

  Value Resolve(const Value& exprs) const { return ir::Substitute(exprs, values_); }

  Iteration result_;
  std::vector<Use> uses_;
  std::vector<Expr> conditions_;
  ir::NodeMap<Expr> values_;
  ir::NodeSet written_;
  ir::NodeSet local_;
  bool hides_accesses_ = false;  // in the innermost block so far
};

}  // namespace

Iteration DescribeIteration(const ir::For& loop) { return Collector().Run(loop.body()); }

}  // namespace tvmx::analysis
