#include "cpp/partition/select.h"

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "cpp/analysis/leaks.h"
#include "cpp/analysis/use_def.h"

namespace tvmx::partition {
namespace {

using namespace ir;

// Why a match cannot be grouped.
struct Obstacle {
  Reason reason;
  Var variable;
  // A position in the block.
  std::optional<int> other = std::nullopt;
};

class Selector {
 public:
  Selector(const DataflowBlock& block, const Scope& scope, Report& report)
      : block_(block), bindings_(block.bindings()), scope_(scope), report_(report) {}

  std::vector<Group> Run(const std::vector<Matcher>& matchers) {
    // The bindings at which a match can end, with their callees.
    std::vector<std::pair<Binding, Value>> roots;
    for (const Binding& binding : bindings_) {
      const Expr value = binding.value();
      if (!binding.Is<MatchCast>() && (value.Is<Call>() || value.Is<TupleGetItem>())) {
        roots.emplace_back(binding, Matcher::CalleeOf(value));
      }
    }

    std::vector<Group> groups;
    for (const Matcher& matcher : matchers) {
      for (const auto& [root, callee] : roots) {
        if (matcher.CanEndIn(callee) && !taken_.contains(root.var())) TryAt(root, matcher);
      }
      for (auto& [root, group] : std::exchange(pending_, {})) {
        for (const int member : group.members) taken_.insert(bindings_[member].var());
        ++report_.matched[matcher.entry().name()];
        groups.push_back(std::move(group));
      }
      owners_.clear();
    }
    return groups;
  }

 private:
  // When an intermediate is in the way, tries again with that value as an input, so that the
  // pattern's smaller alternatives get their turn.
  void TryAt(const Binding& root, const Matcher& matcher) {
    NodeSet hidden;
    const auto resolve = [&](const Var& var) -> std::optional<Binding> {
      const auto found = scope_.bindings.find(var);
      const bool is_free = found != scope_.bindings.end() && !taken_.contains(var);
      return is_free && !hidden.contains(var) ? std::optional(found->second) : std::nullopt;
    };
    const FusionPattern& entry = matcher.entry();
    while (const auto match = matcher.MatchAt(root, resolve)) {
      std::optional<Obstacle> obstacle = FindObstacle(*match);
      if (!obstacle && !PassesCheck(entry, *match)) obstacle = Obstacle{Reason::kCheck, root.var()};
      if (!obstacle) return Accept(entry, *match);

      const std::string other = obstacle->other ? bindings_[*obstacle->other].var().name() : "";
      report_.declined.push_back({entry.name(), scope_.name, root.var().name(), obstacle->reason,
                                  obstacle->variable.name(), other});
      if (obstacle->variable == root.var()) return;
      hidden.insert(obstacle->variable);
    }
  }

  std::optional<Obstacle> FindObstacle(const Match& match) {
    for (const Binding& member : match.members) {
      const Var var = member.var();
      if (member == match.members[0]) continue;
      if (!var.Is<DataflowVar>() || !use_def().Find(var)) {
        return Obstacle{Reason::kOutlivesBlock, var};
      }
      // The shortest cycle: a kernel for `matmul + bias` cannot take its own product as the bias.
      if (match.inputs.contains(member.value())) return Obstacle{Reason::kCycle, var};
    }
    const std::vector<int> members = PositionsOf(match);
    const auto at = [this](int position) { return bindings_[position].var(); };
    if (const auto leak = analysis::FindLeak(use_def().uses(), members)) {
      const Reason reason = leak->closes_cycle ? Reason::kCycle : Reason::kLeak;
      return Obstacle{reason, at(leak->value), leak->user};
    }

    // The group runs where its last member stood, so the others move past all that is between.
    const auto barrier = use_def().InplaceCallBefore(members.back());
    const bool is_contiguous = members.back() - members[0] < std::ssize(members);
    if (barrier && *barrier >= members[0] && !is_contiguous) {
      return Obstacle{Reason::kInplace, at(members[0]), barrier};
    }

    for (const int member : members) {
      const auto owner = owners_.find(member);
      if (owner == owners_.end()) continue;
      const std::vector<int>& rival = pending_.at(owner->second).members;
      if (!std::includes(members.begin(), members.end(), rival.begin(), rival.end())) {
        return Obstacle{Reason::kOverlap, at(member), owner->second};
      }
    }
    return std::nullopt;
  }

  bool PassesCheck(const FusionPattern& entry, const Match& match) {
    if (entry.check().is_null()) return true;
    if (!context_) {
      Value::Entries value_to_var;
      for (const auto& [var, binding] : scope_.bindings) {
        value_to_var.emplace_back(binding.value(), var);
      }
      context_ = CheckContext::Make(block_, value_to_var);
    }
    Value::Entries members;
    for (const Binding& member : match.members) members.emplace_back(member.var(), member.value());
    const CheckContext context = context_->with_matched_expr(match.members[0].value())
                                     .with_annotated_expr(match.annotated)
                                     .with_matched_bindings(Value::Map(members));
    return entry.check().Invoke({context}).To<bool>();
  }

  void Accept(const FusionPattern& entry, const Match& match) {
    Group group{PositionsOf(match), {{attr::kComposite, entry.name()}}};
    if (!entry.attrs_getter().is_null()) {
      const auto extra = entry.attrs_getter().Invoke({match.annotated}).To<Value::Entries>();
      group.attrs.insert(group.attrs.end(), extra.begin(), extra.end());
    }
    const int root = group.members.back();
    for (const int member : group.members) {
      pending_.erase(member);
      owners_[member] = root;
    }
    pending_.emplace(root, std::move(group));
  }

  std::vector<int> PositionsOf(const Match& match) {
    std::vector<int> positions;
    for (const Binding& member : match.members) {
      if (const auto position = use_def().Find(member.var())) positions.push_back(*position);
    }
    std::sort(positions.begin(), positions.end());
    return positions;
  }

  // Built on the first match, so that a block with none costs one scan.
  const analysis::UseDef& use_def() { return use_def_ ? *use_def_ : use_def_.emplace(block_); }

  const DataflowBlock& block_;
  const std::vector<Binding> bindings_;
  const Scope& scope_;
  Report& report_;
  std::optional<analysis::UseDef> use_def_;
  std::optional<CheckContext> context_;
  // The variables in the groups of earlier patterns.
  NodeSet taken_;
  // The current pattern's groups by their last member, and that member for each of theirs.
  std::map<int, Group> pending_;
  std::map<int, int> owners_;
};

}  // namespace

Scope::Scope(std::string name, const Function& function) : name(std::move(name)) {
  RewriteBlocks(function, [this](const BindingBlock& block) {
    for (const Binding& binding : block.bindings()) {
      if (!binding.Is<MatchCast>()) bindings.emplace(binding.var(), binding);
    }
    return block;
  });
}

std::vector<Group> SelectGroups(const DataflowBlock& block, const Scope& scope,
                                const std::vector<Matcher>& matchers, Report& report) {
  return Selector(block, scope, report).Run(matchers);
}

}  // namespace tvmx::partition
