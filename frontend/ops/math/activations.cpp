#include "frontend/ops/math/activations.h"

#include <numbers>

#include "frontend/ops/common.h"

namespace tecc {
namespace {

Expr is_above(Expr x, double limit) {
  return less(like(x, limit), x);
}

Expr hard_swish(Expr x) {
  return x * hard_sigmoid(x, 1.0 / 6, 0.5);
}

Expr mish(Expr x) {
  // tanh(log(1 + e)) = n / (n + 2), which is 1 in any type long before n overflows.
  const Expr e = exp(min(x, like(x, 20)));
  const Expr n = e * (e + 2);
  return x * (n / (n + 2));
}

Expr celu(Expr x, double alpha) {
  return select(is_negative(x), call(Fn::kExpm1, {x / alpha}) * alpha, x);
}

Expr selu(Expr x, double alpha, double gamma) {
  return elu(x, alpha) * gamma;
}

Expr shrink(Expr element, double bias, double limit) {
  const Expr x = is_float(element.type()) ? element : cast(DType::kF64, element);
  return select(is_above(x, limit), x - bias, select(is_above(-x, limit), x + bias, like(x, 0)));
}

/// The op that applies `function` to each element and to the numbers of the named attributes.
template <typename... Numbers, typename... Names>
Importer activation(std::string name, Expr (*function)(Expr, Numbers...), Names... attributes) {
  return {std::move(name), [=](const OnnxOp& op) {
            return unary(op, op.input(0),
                         [&](Expr x) { return function(x, op.number(attributes)...); });
          }};
}

std::function<Expr(Expr)> gelu_of(const OnnxOp& op) {
  return op.choice("approximate", {"none", "tanh"}) == "none" ? gelu : gelu_by_tanh;
}

Value import_gelu(const OnnxOp& op) {
  return unary(op, op.input(0), gelu_of(op));
}

Value import_prelu(const OnnxOp& op) {
  const Value x = op.input(0);
  Value slope = op.input(1);
  if (op.opset() < 7 && slope.rank() == 1 && x.rank() > 1) {
    slope = along_axis(op, slope, 1, x.rank());
  }
  return map(op, x.dtype(), {x, slope},
             [](const Exprs& in) { return select(is_negative(in[0]), in[0] * in[1], in[0]); });
}

Value import_clip(const OnnxOp& op) {
  Values operands{op.input(0)};
  for (const int number : {1, 2}) {
    if (op.has_input(number)) operands.push_back(op.input(number));
  }
  return map(op, op.input(0).dtype(), operands, [&](const Exprs& in) {
    Expr x = in[0];
    if (op.has_input(1)) x = max(x, in[1]);
    if (op.has("min")) x = max(x, like(x, op.number("min")));
    if (op.has_input(2)) x = min(x, in.back());
    if (op.has("max")) x = min(x, like(x, op.number("max")));
    return x;
  });
}

Value gate_by(const OnnxOp& op, const std::function<Expr(Expr)>& function) {
  const Value gate = op.input(0);
  return map(op, gate.dtype(), {gate, require_shape(op, op.input(1), gate.shape())},
             [&](const Exprs& in) { return function(in[0]) * in[1]; });
}

Value import_geglu(const OnnxOp& op) {
  return gate_by(op, gelu_of(op));
}

Value import_swiglu(const OnnxOp& op) {
  return gate_by(op, [&](Expr x) { return swish(x, op.number("alpha", 1)); });
}

}  // namespace

Expr relu(Expr x) {
  return max(x, like(x, 0));
}

Expr sigmoid(Expr x) {
  return 1 / (exp(-x) + 1);
}

Expr swish(Expr x, double alpha) {
  return x * sigmoid(x * alpha);
}

Expr softplus(Expr x) {
  return relu(x) + call(Fn::kLog1p, {exp(-abs(x))});
}

Expr softsign(Expr x) {
  return x / (abs(x) + 1);
}

Expr gelu(Expr x) {
  // 1 + erf(u) = erfc(-u), which does not cancel for a negative u.
  return x * 0.5 * erfc(x * (-1 / std::numbers::sqrt2));
}

Expr gelu_by_tanh(Expr x) {
  constexpr double kRootOfTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  // (1 + tanh(u)) / 2 = sigmoid(2 u), which does not cancel for a negative u.
  return x * sigmoid(x * (x * x * (2 * kRootOfTwoOverPi * 0.044715) + 2 * kRootOfTwoOverPi));
}

Expr leaky_relu(Expr x, double alpha) {
  return select(is_negative(x), x * alpha, x);
}

Expr thresholded_relu(Expr x, double alpha) {
  return select(is_above(x, alpha), x, like(x, 0));
}

Expr elu(Expr x, double alpha) {
  return select(is_negative(x), call(Fn::kExpm1, {x}) * alpha, x);
}

Expr hard_sigmoid(Expr x, double alpha, double beta) {
  return clamp(x * alpha + beta, 0, 1);
}

Importers activation_importers() {
  return {
      activation("Celu", celu, "alpha"),
      activation("Elu", elu, "alpha"),
      activation("HardSigmoid", hard_sigmoid, "alpha", "beta"),
      activation("HardSwish", hard_swish),
      activation("LeakyRelu", leaky_relu, "alpha"),
      activation("Mish", mish),
      activation("Relu", relu),
      activation("Selu", selu, "alpha", "gamma"),
      activation("Shrink", shrink, "bias", "lambd"),
      activation("Sigmoid", sigmoid),
      activation("Softplus", softplus),
      activation("Softsign", softsign),
      activation("Swish", swish, "alpha"),
      activation("ThresholdedRelu", thresholded_relu, "alpha"),
      {"Clip", import_clip},
      {"GeGLU", import_geglu},
      {"Gelu", import_gelu},
      {"PRelu", import_prelu},
      {"SwiGLU", import_swiglu},
  };
}

}  // namespace tecc
