#include "frontend/ops/ml/common.h"

#include <algorithm>
#include <limits>
#include <numbers>

#include "frontend/ops/math/activations.h"

namespace tecc::ml {
namespace {

/// By Winitzki's approximation of the inverse of erf, which ONNX's reference prescribes.
Expr probit(Expr probability) {
  constexpr double kA = 0.147;
  const Expr x = probability * 2 - 1;
  const Expr logarithm = log((1 - x) * (x + 1));
  const Expr shifted = logarithm * 0.5 + 2 / (std::numbers::pi * kA);
  const Expr magnitude = sqrt(sqrt(shifted * shifted - logarithm / kA) - shifted);
  return select(is_negative(x), -magnitude, magnitude) * std::numbers::sqrt2;
}

/// A softmax in which scores of zero take no part, and stay zero.
Value softmax_of_nonzero(Builder& builder, Value scores) {
  constexpr double kNearlyZero = 1e-7;
  const auto is_absent = [](Expr x) { return less_equal(abs(x), like(x, kNearlyZero)); };
  const Value masked = unary(builder, scores, [&](Expr x) {
    return select(is_absent(x), like(x, -std::numeric_limits<double>::infinity()), x);
  });
  return map(builder, scores.dtype(), {scores, softmax(builder, masked, {1})},
             [&](const Exprs& in) { return select(is_absent(in[0]), like(in[1], 0), in[1]); });
}

}  // namespace

Value feature_table(const OnnxOp& op) {
  const Value x = with_rank(op, op.input_of_rank(0, 1, 2), 2);
  return x.dtype() == DType::kF64 ? x : convert(op, x, DType::kF32);
}

Value feature_table(const OnnxOp& op, int64_t count) {
  const Value x = feature_table(op);
  if (x.dim(1).constant().value_or(count) != count) {
    refuse("it takes ", count, " features, and gets ", x.dim(1));
  }
  return require_shape(op, x, {x.dim(0), count});
}

Numbers numbers_in(const Tensor& tensor) {
  Numbers numbers(tensor.size());
  for (int64_t k = 0; k < tensor.size(); ++k) numbers[k] = tensor.number_at(k);
  return numbers;
}

Numbers precise_numbers(const OnnxOp& op, const std::string& name) {
  const std::string as_tensor = name + "_as_tensor";
  return op.has(as_tensor) ? numbers_in(op.tensor(as_tensor).data) : op.numbers(name);
}

Value matrix_with_rows(const OnnxOp& op, const std::string& name, DType dtype, int64_t rows) {
  const Numbers numbers = op.numbers(name);
  if (rows < 1 || numbers.empty() || std::ssize(numbers) % rows != 0) {
    refuse("'", name, "' has ", numbers.size(), " entries, which make no ", rows, " rows");
  }
  return op.builder().constant(Tensor::of(dtype, {rows, std::ssize(numbers) / rows}, numbers));
}

Value constant_vector(Builder& builder, DType dtype, const Numbers& numbers) {
  return builder.constant(Tensor::of(dtype, {std::ssize(numbers)}, numbers));
}

Value integer_constant(Builder& builder, const Integers& integers) {
  Tensor tensor(DType::kI64, {std::ssize(integers)});
  for (int64_t k = 0; k < tensor.size(); ++k) tensor.set(k, {.integer = integers[k]});
  return builder.constant(tensor);
}

Transform transform_of(const OnnxOp& op) {
  const std::vector<std::string> names{"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"};
  const auto chosen = std::ranges::find(names, op.choice("post_transform", names));
  return static_cast<Transform>(chosen - names.begin());
}

Value apply_transform(Builder& builder, Transform transform, Value scores) {
  // Converters set a softmax on a single score too, and runtimes then leave that as it is.
  const bool is_single = scores.dim(1) == 1;
  switch (transform) {
    case Transform::kNone: return scores;
    case Transform::kSoftmax: return is_single ? scores : softmax(builder, scores, {1});
    case Transform::kLogistic: return unary(builder, scores, sigmoid);
    case Transform::kSoftmaxZero: return is_single ? scores : softmax_of_nonzero(builder, scores);
    case Transform::kProbit: return unary(builder, scores, probit);
  }
  refuse("its post_transform is unknown");
}

Value with_first_class(Builder& builder, Value second, bool is_probability) {
  return map(builder, second.dtype(), {second, iota(builder, 2, 1, 2)}, [&](const Exprs& in) {
    return select(is_zero(in[1]), is_probability ? 1 - in[0] : -in[0], in[0]);
  });
}

ClassLabels class_labels(const OnnxOp& op, const std::string& integers_name) {
  const std::vector<std::string> names = op.texts("classlabels_strings");
  const Integers numbers = op.integers(integers_name);
  if (names.empty() == numbers.empty()) {
    refuse("it needs either 'classlabels_strings' or '", integers_name, "'");
  }
  return names.empty() ? ClassLabels(numbers) : ClassLabels(names);
}

int64_t count_of(const ClassLabels& labels) {
  return std::visit([](const auto& list) { return std::ssize(list); }, labels);
}

Value best_class(Builder& builder, Value scores) {
  const Index count = scores.dim(1);
  const Values operands{scores, reduce(builder, Fn::kMax, scores, {1}), iota(builder, count, 1, 2)};
  const Value candidates = map(builder, DType::kI64, operands, [&](const Exprs& in) {
    return select(less(in[0], in[1]), count - 1, in[2]);
  });
  return flatten(builder, reduce(builder, Fn::kMin, candidates, {1}));
}

Datum labels_at(const OnnxOp& op, const ClassLabels& labels, Value classes) {
  const auto* numbers = std::get_if<Integers>(&labels);
  if (numbers == nullptr) return Datum::labelled(classes, labels);
  const Value table = integer_constant(op, *numbers);
  return Datum::tensor(compute(op, classes.type(), [&](const Indices& at, const Reader& read) {
    return with_index(read(classes, at), table.dim(0), [&](Index k) { return read(table, {k}); });
  }));
}

Outputs classified(const OnnxOp& op, const ClassLabels& labels, Value classes, Value scores) {
  return Data{labels_at(op, labels, classes), Datum::tensor(convert(op, scores, DType::kF32))};
}

}  // namespace tecc::ml
