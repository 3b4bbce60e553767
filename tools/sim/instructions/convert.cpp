// cvt: direct handlers for the common conversions, and general ones for the rest.

#include <algorithm>

#include "tools/sim/instructions/families.h"
#include "tools/sim/instructions/floats.h"
#include "tools/sim/machine/lanewise.h"

namespace tecc::sim {
namespace {

__extension__ using Int128 = __int128;

constexpr uint16_t kRoundsToInteger = 1;  // in Instruction::variant

// Keeps the bits of `type`, and extends them as its sign says.
Int128 wrapped(uint64_t bits, Type type) {
  const uint32_t unused = 64 - 8 * bytes_of(type);
  if (is_signed(type)) return static_cast<int64_t>(bits << unused) >> unused;
  return bits << unused >> unused;
}

Int128 clamped(Int128 value, Type type) {
  const Int128 limit = Int128{1} << (8 * bytes_of(type) - (is_signed(type) ? 1 : 0));
  return std::clamp(value, is_signed(type) ? -limit : 0, limit - 1);
}

Int128 read_integer(Warp& warp, const Instruction& instruction, int lane) {
  const Slot slot = instruction.operands[1];
  const Type type = instruction.source_type;
  return wrapped(
      bytes_of(type) == 8 ? warp.row<uint64_t>(slot)[lane] : warp.row<uint32_t>(slot)[lane], type);
}

void write_integer(Warp& warp, const Instruction& instruction, int lane, Int128 value) {
  if (bytes_of(instruction.type) == 8) {
    warp.row<uint64_t>(instruction.operands[0])[lane] = value;
  } else {
    warp.row<uint32_t>(instruction.operands[0])[lane] = wrapped(value, instruction.type);
  }
}

Lanes<double> read_source(Warp& warp, const Instruction& instruction, int operand) {
  const bool flush =
      (instruction.flags & flag::kFlushToZero) != 0 && instruction.source_type == Type::kF32;
  Lanes<double> values =
      read_floats(warp, instruction.operands[operand], instruction.source_type, 0, flush);
  if (instruction.variant != kRoundsToInteger) return values;
  for (double& value : values) {
    switch (instruction.rounding) {
      case Rounding::kNearest: value = std::nearbyint(value); break;
      case Rounding::kZero: value = std::trunc(value); break;
      case Rounding::kDown: value = std::floor(value); break;
      case Rounding::kUp: value = std::ceil(value); break;
    }
  }
  return values;
}

void integer_to_integer(Warp& warp, const Instruction& instruction, Mask active) {
  const bool saturates = (instruction.flags & flag::kSaturate) != 0;
  for_each_lane(active, [&](int lane) {
    const Int128 value = read_integer(warp, instruction, lane);
    write_integer(warp, instruction, lane, saturates ? clamped(value, instruction.type) : value);
  });
}

void float_to_integer(Warp& warp, const Instruction& instruction, Mask active) {
  const Lanes<double> values = read_source(warp, instruction, 1);
  const Type type = instruction.type;
  // NaN gives zero, or the top bit alone where either type has 64 bits.
  const bool is_wide = bytes_of(type) == 8 || instruction.source_type == Type::kF64;
  const Int128 from_nan = is_wide ? Int128{1} << (8 * bytes_of(type) - 1) : 0;
  for_each_lane(active, [&](int lane) {
    const double value = values[lane];
    Int128 whole = from_nan;
    if (std::abs(value) < 0x1p63) {
      whole = clamped(static_cast<int64_t>(value), type);
    } else if (!std::isnan(value)) {
      whole = clamped(static_cast<Int128>(std::clamp(value, -0x1p65, 0x1p65)), type);
    }
    write_integer(warp, instruction, lane, whole);
  });
}

void integer_to_float(Warp& warp, const Instruction& instruction, Mask active) {
  Lanes<double> values{};
  {
    const RoundingScope scope(instruction.rounding);
    for_each_lane(active, [&](int lane) {
      Int128 value = read_integer(warp, instruction, lane);
      // Round to odd what a double cannot hold, so that only the final rounding counts.
      if (instruction.type != Type::kF64 &&
          (value > Int128{1} << 53 || value < -(Int128{1} << 53))) {
        constexpr Int128 kDropped = (1 << 11) - 1;
        value = (value | ((value & kDropped) + kDropped)) & ~kDropped;
      }
      values[lane] = value < 0 ? static_cast<double>(static_cast<int64_t>(value))
                               : static_cast<double>(static_cast<uint64_t>(value));
    });
  }
  write_floats(warp, instruction, active, values, values);
}

void float_to_float(Warp& warp, const Instruction& instruction, Mask active) {
  const Lanes<double> first = read_source(warp, instruction, 1);
  if (is_pair(instruction.type)) {
    write_floats(warp, instruction, active, read_source(warp, instruction, 2), first);
  } else {
    write_floats(warp, instruction, active, first, first);
  }
}

// cvt.rna: to nearest, with ties away from zero.
uint32_t to_tf32(uint32_t bits) {
  const bool is_nan = (bits & 0x7FFFFFFF) > 0x7F800000;
  return is_nan ? 0x7FFFE000 : (bits + 0x1000) & 0xFFFFE000;
}

Handler direct_conversion(const Instruction& instruction) {
  struct Direct {
    Type to;
    Type from;
    Handler handler;
  };
  constexpr auto kDirect = std::to_array<Direct>({
      {Type::kS64, Type::kS32, lanewise<convert<int64_t, int32_t>>},
      {Type::kU64, Type::kU32, lanewise<convert<uint64_t, uint32_t>>},
      {Type::kU32, Type::kU64, lanewise<convert<uint32_t, uint64_t>>},
      {Type::kS32, Type::kS64, lanewise<convert<uint32_t, uint64_t>>},
      {Type::kU32, Type::kU16, lanewise<convert<uint32_t, uint16_t>>},
      {Type::kU16, Type::kU32, lanewise<convert<uint32_t, uint16_t>>},
      {Type::kS32, Type::kS16, lanewise<convert<int32_t, int16_t>>},
      {Type::kF32, Type::kS32, lanewise<convert<float, int32_t>>},
      {Type::kF32, Type::kF16, lanewise<from_f16>},
      {Type::kF32, Type::kBf16, lanewise<from_bf16>},
  });
  if (instruction.flags != 0 || instruction.rounding != Rounding::kNearest) return nullptr;
  for (const auto& [to, from, handler] : kDirect) {
    if (to == instruction.type && from == instruction.source_type) return handler;
  }
  return nullptr;
}

}  // namespace

bool decode_convert(Decoder& decoder) {
  if (decoder.mnemonic() != "cvt") return false;
  Instruction& instruction = decoder.instruction();
  const Type to = instruction.type = decoder.take_type();
  const Type from = instruction.source_type = decoder.take_type();
  if (to == Type::kPred || from == Type::kPred || from == Type::kTf32 || is_pair(from)) {
    decoder.refuse("its type is not supported");
  }
  if (to == Type::kTf32) {
    decoder.take_one_of({"rna"});
    decoder.finish(from == Type::kF32 ? lanewise<to_tf32> : nullptr, to, {from});
    return true;
  }
  const int rounding =
      decoder.take_any({"rn", "rz", "rm", "rp", "rni", "rzi", "rmi", "rpi"}).value_or(0);
  instruction.rounding = static_cast<Rounding>(rounding % 4);
  instruction.variant = rounding >= 4 ? kRoundsToInteger : 0;
  // Here .ftz is about f32 values only.
  if (!is_half(to)) decoder.take_flag("ftz", flag::kFlushToZero);
  decoder.take_flag("sat", flag::kSaturate);
  if (is_half(to)) decoder.take_flag("relu", flag::kRelu);

  Handler handler = direct_conversion(instruction);
  if (handler == nullptr && is_float(from)) {
    handler = is_float(to) ? float_to_float : float_to_integer;
  }
  if (handler == nullptr) handler = is_float(to) ? integer_to_float : integer_to_integer;
  if (is_pair(to)) {
    decoder.require_target(80);
    decoder.finish(handler, to, {from, from});
  } else {
    decoder.finish(handler, to, {from});
  }
  return true;
}

}  // namespace tecc::sim
