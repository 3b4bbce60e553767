// Ops on quantised activations. Products add up integers, and the rest work on the real numbers
// that the codes stand for.
#include "ir/ops/quantized.h"
#include "frontend/ops/contrib/contrib.h"
#include "frontend/ops/math/quantization.h"
#include "frontend/ops/nn/recurrent.h"

namespace tecc {
namespace {

Value dequantize(const OnnxOp& op, Value codes, Value scale, Value zero_point) {
  return standard_op(op, "DequantizeLinear", 21, {codes, scale, zero_point}, OnnxAttributes());
}

/// The input `first`, whose scale and zero point follow it.
Value dequantized_input(const OnnxOp& op, int first) {
  return dequantize(op, op.input(first), op.input(first + 1), op.optional_input(first + 2));
}

/// By the input `scale`, and the zero point after it. Without one the type is `dtype`.
Value quantize(const OnnxOp& op, Value x, int scale, DType dtype) {
  const Value zero_point = op.has_input(scale + 1) ? op.input(scale + 1) : zeros(op, dtype, {});
  return standard_op(op, "QuantizeLinear", 21, {x, op.input(scale), zero_point}, OnnxAttributes());
}

/// The standard op of `type`, between the quantisation of its operands and of its result.
Importer qlinear(const std::string& type, int operand_count) {
  const auto import = [=](const OnnxOp& op) {
    Values operands;
    for (int k = 0; k < operand_count; ++k) operands.push_back(dequantized_input(op, 3 * k));
    const bool is_last = type.ends_with("Pool") && op.flag("channels_last");
    if (is_last) operands[0] = channels_first(op, operands[0]);
    const Value y = standard_op(op, type, 13, operands);
    return quantize(op, is_last ? channels_last(op, y) : y, 3 * operand_count, op.input(0).dtype());
  };
  return {"QLinear" + type, import};
}

Value import_qlinear_softmax(const OnnxOp& op) {
  const OnnxAttributes attributes{{"axis", op.integer("axis", -1)}};
  const int opset = op.integer("opset") < 13 ? 11 : 13;
  const Value y = standard_op(op, "Softmax", opset, {dequantized_input(op, 0)}, attributes);
  return quantize(op, y, 3, op.input(0).dtype());
}

Value import_qlinear_where(const OnnxOp& op) {
  const Value y =
      map(op, Fn::kSelect, {op.input(0), dequantized_input(op, 1), dequantized_input(op, 4)});
  return quantize(op, y, 7, op.input(1).dtype());
}

Value import_qlinear_concat(const OnnxOp& op) {
  Values parts;
  for (int first = 2; first < op.input_count(); first += 3) {
    parts.push_back(quantize(op, dequantized_input(op, first), 0, op.input(first).dtype()));
  }
  return standard_op(op, "Concat", 13, parts);
}

Value import_qlinear_conv(const OnnxOp& op) {
  Values operands;
  for (int input = 0; input < 9; ++input) operands.push_back(op.optional_input(input));
  const bool is_last = op.flag("channels_last");
  if (is_last) operands[0] = channels_first(op, op.input(0));
  const Value y = standard_op(op, "QLinearConv", 10, operands);
  return is_last ? channels_last(op, y) : y;
}

Value dequantize_product(Builder& builder, Value totals, Value a_scale, Value b_scale, Value bias) {
  const Value scale = map(builder, compute_type(b_scale.dtype()), {a_scale, b_scale},
                          [](const Exprs& in) { return in[0] * in[1]; });
  const Value reals = map(builder, b_scale.dtype(), {totals, scale},
                          [](const Exprs& in) { return cast(in[1].type(), in[0]) * in[1]; });
  return add_bias(builder, reals, bias);
}

Value import_qgemm(const OnnxOp& op) {
  const auto factor = [&](int input, const std::string& transposes) {
    const Value matrix = op.input_of_rank(input, 2);
    return Datum::tensor(op.flag(transposes) ? swap_last_axes(op, matrix) : matrix);
  };
  Value totals = centred_product(op, factor(0, "transA"), op.optional_input(2), factor(3, "transB"),
                                 op.optional_input(5));
  if (op.has_input(6)) {
    totals = add_bias(op, totals, broadcast_along(op, op.input(6), totals.shape()));
  }
  const Value a_scale = scaled(op, op.input(1), op.number("alpha", 1));
  const Value y = dequantize_product(op, totals, a_scale, op.input(4), {});
  return op.has_input(7) ? quantize(op, y, 7, op.input(0).dtype()) : y;
}

Value import_matmul_integer_to_float(const OnnxOp& op) {
  const Value totals =
      centred_product(op, op.datum(0), op.optional_input(4), op.datum(1), op.optional_input(5));
  return dequantize_product(op, totals, op.input(2), op.input(3), op.optional_input(6));
}

Value import_dynamic_quantize_matmul(const OnnxOp& op) {
  const Values a = quantize_dynamically(op, op.input(0));
  const Value totals =
      centred_product(op, Datum::tensor(a[0]), a[2], op.datum(1), op.optional_input(3));
  return dequantize_product(op, totals, a[1], op.input(2), op.optional_input(4));
}

Values import_qattention(const OnnxOp& op) {
  const Value totals = centred_product(op, Datum::tensor(op.input_of_rank(0, 3)),
                                       op.optional_input(6), op.datum(1), op.optional_input(7));
  const Value projection = dequantize_product(op, totals, op.input(3), op.input(4), op.input(2));
  return attend_to_projection(op, projection, op.optional_input(5), op.optional_input(8), {});
}

Values import_qembed_layer_norm(const OnnxOp& op) {
  constexpr int kToScale = 6;
  constexpr int kToZeroPoint = 11;
  for (const int input : {4 + kToScale, 4 + kToZeroPoint}) op.ignore(input);
  return embed_and_normalize(op, {}, [&](int input, Value rows) {
    const Value codes = rows ? gather(op, op.input_of_rank(input, 2), rows, 0) : op.input(input);
    return dequantize(op, codes, op.input(input + kToScale), op.input(input + kToZeroPoint));
  });
}

/// The whole input is quantised at once, and the hidden state at each step.
Values import_dynamic_quantize_lstm(const OnnxOp& op) {
  const auto rounded = [&](Value x) {
    const Values quantized = quantize_dynamically(op, x);
    return dequantize(op, quantized[0], quantized[1], quantized[2]);
  };
  const auto weights = [&](int input, int scale) {
    const Value codes = swap_last_axes(op, op.input_of_rank(input, 3));
    const auto by_gate = [&](Value x) {
      return reshape(op, x, {codes.dim(0), x.rank() == 2 ? x.dim(1) : 1, 1});
    };
    if (!is_byte(codes.dtype())) refuse("the weights must have 8 bits, and not be ", codes.dtype());
    return tecc::dequantize(op, DType::kF32, WeightFormat::of(codes.dtype()), codes,
                            by_gate(op.input(scale)), by_gate(op.input(scale + 1)));
  };
  return lstm(op, {rounded(op.input_of_rank(0, 3)), weights(1, 8), weights(2, 10), rounded});
}

}  // namespace

Importers contrib_quantized_importers() {
  return in_microsoft_domain({
      qlinear("Add", 2),
      qlinear("AveragePool", 1),
      qlinear("GlobalAveragePool", 1),
      qlinear("LeakyRelu", 1),
      qlinear("Mul", 2),
      qlinear("ReduceMean", 1),
      qlinear("Sigmoid", 1),
      {"DynamicQuantizeLSTM", import_dynamic_quantize_lstm},
      {"DynamicQuantizeMatMul", import_dynamic_quantize_matmul},
      {"MatMulIntegerToFloat", import_matmul_integer_to_float},
      {"QAttention", import_qattention},
      {"QEmbedLayerNormalization", import_qembed_layer_norm},
      {"QGemm", import_qgemm},
      {"QLinearConcat", import_qlinear_concat},
      {"QLinearConv", import_qlinear_conv},
      {"QLinearSoftmax", import_qlinear_softmax},
      {"QLinearWhere", import_qlinear_where},
  });
}

}  // namespace tecc
