#include "codegen/cuda/kernels/cublas_epilogue.h"

#include <cmath>
#include <numbers>
#include <utility>

namespace tecc::cuda {
namespace {

// Rounding stays below this, and the form of GELU with erf is a hundred times further off.
constexpr double kGeluTolerance = 2e-6;

/// Adds `factor * value` to the sum, if it is linear.
bool add_terms(LinearEpilogue& sum, double factor, Expr value, Expr product) {
  if (factor == 0 || !std::isfinite(factor) || value.type() != DType::kF32) return false;
  if (value == product) return std::exchange(sum.alpha, factor) == 0;
  if (const Expr loaded = as_load(value); loaded.exists()) {
    sum.terms.push_back({factor, loaded});
    return sum.terms.size() <= 2;  // a bias and an addend
  }
  if (value->kind != ExprKind::kCall) return false;
  const Expr a = value->operands.front();
  const Expr b = value->operands.back();
  const auto add = [&](double scale, Expr part) {
    return add_terms(sum, factor * scale, part, product);
  };
  switch (value->function) {
    case Fn::kAdd: return add(1, a) && add(1, b);
    case Fn::kSub: return add(1, a) && add(-1, b);
    case Fn::kNeg: return add(-1, a);
    case Fn::kMul: return as_number(a) ? add(*as_number(a), b) : add(as_number(b).value_or(0), a);
    case Fn::kDiv: return add(1 / as_number(b).value_or(0), a);
    default: return false;
  }
}

/// `value` with `argument` set to a number.
Expr value_at(Expr value, Expr argument, double number) {
  return replace(
      value, [&](Expr part) { return part == argument ? literal(DType::kF32, number) : Expr(); });
}

/// Only such a function can be told from its samples.
bool is_smooth_in(Expr value, Expr argument) {
  const Expr variable = operand_expr(0, DType::kF32);
  const Expr function =
      replace(value, [&](Expr part) { return part == argument ? variable : Expr(); });
  return !contains(function, [&](Expr part) {
    if (part == variable || part->kind == ExprKind::kConstant) return false;
    const auto is = [&](Fn wanted) { return is_call(part, wanted); };
    return !(is(Fn::kAdd) || is(Fn::kSub) || is(Fn::kMul) || is(Fn::kDiv) || is(Fn::kNeg) ||
             is(Fn::kExp) || is(Fn::kTanh));
  });
}

/// Exporters spell it in many ways, so it is compared at numbers from 1e-3 to 1e4 of both signs.
bool is_gelu_by_tanh(Expr value, Expr argument) {
  if (!is_smooth_in(value, argument)) return false;
  constexpr double kRootOfTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  for (int step = -40; step <= 54; ++step) {
    for (const double sign : {-1.0, 1.0}) {
      const double x = sign * std::exp2(step / 4.0);
      const double gelu = x / 2 * (1 + std::tanh(kRootOfTwoOverPi * (x + 0.044715 * x * x * x)));
      const double actual = as_number(value_at(value, argument, x)).value_or(NAN);
      if (!(std::abs(actual - gelu) <= kGeluTolerance * std::abs(x))) return false;
    }
  }
  return true;
}

std::optional<Activation> activation_of(Expr value, Expr argument) {
  const Expr zero = literal(DType::kF32, 0);
  if (value == argument) return Activation::kNone;
  if (value == max(argument, zero) || value == max(zero, argument)) return Activation::kRelu;
  if (is_gelu_by_tanh(value, argument)) return Activation::kGeluByTanh;
  return std::nullopt;
}

}  // namespace

Expr as_load(Expr value) {
  const Expr stored = without_cast(value);
  return stored->kind == ExprKind::kLoad && compute_type(stored.type()) == value.type() ? stored
                                                                                        : Expr();
}

std::optional<LinearEpilogue> match_epilogue(Expr value, Expr product) {
  std::optional<LinearEpilogue> found;
  if (value.type() != DType::kF32) return found;
  visit(value, [&](Expr part) {
    LinearEpilogue sum;
    if (found || !add_terms(sum, 1, part, product) || sum.alpha == 0) return;
    if (const auto activation = activation_of(value, part)) {
      sum.activation = *activation;
      found = sum;
    }
  });
  return found;
}

}  // namespace tecc::cuda
