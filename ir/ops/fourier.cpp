#include "ir/ops/fourier.h"

#include "ir/ops/ops.h"

namespace tecc {

Complex operator+(const Complex& a, const Complex& b) {
  return {a.real + b.real, a.imaginary + b.imaginary};
}

Complex operator-(const Complex& a, const Complex& b) {
  return {a.real - b.real, a.imaginary - b.imaginary};
}

Complex operator*(const Complex& a, const Complex& b) {
  return {a.real * b.real - a.imaginary * b.imaginary, a.real * b.imaginary + a.imaginary * b.real};
}

Complex operator*(const Complex& a, Expr factor) {
  return {a.real * factor, a.imaginary * factor};
}

Complex complex_of(const std::function<Expr(Index)>& part) {
  return {part(0), part(1)};
}

std::optional<std::vector<int64_t>> radices_of(int64_t length) {
  std::vector<int64_t> radices;
  for (const int64_t radix : {13, 11, 7, 5, 3, 8, 4, 2}) {
    for (; length >= radix && length % radix == 0; length /= radix) radices.push_back(radix);
  }
  return length == 1 ? std::optional(radices) : std::nullopt;
}

OpDef fft_op() {
  const auto infer = [](const Node& node) {
    expect_operands(node, 2, 2);
    const Value x = node.operands[0];
    const bool fits = x.rank() == 3 && (x.dim(2) == 1 || x.dim(2) == 2) && is_float(x.dtype()) &&
                      x.dtype() == compute_type(x.dtype()) &&
                      node.operands[1].type() == TensorType{x.dtype(), {x.dim(1), 2}} &&
                      radices_of(x.dim(1).constant().value_or(1));
    if (!fits) refuse("fft cannot take ", x.type(), " and ", node.operands[1].type());
    node.integer("sign");
    return std::vector<TensorType>{{x.dtype(), {x.dim(0), node.attribute<Index>("bins"), 2}}};
  };
  const auto compute = [](const Node& node, const Indices& at) {
    const Value x = node.operands[0];
    const Indices source = make_variables({x.dim(1), x.dim(2)});
    const Expr root = node.in(1, {mod(source[0] * at[1], x.dim(1)), mod(source[1] + at[2], 2)});
    // In double precision, so that a long sum is no less exact than the butterflies.
    const Expr term = cast(DType::kF64, node.in(0, {at[0], source[0], source[1]})) *
                      cast(DType::kF64, select(less(at[2], source[1]), -root, root));
    return cast(x.dtype(), sum(source, term));
  };
  return {"fft", infer, compute};
}

}  // namespace tecc
