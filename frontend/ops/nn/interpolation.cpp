#include "frontend/ops/nn/interpolation.h"

namespace tecc {

Expr with_floor(Expr position, const std::function<Expr(Index, Expr)>& body) {
  // A variable is not negative, so it holds the floor shifted by more than any axis's size.
  constexpr int64_t kReach = int64_t{1} << 29;
  const Expr shifted = cast(DType::kI64, clamp(floor(position), -kReach, kReach)) + kReach;
  return with_index(shifted, 2 * kReach + 1,
                    [&](Index whole) { return body(whole - kReach, position - floor(position)); });
}

Expr linear_weight(Expr distance) {
  return max(1 - abs(distance), like(distance, 0));
}

Expr cubic_weight(Expr distance, double coefficient) {
  const Expr x = min(abs(distance), like(distance, 2));
  const Expr near = (x * (coefficient + 2) - (coefficient + 3)) * x * x + 1;
  const Expr far = (((x - 5) * x + 8) * x - 4) * coefficient;
  return select(less(x, like(x, 1)), near, far);
}

Expr interpolate_linearly(Index whole, Expr fraction, const Sampler& sample) {
  const Expr before = sample(whole);
  const Expr share = cast(before.type(), fraction);
  return before * (1 - share) + sample(whole + 1) * share;
}

Expr interpolate_cubically(Index whole, Expr fraction, double coefficient, const Sampler& sample) {
  Expr total;
  for (int64_t offset = -1; offset <= 2; ++offset) {
    const Expr value = sample(whole + offset);
    const Expr weight =
        cubic_weight(like(fraction, static_cast<double>(offset)) - fraction, coefficient);
    const Expr term = value * cast(value.type(), weight);
    total = total.exists() ? total + term : term;
  }
  return total;
}

Expr along_each_axis(int count, const std::function<Expr(int, const Sampler&)>& along,
                     const std::function<Expr(const Indices&)>& element, const Indices& chosen) {
  if (chosen.size() == count) return element(chosen);
  return along(static_cast<int>(chosen.size()), [&](Index position) {
    return along_each_axis(count, along, element, concatenated(chosen, {position}));
  });
}

}  // namespace tecc
