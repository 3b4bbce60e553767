#include "frontend/coding.h"

#include <cmath>

#include "frontend/ops/arithmetic.h"
#include "ir/graph/tensor_ops.h"

namespace tecc {
namespace {

constexpr int kF32FractionBits = 23;
constexpr int kF32Bias = 127;

/// A float with a sign bit. Magnitudes above `largest` are not finite.
struct FloatFormat {
  int magnitude_bits;
  int fraction_bits;
  int bias;
  int largest;
  int nan;
  int overflow;

  int sign() const { return 1 << magnitude_bits; }
  bool has_infinity() const { return overflow > largest && overflow != nan; }
  /// Then the code of negative zero is the only NaN.
  bool has_one_zero() const { return nan == sign() && overflow == nan; }
};

FloatFormat format_of(Coding coding) {
  switch (coding) {
    case Coding::kE4M3FN: return {7, 3, 7, 0x7e, 0x7f, 0x7f};
    case Coding::kE4M3FNUZ: return {7, 3, 8, 0x7f, 0x80, 0x80};
    case Coding::kE5M2: return {7, 2, 15, 0x7b, 0x7e, 0x7c};
    case Coding::kE5M2FNUZ: return {7, 2, 16, 0x7f, 0x80, 0x80};
    case Coding::kE2M3: return {5, 3, 1, 31, 32, 31};
    case Coding::kE3M2: return {5, 2, 3, 31, 32, 31};
    case Coding::kE2M1: return {3, 1, 1, 7, 8, 7};
    default: internal_error("not a signed float format");
  }
}

Expr power_of_two(Expr exponent) {
  return bitcast(DType::kF32, shift_left(exponent + kF32Bias, kF32FractionBits));
}

Expr decode_float(const FloatFormat& format, Expr code) {
  const Expr magnitude = low_bits(code, format.magnitude_bits);
  const Expr exponent = max(shift_right(magnitude, format.fraction_bits), like(code, 1));
  const Expr significand = magnitude - shift_left(exponent - 1, format.fraction_bits);
  Expr value = cast(DType::kF32, significand) *
               power_of_two(exponent - (format.bias + format.fraction_bits));
  const Expr is_special = format.has_one_zero() ? equal(code, like(code, format.nan))
                                                : less(like(code, format.largest), magnitude);
  value = select(is_special, like(value, NAN), value);
  if (format.has_infinity()) {
    value = select(equal(magnitude, like(code, format.overflow)), like(value, INFINITY), value);
  }
  return select(equal(code, magnitude), value, -value);
}

Expr encode_float(const FloatFormat& format, Expr number, const Rounding& rounding) {
  constexpr double kBeyondEveryFormat = 1 << 20;
  const Expr size = min(abs(number), like(number, kBeyondEveryFormat));
  const Expr bits = bitcast(DType::kI32, cast(DType::kF32, size));
  const Expr exponent =
      clamp(shift_right(bits, kF32FractionBits) - kF32Bias, 1 - format.bias, kF32Bias - 1);
  // A significand that rounds up to the next power of two carries into the exponent.
  const Expr scaled = size * cast(size.type(), power_of_two(format.fraction_bits - exponent));
  Expr code = shift_left(exponent + (format.bias - 1), format.fraction_bits) +
              cast(DType::kI32, round(scaled));

  Expr saturates = boolean(rounding.saturates);
  if (format.has_one_zero() && !rounding.saturates_infinity) {
    saturates = saturates && less(abs(number), like(number, INFINITY));
  }
  const Expr largest = like(code, format.largest);
  code = select(less(largest, code), select(saturates, largest, like(code, format.overflow)), code);
  Expr has_sign = is_negative(bitcast(DType::kI32, cast(DType::kF32, number)));
  if (format.has_one_zero()) has_sign = has_sign && !is_zero(code);
  code = select(has_sign, call(Fn::kOr, {code, like(code, format.sign())}), code);
  return select(is_nan(number), like(code, format.nan), code);
}

constexpr int kExponentNan = 0xff;

Expr decode_exponent(Expr code) {
  const Expr normal = power_of_two(code - kF32Bias);
  const Expr value = select(is_zero(code), like(normal, std::ldexp(1, -kF32Bias)), normal);
  return select(equal(code, like(code, kExponentNan)), like(value, NAN), value);
}

Expr encode_exponent(Expr number, const Rounding& rounding) {
  // What is added to the fraction carries into the exponent when the number is to round up.
  const std::map<std::string, int> increments = {
      {"up", (1 << kF32FractionBits) - 1}, {"nearest", 1 << (kF32FractionBits - 1)}, {"down", 0}};
  if (!increments.contains(rounding.mode)) refuse("'", rounding.mode, "' is no rounding mode");
  const Expr size = abs(cast(DType::kF32, number));
  const Expr bits = bitcast(DType::kU32, size) + increments.at(rounding.mode);
  const Expr smallest = like(size, std::ldexp(1, -kF32Bias));
  Expr code = shift_right(bits, kF32FractionBits);
  code = select(less_equal(size, smallest), like(code, 0), code);
  const Expr nan = like(code, kExponentNan);
  code = rounding.saturates ? min(code, nan - 1) : select(less(size, smallest), nan, code);
  return select(is_nan(size), nan, code);
}

bool is_coded_integer(Coding coding) {
  return coding >= Coding::kInt4;
}

}  // namespace

bool is_integer(ElementType type) {
  return type.coding == Coding::kNone ? !is_float(type.dtype) : is_coded_integer(type.coding);
}

Interval range_of(ElementType type) {
  if (!is_integer(type) || bits_of(type) > 32) refuse("expected small integers, not ", type);
  const int64_t count = int64_t{1} << bits_of(type);
  const bool is_signed =
      is_signed_integer(type.dtype) || type.coding == Coding::kInt4 || type.coding == Coding::kInt2;
  return is_signed ? Interval{-count / 2, count / 2 - 1} : Interval{0, count - 1};
}

Expr decode(Coding coding, Expr code) {
  if (coding == Coding::kNone) return code;
  const Expr wide = cast(DType::kI32, code);
  if (coding == Coding::kE8M0) return decode_exponent(wide);
  if (!is_coded_integer(coding)) return decode_float(format_of(coding), wide);
  const Expr least = integer_literal(DType::kI32, range_of({DType::kU8, coding}).min);
  return is_zero(least) == boolean(true) ? wide : call(Fn::kXor, {wide, -least}) + least;
}

Expr encode(ElementType type, Expr number, const Rounding& rounding) {
  if (type.coding == Coding::kNone) return cast(type.dtype, number);
  if (is_coded_integer(type.coding)) {
    return cast(DType::kU8, low_bits(cast(DType::kI64, number), bits_of(type)));
  }
  const Expr real = is_float(number.type()) ? number : cast(DType::kF32, number);
  if (type.coding == Coding::kE8M0) return cast(DType::kU8, encode_exponent(real, rounding));
  return cast(DType::kU8, encode_float(format_of(type.coding), real, rounding));
}

Value pack_codes(Builder& builder, Value codes, int bits) {
  const int per_byte = 8 / bits;
  const Index count = product(codes.shape());
  const Value flat = reshape(builder, codes, {count});
  const TensorType type{DType::kU8, {ceildiv(count, per_byte)}};
  return compute(builder, type, [&](const Indices& at, const Reader& read) {
    const Expr zero = literal(DType::kU8, 0);
    Expr byte = zero;
    for (int k = 0; k < per_byte; ++k) {
      const Index place = at[0] * per_byte + k;
      const Expr code = if_then_else(less(place, count), read(flat, {place}), zero);
      byte = byte + shift_left(code, k * bits);
    }
    return byte;
  });
}

}  // namespace tecc
