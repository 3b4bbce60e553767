// Proofs of inequalities, and the operations that rest on them: min, max and broadcast.
#include <algorithm>
#include <numeric>

#include "ir/algebra/algebra.h"
#include "ir/algebra/counterexample.h"
#include "tecc/error.h"

namespace tecc {
namespace {

// Each level of a proof eliminates one atom, and min and max branch.
constexpr int kProofSteps = 200;
// Differences of larger numbers could overflow.
constexpr int64_t kLargestCoefficient = int64_t{1} << 48;

bool has_huge_coefficient(Index index) {
  return std::ranges::any_of(index.polynomial().terms, [](const Term& term) {
    return term.coefficient > kLargestCoefficient || term.coefficient < -kLargestCoefficient;
  });
}

/// The atom that no other atom of `index` depends on.
const Atom* newest_atom(Index index) {
  const Atom* newest = nullptr;
  for (const Term& term : index.polynomial().terms) {
    if (term.factors.empty()) continue;
    if (newest == nullptr || term.factors.back()->id > newest->id) newest = term.factors.back();
  }
  return newest;
}

/// Proves `index >= 0` by replacing one atom after another with its least favourable bound.
class Prover {
 public:
  bool is_nonnegative(Index index) {
    if (index.lower_bound() >= 0) return true;
    if (index.upper_bound() < 0 || has_huge_coefficient(index)) return false;
    if (const auto known = index.polynomial().is_nonnegative) return *known;
    if (--steps_left_ < 0) return false;
    const Atom* atom = newest_atom(index);
    const auto linear = split_linear(index, atom);
    if (!linear) return false;
    if (is_nonnegative(linear->slope)) return holds_at_bound(*atom, *linear, true);
    return is_nonnegative(-linear->slope) && holds_at_bound(*atom, *linear, false);
  }

 private:
  bool holds_at_bound(const Atom& atom, const Linear& linear, bool at_lower) {
    const auto holds_at = [&](Index bound) {
      return !has_huge_coefficient(bound) && is_nonnegative(linear.slope * bound + linear.rest);
    };
    if (holds_at(at_lower ? atom.range.min : atom.range.max)) return true;
    const Indices& operands = atom.operands;
    switch (atom.kind) {
      case AtomKind::kSymbol:
      case AtomKind::kXor: return false;
      case AtomKind::kVariable: return !at_lower && holds_at(operands[0] - 1);
      case AtomKind::kMod:
        if (at_lower) return false;
        return holds_at(operands[1] - 1) || (is_nonnegative(operands[0]) && holds_at(operands[0]));
      case AtomKind::kFloorDiv: {
        // x - d + 1 <= d * floordiv(x, d) <= x, and e >= 0 follows from d * e > -d.
        const Index divisor = operands[1];
        const Index scaled = at_lower ? operands[0] - divisor + 1 : operands[0];
        return is_nonnegative(linear.slope * scaled + linear.rest * divisor + divisor - 1);
      }
      default: break;
    }
    const bool either_suffices = atom.kind == (at_lower ? AtomKind::kMax : AtomKind::kMin);
    return either_suffices ? std::ranges::any_of(operands, holds_at)
                           : std::ranges::all_of(operands, holds_at);
  }

  int steps_left_ = kProofSteps;
};

Index make_commutative(AtomKind kind, Index a, Index b) {
  return IndexOrder()(a, b) ? make_atom(kind, {a, b}) : make_atom(kind, {b, a});
}

/// With f + c <= floor: max(max(x, f) + c, floor) = max(x + c, floor). So a size that shrinks
/// step by step, and is kept from going negative at each, does not nest.
std::optional<Index> without_lower_floor(Index size, Index floor) {
  const auto& terms = size.polynomial().terms;
  if (!floor.constant() || terms.empty() || terms.size() > 2) return std::nullopt;
  const Index head = sum_of({terms[0]});
  const Atom* atom = as_atom(head);
  if (atom == nullptr || atom->kind != AtomKind::kMax) return std::nullopt;
  const Index shift = size - head;
  for (const size_t k : {0, 1}) {
    const Index inner_floor = atom->operands[k];
    if (has_huge_coefficient(inner_floor) || has_huge_coefficient(shift)) continue;
    if (always_at_most(inner_floor + shift, floor)) return atom->operands[1 - k] + shift;
  }
  return std::nullopt;
}

bool is_broadcast_from(Index size, Index part) {
  const Atom* atom = as_atom(size);
  if (atom == nullptr || atom->kind != AtomKind::kBroadcast) return size == part;
  return is_broadcast_from(atom->operands[0], part) || is_broadcast_from(atom->operands[1], part);
}

bool is_never_one(Index size) {
  if (size.lower_bound() > 1 || size.upper_bound() < 1) return true;
  if (has_huge_coefficient(size)) return false;
  // It may step over 1, as a doubled size does.
  int64_t step = 0;
  int64_t start = 0;
  for (const Term& term : size.polynomial().terms) {
    if (term.factors.empty()) {
      start = term.coefficient;
    } else {
      step = std::gcd(step, term.coefficient);
    }
  }
  return step > 1 && (start - 1) % step != 0;
}

/// Whether `size` is 1 whenever `symbol` is. Then it never stretches the symbol.
bool is_one_with(Index size, Index symbol) {
  if (!is_symbol(symbol) || !mentions_any(size, {symbol})) return false;
  for (const Term& term : size.polynomial().terms) {
    if (std::ranges::any_of(term.factors, &Atom::is_long)) return false;
  }
  try {
    return substitute(size, {{symbol, 1}}) == 1;
  } catch (const UserError&) {
    return false;  // it overflowed
  }
}

}  // namespace

bool always_at_most(Index a, Index b) {
  if (a == b || b.constant() == kUnbounded) return true;
  if (a.upper_bound() != kUnbounded && a.upper_bound() <= b.lower_bound()) return true;
  if (has_huge_coefficient(a) || has_huge_coefficient(b) || exceeds_somewhere(a, b)) return false;
  try {
    const Index slack = b - a;
    auto& known = slack.polynomial().is_nonnegative;
    if (!known) known = Prover().is_nonnegative(slack);
    return *known;
  } catch (const UserError&) {
    return false;  // a bound overflowed
  }
}

Index min(Index a, Index b) {
  if (always_at_most(a, b)) return a;
  if (always_at_most(b, a)) return b;
  return make_commutative(AtomKind::kMin, a, b);
}

Index max(Index a, Index b) {
  if (always_at_most(a, b)) return b;
  if (always_at_most(b, a)) return a;
  if (const auto simpler = without_lower_floor(a, b)) return max(*simpler, b);
  return make_commutative(AtomKind::kMax, a, b);
}

Index broadcast_size(Index a, Index b) {
  if (b == 1 || is_never_one(a) || is_broadcast_from(a, b)) return a;
  if (a == 1 || is_never_one(b) || is_broadcast_from(b, a)) return b;
  if (is_one_with(b, a)) return a;
  if (is_one_with(a, b)) return b;
  return make_commutative(AtomKind::kBroadcast, a, b);
}

Index bitwise_xor(Index a, Index b) {
  if (a == 0 || b == 0) return a + b;
  if (a.constant() && b.constant()) return a.value() ^ b.value();
  return make_commutative(AtomKind::kXor, a, b);
}

}  // namespace tecc
