// Quantised tensors. Every form that a model may have is imported as these ops:
//
//   unpack(bytes[n]) bits                           the codes in each byte, lowest bits first
//   quantize(x, scale, zero_point)                  round(x / scale) + zero_point, saturated
//   dequantize(codes, scale, zero_point) format     (number of the code - zero_point) * scale
//   integer_matmul(a, b, a_zero, b_zero)            of 8-bit integers, summed exactly in i32
//   integer_conv(x, w, x_zero, w_zero)              likewise, with the attributes of a conv
//   quantized_matmul(a, codes, scales, zero_points) floats times a weight in blocks along K
//
// The first two after `unpack` are pointwise, with a `body` as a map has.
#pragma once

#include <span>

#include "ir/graph/builder.h"

namespace tecc {

/// How codes stand for numbers, before a zero point and a scale apply.
struct WeightFormat {
  std::string_view name;
  int bits;
  /// Integers are in two's complement if `is_signed`. Codes below 8 bits are held in a u8.
  bool is_signed = false;
  /// The number of each code, where those are no integers.
  std::span<const float> levels;

  /// Null if there is none.
  static const WeightFormat* named(std::string_view name);
  /// Of a dequantize or a quantized_matmul.
  static const WeightFormat& of(const Node& node);
  /// Of a u8 or an i8.
  static const WeightFormat& of(DType byte) {
    return *named(byte == DType::kU8 ? "uint8" : "int8");
  }

  /// As an f32.
  Expr number_of(Expr code) const;
  /// The smallest integer. Less this, each integer is an unsigned one of as many bits.
  int64_t least() const { return is_signed ? -(int64_t{1} << (bits - 1)) : 0; }
};

/// An attribute of a weight's dequantize, and of its quantized_matmul: the model lets the other
/// factor be rounded to 8 bits.
inline constexpr const char* kRoundsActivations = "rounds_activations";

/// An attribute of a quantize whose body is just the formula above, in f32.
inline constexpr const char* kPlain = "plain";

inline bool is_byte(DType type) {
  return type == DType::kU8 || type == DType::kI8;
}

/// The optional operand of a quantized_matmul whose weight has several matrices side by side, such
/// as those of experts. For each matrix of a[batch, m, k] it says which of them to multiply by.
inline constexpr int kChoices = 4;

inline bool has_choices(const Node& node) {
  return node.is("quantized_matmul") && node.operands.size() > kChoices;
}

inline Index count_choices(const Node& node) {
  return floordiv(node.operands[1].dim(1), node.result().dim(-1));
}

inline bool is_integer_contraction(const Node& node) {
  return is_contraction(node) && is_byte(node.operands[0].dtype()) && node.operands.size() == 4;
}

/// Spreads each byte along the last axis over `8 / bits` codes, lowest bits first.
Value unpack_codes(Builder& builder, Value bytes, int bits);

/// The codes have the type of `zero_point`, an integer of 8 or 16 bits.
Value quantize(Builder& builder, Value x, Value scale, Value zero_point);

/// `zero_point` holds numbers rather than codes.
Value dequantize(Builder& builder, DType dtype, const WeightFormat& format, Value codes,
                 Value scale, Value zero_point, Attributes attributes = {});

/// Of stacks of matrices, as `matmul`. A zero point broadcasts over its factor, and not along K.
Value integer_matmul(Builder& builder, Value a, Value b, Value a_zero, Value b_zero);

}  // namespace tecc
