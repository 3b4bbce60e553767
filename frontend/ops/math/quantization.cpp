// Quantised tensors and their products, as the ops of ir/ops/quantized.h. Codes that are floats
// have no such form, and are plain maps.
#include "frontend/ops/math/quantization.h"

#include "frontend/coding.h"
#include "frontend/ops/math/linear.h"
#include "frontend/ops/nn/window.h"
#include "ir/ops/quantized.h"

namespace tecc {
namespace {

/// Repeats each entry along `axis` over its block of `size` elements in all.
Value spread_blocks(Builder& builder, Value blocks, int axis, Index block_size, Index size) {
  const Index count = ceildiv(size, block_size);
  const Value column = unsqueeze(
      builder, require_shape(builder, blocks, replaced(blocks.shape(), axis, count)), axis + 1);
  const Value repeated =
      broadcast_to(builder, column, replaced(column.shape(), axis + 1, block_size));
  return slice(builder,
               reshape(builder, repeated, replaced(blocks.shape(), axis, count * block_size)), axis,
               0, size);
}

/// A scale or zero point, shaped to broadcast over the op's first input.
Value parameter_for_input(const OnnxOp& op, int input) {
  const Value x = op.input(0);
  const Value parameter = op.input(input);
  if (product(parameter.shape()) == 1) return as_scalar(op, parameter);
  const int axis = checked_axis(op.integer("axis", 1), x.rank());
  if (op.integer("block_size", 0) == 0) {
    return broadcast_along(op, along_axis(op, parameter, axis, x.rank()), x.shape());
  }
  const Value blocks = op.input_of_rank(input, x.rank());
  return require_shape(op, spread_blocks(op, blocks, axis, positive(op, "block_size"), x.dim(axis)),
                       x.shape());
}

/// A number that is scaled already, as an element of `type`.
Expr quantize(ElementType type, Expr number, Expr zero_point, const Rounding& rounding = {}) {
  const Expr offset = cast(number.type(), zero_point);
  if (!is_integer(type)) {
    return encode(type, as_number(offset) == 0 ? number : number + offset, rounding);
  }
  const Interval range = range_of(type);
  return encode(type, clamp(round(number) + offset, static_cast<double>(range.min),
                            static_cast<double>(range.max)));
}

/// The data, the scale and the zero point of QuantizeLinear or DequantizeLinear.
Values linear_operands(const OnnxOp& op) {
  Values operands{op.input(0), parameter_for_input(op, 1)};
  if (op.has_input(2)) operands.push_back(parameter_for_input(op, 2));
  return operands;
}

Expr zero_point_of(const OnnxOp& op, const Exprs& in) {
  return op.has_input(2) ? decode(op.datum(2).coding, in[2]) : literal(DType::kI32, 0);
}

/// The type that an attribute names, where 0 names none.
ElementType type_or(const OnnxOp& op, const std::string& name, ElementType fallback) {
  return op.flag(name) ? element_type(op.integer(name)) : fallback;
}

DType real_type_of(const Datum& scale) {
  return is_float(scale.value.dtype()) ? scale.value.dtype() : DType::kF32;
}

const WeightFormat* format_of(ElementType type) {
  return WeightFormat::named(to_string(type));
}

/// Signed integers below 8 bits as an i8 each.
Value as_numbers(Builder& builder, Value codes, Coding coding) {
  if (coding == Coding::kNone || range_of({DType::kU8, coding}).min == 0) return codes;
  return map(builder, DType::kI8, {codes}, [&](const Exprs& in) { return decode(coding, in[0]); });
}

Datum import_quantize(const OnnxOp& op) {
  const ElementType type =
      op.has_input(2) ? op.datum(2).type() : type_or(op, "output_dtype", {DType::kU8});
  const Values operands = linear_operands(op);
  const DType precision = type_or(op, "precision", {real_type_of(op.datum(1))}).dtype;
  const bool is_plain = precision == DType::kF32 && operands[0].dtype() == DType::kF32 &&
                        operands[1].dtype() == DType::kF32 && type.coding == Coding::kNone &&
                        format_of(type) != nullptr;
  if (is_plain) {
    const Value zero_point = op.has_input(2) ? operands[2] : zeros(op, type.dtype, {});
    return Datum::tensor(quantize(op, operands[0], operands[1], zero_point));
  }
  const Value codes = pointwise(op, "quantize", type.dtype, operands, [&](const Exprs& in) {
    const auto rounded = [&](Expr x) { return cast(compute_type(precision), cast(precision, x)); };
    const Expr number = rounded(rounded(in[0]) / rounded(decode(op.datum(1).coding, in[1])));
    return quantize(type, number, zero_point_of(op, in),
                    {op.integer("saturate", 1) != 0, op.opset() >= 24});
  });
  return Datum::tensor(codes, type.coding);
}

Value import_dequantize(const OnnxOp& op) {
  const Values operands = linear_operands(op);
  const DType dtype = type_or(op, "output_dtype", {real_type_of(op.datum(1))}).dtype;
  const ElementType type = op.datum(0).type();
  const bool is_plain = format_of(type) != nullptr && op.datum(1).coding == Coding::kNone &&
                        (!op.has_input(2) || op.datum(2).type() == type);
  if (is_plain) {
    const Value zero_point = op.has_input(2) ? operands[2] : zeros(op, type.dtype, {});
    return dequantize(op, dtype, *format_of(type), operands[0], operands[1],
                      as_numbers(op, zero_point, type.coding));
  }
  return map(op, dtype, operands, [&](const Exprs& in) {
    const auto real = [&](Expr x) { return cast(compute_type(dtype), x); };
    return (real(decode(op.datum(0).coding, in[0])) - real(zero_point_of(op, in))) *
           real(decode(op.datum(1).coding, in[1]));
  });
}

Values import_dynamic_quantize(const OnnxOp& op) {
  return quantize_dynamically(op, op.input(0));
}

/// One factor of a product of codes.
struct Codes {
  Datum codes;
  Value zero_point;  // broadcasts over the codes

  /// `given` may be null. A vector of zero points runs along `axis`.
  Codes(Builder& builder, const Datum& x, Value given, int axis) : codes(x) {
    const Value value = x.as_tensor();
    if (!given) given = zeros(builder, value.dtype(), {});
    if (product(given.shape()) == 1) given = as_scalar(builder, given);
    if (given.rank() == 1 && axis >= 0) given = along_axis(builder, given, axis, value.rank());
    zero_point = with_rank(builder, broadcast_along(builder, given, value.shape()), value.rank());
  }

  bool are_bytes() const {
    return codes.coding == Coding::kNone && is_byte(codes.value.dtype()) &&
           zero_point.dtype() == codes.value.dtype();
  }

  Value centred(Builder& builder) const {
    const DType dtype = is_integer(codes.type()) ? DType::kI32 : DType::kF32;
    return map(builder, dtype, {codes.value, zero_point}, [&](const Exprs& in) {
      return cast(dtype, decode(codes.coding, in[0])) - cast(dtype, decode(codes.coding, in[1]));
    });
  }
};

Value centred_convolution(const OnnxOp& op, int x, int x_zero, int weights, int weights_zero) {
  const Codes image(op, op.datum(x), op.optional_input(x_zero), 1);
  const Codes filters(op, op.datum(weights), op.optional_input(weights_zero), 0);
  if (!image.are_bytes() || !filters.are_bytes() || product(image.zero_point.shape()) != 1 ||
      (op.has_input(weights_zero) && op.input(weights_zero).rank() > 1)) {
    return convolve(op, image.centred(op), filters.centred(op));
  }
  return convolve(op, image.codes.value, filters.codes.value,
                  {image.zero_point, filters.zero_point});
}

Value import_matmul_integer(const OnnxOp& op) {
  return centred_product(op, op.datum(0), op.optional_input(2), op.datum(1), op.optional_input(3));
}

Value import_conv_integer(const OnnxOp& op) {
  return centred_convolution(op, 0, 2, 1, 3);
}

/// Quantises the totals of QLinearMatMul or QLinearConv, given the scales of their factors.
Datum requantize(const OnnxOp& op, Value totals, Value first_scale, Value second_scale) {
  const ElementType type = op.datum(7).type();
  const auto shaped = [&](Value parameter) {
    return product(parameter.shape()) == 1 ? as_scalar(op, parameter)
                                           : broadcast_along(op, parameter, totals.shape());
  };
  const Value multiplier =
      map(op, DType::kF32, {shaped(first_scale), shaped(second_scale), shaped(op.input(6))},
          [](const Exprs& in) { return in[0] * in[1] / in[2]; });
  const Value zero_point = shaped(op.input(7));
  const Value steps = map(op, DType::kF32, {totals, multiplier},
                          [](const Exprs& in) { return cast(DType::kF32, in[0]) * in[1]; });
  if (type.coding == Coding::kNone) {
    return Datum::tensor(quantize(op, steps, scalar(op, literal(DType::kF32, 1)), zero_point));
  }
  const Value codes = map(op, type.dtype, {steps, zero_point}, [&](const Exprs& in) {
    return quantize(type, in[0], decode(type.coding, in[1]));
  });
  return Datum::tensor(codes, type.coding);
}

Datum import_qlinear_matmul(const OnnxOp& op) {
  const Value totals = centred_product(op, op.datum(0), op.input(2), op.datum(3), op.input(5));
  const Value row_scales =
      op.input(1).rank() == 1 ? along_axis(op, op.input(1), 0, 2) : op.input(1);
  return requantize(op, totals, row_scales, op.input(4));
}

Datum import_qlinear_conv(const OnnxOp& op) {
  const Value totals = centred_convolution(op, 0, 2, 3, 5);
  const auto per_channel = [&](int input) {
    return along_axis(op, op.input(input), 1, totals.rank());
  };
  return requantize(op, add_bias(op, totals, op.has_input(8) ? per_channel(8) : Value()),
                    op.input(1), per_channel(4));
}

}  // namespace

Values quantize_dynamically(Builder& builder, Value x) {
  // Threads can share out the rows of a large tensor, and a norm's kernel has them in hand anyway.
  constexpr int64_t kMostElementsAtOnce = 1 << 14;
  const bool goes_by_rows = x.rank() > 1 && typical_value(product(x.shape())) > kMostElementsAtOnce;
  const auto of_rows = [&](Fn combiner) {
    return goes_by_rows ? reduce(builder, combiner, x, {x.rank() - 1}) : x;
  };
  const auto extreme = [&](Fn combiner, Value parts) {
    const Value all = as_scalar(builder, reduce(builder, combiner, parts, axis_range(0, x.rank())));
    return unary(builder, all, [&](Expr found) { return call(combiner, {found, like(found, 0)}); });
  };
  const Value lows = of_rows(Fn::kMin);
  const Value highs = of_rows(Fn::kMax);
  const Value least = extreme(Fn::kMin, lows);
  const Value greatest = extreme(Fn::kMax, highs);
  const Value scale = map(builder, least.dtype(), {least, greatest}, [](const Exprs& in) {
    return select(equal(in[0], in[1]), like(in[0], 1), (in[1] - in[0]) / 255);
  });
  const Value zero = map(builder, DType::kU8, {least, scale},
                         [](const Exprs& in) { return round(-in[0] / in[1]); });
  return {quantize(builder, x, scale, zero), scale, zero};
}

Value centred_product(Builder& builder, const Datum& a, Value a_zero, const Datum& b,
                      Value b_zero) {
  const Codes rows(builder, a, a_zero, a.as_tensor().rank() - 2);
  const Codes columns(builder, b, b_zero, b.as_tensor().rank() - 1);
  const bool are_matrices = a.value.rank() >= 2 && b.value.rank() >= 2;
  if (are_matrices && rows.are_bytes() && columns.are_bytes() && rows.zero_point.dim(-1) == 1 &&
      columns.zero_point.dim(-2) == 1) {
    return integer_matmul(builder, a.value, b.value, rows.zero_point, columns.zero_point);
  }
  Value left = rows.centred(builder);
  Value right = columns.centred(builder);
  if (left.dtype() != right.dtype()) {
    left = convert(builder, left, DType::kF32);
    right = convert(builder, right, DType::kF32);
  }
  return multiply_matrices(builder, left, right);
}

Importers quantization_importers() {
  return {
      {"ConvInteger", import_conv_integer},
      {"DequantizeLinear", import_dequantize},
      {"DynamicQuantizeLinear", import_dynamic_quantize},
      {"MatMulInteger", import_matmul_integer},
      {"QLinearConv", import_qlinear_conv},
      {"QLinearMatMul", import_qlinear_matmul},
      {"QuantizeLinear", import_quantize},
  };
}

}  // namespace tecc
