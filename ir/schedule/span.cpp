#include "ir/schedule/span.h"

#include <algorithm>
#include <utility>

namespace tecc {
namespace {

/// The values from `least` to `least + width`.
struct Range {
  Index least;
  Index width;
};

/// Interval arithmetic that gives nothing where it knows no bound.
class RangeFinder {
 public:
  explicit RangeFinder(const Indices& fixed) : fixed_(fixed) {}

  std::optional<Range> of(Index index) const {
    Range total;
    for (const Term& term : index.polynomial().terms) {
      const auto range = of(term);
      if (!range) return std::nullopt;
      total = {total.least + range->least, total.width + range->width};
    }
    return total;
  }

 private:
  bool varies(Index index) const {
    return std::ranges::any_of(index.polynomial().leaves, [&](const Atom* leaf) {
      return leaf->kind == AtomKind::kVariable && !mentions_any(index_of(leaf), fixed_);
    });
  }

  std::optional<Range> of(const Term& term) const {
    Index scale = term.coefficient;
    const Atom* varying = nullptr;
    for (const Atom* factor : term.factors) {
      if (!varies(index_of(factor))) {
        scale = scale * index_of(factor);
      } else if (std::exchange(varying, factor) != nullptr) {
        return std::nullopt;
      }
    }
    if (varying == nullptr) return Range{scale, 0};
    const auto range = of(*varying);
    if (!range || has_variables(scale)) return std::nullopt;
    if (always_at_most(0, scale)) return Range{range->least * scale, range->width * scale};
    if (!always_at_most(scale, 0)) return std::nullopt;
    return Range{(range->least + range->width) * scale, range->width * -scale};
  }

  std::optional<Range> of(const Atom& atom) const {
    const Index last = atom.operands.back();  // an extent or a divisor
    if (atom.kind == AtomKind::kMin || atom.kind == AtomKind::kMax) {
      const auto a = of(atom.operands[0]);
      const auto b = of(last);
      if (!a || !b) return std::nullopt;
      return Range{apply(atom.kind, {a->least, b->least}), max(a->width, b->width)};
    }
    if (atom.kind == AtomKind::kBroadcast || atom.kind == AtomKind::kXor || has_variables(last)) {
      return std::nullopt;
    }
    if (atom.kind != AtomKind::kFloorDiv) return Range{0, last - 1};
    const auto dividend = of(atom.operands[0]);
    if (!dividend) return std::nullopt;
    const auto [least, width] = *dividend;
    return Range{floordiv(least, last),
                 is_multiple(least, last) ? floordiv(width, last) : ceildiv(width, last)};
  }

  const Indices& fixed_;
};

}  // namespace

Span span_of(const Indices& indices, const Indices& fixed, Index limit) {
  const Span whole{0, limit};
  std::optional<Range> all;
  for (const Index index : indices) {
    const auto range = RangeFinder(fixed).of(index);
    if (!range) return whole;
    if (!all) all = range;
    const Index shift = range->least - all->least;
    if (has_variables(shift)) return whole;
    const Index before = min(shift, 0);
    all = Range{all->least + before, max(all->width, shift + range->width) - before};
  }
  // A width is negative only where some loop has no trips.
  const Index size = max(all.value_or(Range{}).width + 1, 0);
  if (always_at_most(limit, size) || (!size.constant() && limit.constant())) return whole;
  return {all.value_or(Range{}).least, size};
}

}  // namespace tecc
