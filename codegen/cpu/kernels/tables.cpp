#include "codegen/cpu/kernels/tables.h"

#include <algorithm>
#include <unordered_map>

#include "ir/ops/ops.h"

namespace tecc::cpu {
namespace {

constexpr int64_t kLeastSharers = 4;
// As `cost_of` counts. Reading a table costs about as much as the least that is put into one.
constexpr int64_t kLeastEntryCost = 3;
constexpr int64_t kLeastSaving = 8;
constexpr int64_t kCostOfIndexOperation = 2;
constexpr size_t kMostTables = 64;

int64_t cost_with_indices(Expr value) {
  int64_t cost = cost_of(value);
  for (const Index index : indices_in(value)) {
    for_each_atom(index,
                  [&](const Atom* atom) { cost += atom->is_leaf() ? 0 : kCostOfIndexOperation; });
  }
  return cost;
}

/// Whether `value` may be worked out even where a guard would keep it from that.
bool is_harmless(Expr value) {
  return !contains(value, [](Expr part) {
    const bool divides = is_call(part, Fn::kDiv) || is_call(part, Fn::kRem);
    return part->kind == ExprKind::kLoad || part->kind == ExprKind::kFault ||
           (divides && !is_float(part.type()));
  });
}

/// Moves to tables what changes with `innermost` but not with `shared`.
class Hoister {
 public:
  Hoister(Index shared, Index innermost, Index slot)
      : varying_{shared}, innermost_(innermost), slot_(slot) {}

  Expr hoist(Expr value, bool is_guarded = false) {
    auto& known = hoisted_.at(is_guarded ? 1 : 0);
    if (const auto found = known.find(value.get()); found != known.end()) return found->second;
    const Expr result = hoist_anew(value, is_guarded);
    return known[value.get()] = result;
  }

  const std::vector<Output>& entries() const { return entries_; }
  int64_t saving() const { return saving_; }

 private:
  bool mentions_pick(Expr value) const {
    return std::ranges::any_of(picks_,
                               [&](const auto& pick) { return mentions(value, pick.first); });
  }

  bool varies(Expr value) {
    if (const auto found = varies_.find(value.get()); found != varies_.end()) return found->second;
    const auto has_varying = [&](Index index) { return mentions_any(index, varying_); };
    // What a reduction runs over stays where it is.
    const bool result = value->kind == ExprKind::kReduce ||
                        std::ranges::any_of(value->indices, has_varying) ||
                        std::ranges::any_of(value->operands, [&](Expr in) { return varies(in); });
    return varies_[value.get()] = result;
  }

  /// `value` with the lets that it needs around it.
  Expr closed(Expr value) const {
    for (const auto& [variable, source] : picks_) {
      if (!mentions(value, variable)) continue;
      value = with_index(source, variable.extent(),
                         [&](Index own) { return substitute(value, {{variable, own}}); });
    }
    return value;
  }

  /// A read of its table, or null if it is better left alone.
  Expr tabled(Expr value) {
    if (const auto found = reads_.find(value.get()); found != reads_.end()) return found->second;
    const bool is_picked = mentions_pick(value);
    const int64_t cost = cost_with_indices(value);
    if (!is_picked && (cost < kLeastEntryCost || !mentions(value, innermost_))) return {};
    // Truths in memory have no vectors.
    const bool is_truth = value.type() == DType::kBool;
    const Expr entry = is_truth ? cast(DType::kF32, value) : value;
    const Buffer* table = make_buffer("table", entry.type(), Scope::kScratch, slot_.extent());
    entries_.push_back({table, slot_, closed(entry)});
    saving_ += cost - 1;
    const Expr read = load(table, slot_);
    return reads_[value.get()] = is_truth ? less(literal(DType::kF32, 0), read) : read;
  }

  Expr hoist_anew(Expr value, bool is_guarded) {
    if (value->kind == ExprKind::kReduce) return value;
    if (!varies(value) && (!is_guarded || is_harmless(value))) {
      const Expr read = tabled(value);
      return read.exists() ? read : value;
    }
    if (value->kind == ExprKind::kLoad) return hoist_address(value);
    if (value->kind == ExprKind::kLet) return hoist_let(value, is_guarded);
    if (const Expr masked = hoist_guarded_load(value); masked.exists()) return masked;
    ExprNode node = *value.get();
    for (size_t k = 0; k < node.operands.size(); ++k) {
      node.operands[k] =
          hoist(node.operands[k], is_guarded || (node.kind == ExprKind::kIf && k > 0));
    }
    return make_expr(std::move(node));
  }

  Expr hoist_let(Expr let, bool is_guarded) {
    const Index variable = let->indices[0];
    const Expr source = hoist(let->operands[0], is_guarded);
    const bool is_tabled =
        source->kind == ExprKind::kLoad && source->buffer->scope == Scope::kScratch;
    if (is_tabled) {
      picks_.emplace_back(variable, source);
    } else {
      varying_.push_back(variable);
      varies_.clear();
    }
    ExprNode node = *let.get();
    node.operands = {source, hoist(let->operands[1], is_guarded)};
    return mentions(node.operands[1], variable) ? make_expr(std::move(node)) : node.operands[1];
  }

  /// A gather's place within what the other variables choose, or 0 if it is no gather.
  Index offset_in(Index address) const {
    std::vector<Term> terms;
    bool gathers = false;
    for (const Term& term : address.polynomial().terms) {
      const Index part = sum_of({term});
      if (mentions_any(part, varying_)) continue;
      const bool is_irregular = mentions_pick(part) || !stride_of(part, innermost_);
      if (is_irregular || !has_variables(part)) terms.push_back(term);
      gathers |= is_irregular;
    }
    return gathers ? sum_of(terms) : 0;
  }

  Expr hoist_address(Expr element) {
    // A variable is not negative, so it holds the offset shifted by more than any tensor's size.
    constexpr int64_t kShift = int64_t{1} << 44;
    const Index offset = offset_in(element->indices[0]);
    const Expr read = offset == 0 ? Expr() : tabled(offset + kShift);
    if (!read.exists()) return element;
    return with_index(read, 2 * kShift, [&](Index shifted) {
      return load(element->buffer, element->indices[0] - offset + shifted - kShift);
    });
  }

  /// A gather of floats needs no branch if it may read at offset 0 where its guard fails.
  Expr hoist_guarded_load(Expr choice) {
    if (choice->kind != ExprKind::kIf || choice.type() != DType::kF32) return {};
    const Expr guard = choice->operands[0];
    const Expr element = choice->operands[1];
    const Expr fill = choice->operands[2];
    if (element->kind != ExprKind::kLoad || fill->kind != ExprKind::kConstant || varies(guard) ||
        !is_harmless(guard) || !mentions_pick(guard)) {
      return {};
    }
    const Index size = element->buffer->size;
    const Index offset = offset_in(element->indices[0]);
    const Index start = element->indices[0] - offset;
    if (offset == 0 || in_range(start, size) != boolean(true) ||
        size.upper_bound() > INT32_MAX / 2) {
      return {};
    }
    // As above, the offset is shifted.
    const Expr place = tabled(cast(DType::kI32, select(guard, offset + size, size)));
    const Expr read = with_index(place, size * 2, [&](Index shifted) {
      return load(element->buffer, start + shifted - size);
    });
    return select(tabled(guard), read, fill);
  }

  Indices varying_;
  Index innermost_;
  Index slot_;
  std::vector<std::pair<Index, Expr>> picks_;  // variables of lets, with their values in tables
  std::vector<Output> entries_;
  int64_t saving_ = 0;
  std::unordered_map<const ExprNode*, bool> varies_;
  std::unordered_map<const ExprNode*, Expr> reads_;
  std::array<std::unordered_map<const ExprNode*, Expr>, 2> hoisted_;  // by whether it is guarded
};

}  // namespace

std::optional<Tables> find_tables(const Sweeps& sweeps, Index length) {
  const Indices leading = trimmed(sweeps.outer, 0, 1);
  const Index slot = Index::variable("slot", length);
  std::optional<Tables> best;
  int64_t best_saving = kLeastSaving - 1;
  for (const Index candidate : leading) {
    Hoister hoister(candidate, sweeps.outer.back(), slot);
    Tables tables{{}, slot, {}, sweeps.row_outputs};
    for (Output& output : tables.outputs) output.value = hoister.hoist(output.value);
    tables.entries = hoister.entries();
    std::ranges::copy_if(leading, std::back_inserter(tables.shared), [&](Index variable) {
      return std::ranges::none_of(
          tables.entries, [&](const Output& entry) { return mentions(entry.value, variable); });
    });
    if (hoister.saving() > best_saving && tables.entries.size() <= kMostTables &&
        typical_value(product(extents_of(tables.shared))) >= kLeastSharers) {
      best_saving = hoister.saving();
      best = std::move(tables);
    }
  }
  return best;
}

}  // namespace tecc::cpu
