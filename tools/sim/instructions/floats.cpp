#include "tools/sim/instructions/floats.h"

#include <algorithm>

namespace tecc::sim {

uint32_t to_half(double value, Type type, Rounding rounding) {
  if (std::isnan(value)) return 0x7FFF;
  const int fraction_bits = is_bfloat(type) ? 7 : 10;
  const int least_exponent = is_bfloat(type) ? -126 : -14;
  const uint64_t infinity = 0x7FFF >> fraction_bits << fraction_bits;
  const uint32_t sign = std::signbit(value) ? 0x8000 : 0;
  if (value == 0) return sign;
  if (std::isinf(value)) return sign | infinity;

  const auto bits = std::bit_cast<uint64_t>(value);
  const int exponent = static_cast<int>((bits >> 52) & 0x7FF) - 1023;
  const uint64_t significand = (bits & ((1ULL << 52) - 1)) | 1ULL << 52;
  const int dropped_bits =
      std::min(52 - fraction_bits + std::max(least_exponent - exponent, 0), 62);
  const uint64_t unit = 1ULL << dropped_bits;
  const bool away = rounding == (sign != 0 ? Rounding::kDown : Rounding::kUp);
  uint64_t bias = away ? unit - 1 : 0;
  if (rounding == Rounding::kNearest) bias = unit / 2 - 1 + ((significand >> dropped_bits) & 1);
  // The leading one of a normal number adds the last step to the exponent field.
  const uint64_t magnitude =
      (static_cast<uint64_t>(std::max(exponent - least_exponent, 0)) << fraction_bits) +
      ((significand + bias) >> dropped_bits);
  const uint64_t largest = away || rounding == Rounding::kNearest ? infinity : infinity - 1;
  return sign | std::min(magnitude, largest);
}

Lanes<double> read_floats(Warp& warp, Slot slot, Type type, int half, bool flush_to_zero) {
  if (type == Type::kF64) return warp.row<double>(slot);
  const Lanes<uint32_t>& bits = warp.row<uint32_t>(slot);
  Lanes<double> values;
  if (is_bfloat(type)) {
    for (int lane = 0; lane < kLanes; ++lane) values[lane] = from_bf16(bits[lane] >> (16 * half));
  } else if (is_half(type)) {
    for (int lane = 0; lane < kLanes; ++lane) values[lane] = from_f16(bits[lane] >> (16 * half));
  } else {
    for (int lane = 0; lane < kLanes; ++lane) values[lane] = std::bit_cast<float>(bits[lane]);
  }
  if (flush_to_zero) {
    const double least_normal = is_half(type) && !is_bfloat(type) ? 0x1p-14 : 0x1p-126;
    for (double& value : values) value = std::abs(value) < least_normal ? value * 0 : value;
  }
  return values;
}

void write_floats(Warp& warp, const Instruction& instruction, Mask active, const Lanes<double>& low,
                  const Lanes<double>& high) {
  const Type type = instruction.type;
  const uint8_t flags = instruction.flags;
  const auto clamped = [flags](double value) {
    if ((flags & flag::kSaturate) != 0) return saturated(value);
    return (flags & flag::kRelu) != 0 && value <= 0 ? 0 : value;
  };
  const bool flush = (flags & flag::kFlushToZero) != 0;
  const Slot slot = instruction.operands[0];
  if (type == Type::kF64) {
    for_each_lane(active, [&](int lane) { warp.row<double>(slot)[lane] = clamped(low[lane]); });
  } else if (type == Type::kF32) {
    const RoundingScope scope(instruction.rounding);
    Lanes<float> values;
    for (int lane = 0; lane < kLanes; ++lane) values[lane] = static_cast<float>(clamped(low[lane]));
    for (float& value : values) value = flush ? flushed(value) : value;
    assign(warp.row<float>(slot), values, active);
  } else {
    const uint32_t exponent_bits = is_bfloat(type) ? 0x7F80 : 0x7C00;
    const auto encode = [&](double value) {
      const uint32_t bits = to_half(clamped(value), type, instruction.rounding);
      return flush && (bits & exponent_bits) == 0 ? bits & 0x8000 : bits;
    };
    for_each_lane(active, [&](int lane) {
      const uint32_t upper = is_pair(type) ? encode(high[lane]) << 16 : 0;
      warp.row<uint32_t>(slot)[lane] = upper | encode(low[lane]);
    });
  }
}

}  // namespace tecc::sim
