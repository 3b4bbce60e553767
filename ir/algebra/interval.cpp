#include "ir/algebra/interval.h"

#include <algorithm>
#include <bit>

#include "tecc/error.h"

namespace tecc {
namespace {

__extension__ using Wide = __int128;

int64_t saturate(Wide value) {
  return static_cast<int64_t>(std::clamp<Wide>(value, -kUnbounded, kUnbounded));
}

bool is_infinite(int64_t bound) {
  return bound == kUnbounded || bound <= -kUnbounded;
}

Interval add(Interval a, Interval b) {
  const bool no_floor = a.min <= -kUnbounded || b.min <= -kUnbounded;
  const bool no_ceiling = a.max == kUnbounded || b.max == kUnbounded;
  return {no_floor ? -kUnbounded : saturate(Wide{a.min} + b.min),
          no_ceiling ? kUnbounded : saturate(Wide{a.max} + b.max)};
}

Interval multiply(Interval a, Interval b) {
  const auto [least, greatest] =
      std::minmax({saturate(Wide{a.min} * b.min), saturate(Wide{a.min} * b.max),
                   saturate(Wide{a.max} * b.min), saturate(Wide{a.max} * b.max)});
  return {least, greatest};
}

Interval divide(Interval a, Interval divisor) {
  const int64_t smallest = std::max<int64_t>(divisor.min, 1);
  const int64_t largest = std::max<int64_t>(divisor.max, 1);
  return {is_infinite(a.min) ? a.min : floor_divide(a.min, a.min < 0 ? smallest : largest),
          is_infinite(a.max) ? a.max : floor_divide(a.max, a.max < 0 ? largest : smallest)};
}

Interval remainder(Interval a, Interval divisor) {
  const int64_t top = is_infinite(divisor.max) ? kUnbounded : std::max<int64_t>(divisor.max - 1, 0);
  return {0, a.min >= 0 ? std::min(a.max, top) : top};
}

}  // namespace

Interval range_of_sum(const std::vector<Term>& terms) {
  Interval total{0, 0};
  for (const Term& term : terms) {
    Interval range{term.coefficient, term.coefficient};
    for (const Atom* factor : term.factors) range = multiply(range, factor->range);
    total = add(total, range);
  }
  return total;
}

Interval range_of_operation(AtomKind kind, const Indices& operands) {
  const auto range_of = [](Index index) {
    Interval range = index.polynomial().range;
    if (range.min < 0 && always_at_most(0, index)) range.min = 0;
    return range;
  };
  const Interval a = range_of(operands.at(0));
  const Interval b = range_of(operands.at(1));
  switch (kind) {
    case AtomKind::kFloorDiv: return divide(a, b);
    case AtomKind::kMod: return remainder(a, b);
    case AtomKind::kMin: return {std::min(a.min, b.min), std::min(a.max, b.max)};
    case AtomKind::kMax: return {std::max(a.min, b.min), std::max(a.max, b.max)};
    case AtomKind::kBroadcast: return {std::min(a.min, b.min), std::max(a.max, b.max)};
    case AtomKind::kXor: {
      const int bits = std::bit_width(static_cast<uint64_t>(std::max(a.max, b.max)));
      return {0, saturate((Wide{1} << bits) - 1)};
    }
    default: internal_error("a symbol or variable is no operation");
  }
}

}  // namespace tecc
