#include "ir/algebra/counterexample.h"

#include <algorithm>
#include <array>
#include <unordered_map>

#include "ir/algebra/algebra.h"

namespace tecc {
namespace {

/// Nothing where it overflows, or where no run can be, as in an empty loop.
using Number = std::optional<int64_t>;

/// A point at which each symbol is near one size, and each variable at one end of its range.
class Sample {
 public:
  Sample(int64_t size, bool is_at_end) : size_(size), is_at_end_(is_at_end) {}

  Number value_of(Index index) {
    int64_t sum = 0;
    for (const Term& term : index.polynomial().terms) {
      int64_t product = term.coefficient;
      for (const Atom* factor : term.factors) {
        const Number value = value_of(factor);
        if (!value || __builtin_mul_overflow(product, *value, &product)) return std::nullopt;
      }
      if (__builtin_add_overflow(sum, product, &sum)) return std::nullopt;
    }
    return sum;
  }

 private:
  Number value_of(const Atom* atom) {
    if (const auto found = known_.find(atom); found != known_.end()) return found->second;
    const Number value = evaluate(*atom);
    known_.emplace(atom, value);
    return value;
  }

  Number evaluate(const Atom& atom) {
    if (atom.kind == AtomKind::kSymbol) return std::clamp(size_, atom.range.min, atom.range.max);
    const Number a = value_of(atom.operands.front());
    const Number b = value_of(atom.operands.back());
    if (!a || !b) return std::nullopt;
    switch (atom.kind) {
      case AtomKind::kVariable: return *a < 1 ? Number() : (is_at_end_ ? *a - 1 : 0);
      case AtomKind::kFloorDiv: return *b < 1 ? Number() : floor_divide(*a, *b);
      case AtomKind::kMod: return *b < 1 ? Number() : floor_modulo(*a, *b);
      case AtomKind::kMin: return std::min(*a, *b);
      case AtomKind::kMax: return std::max(*a, *b);
      case AtomKind::kXor: return std::min(*a, *b) < 0 ? Number() : *a ^ *b;
      default: return *a == *b ? a : Number();  // only such sizes surely broadcast
    }
  }

  int64_t size_;
  bool is_at_end_;
  std::unordered_map<const Atom*, Number> known_;
};

}  // namespace

bool exceeds_somewhere(Index a, Index b) {
  static auto* const samples =
      new std::array{Sample(251, true), Sample(251, false), Sample(1, true)};
  return std::ranges::any_of(*samples, [&](Sample& sample) {
    const Number first = sample.value_of(a);
    const Number second = sample.value_of(b);
    return first && second && *first > *second;
  });
}

}  // namespace tecc
