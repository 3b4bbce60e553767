// Integer arithmetic. Signed overflow wraps, since the simulator is built with -fwrapv.

#include <algorithm>
#include <limits>

#include "tools/sim/instructions/families.h"
#include "tools/sim/machine/lanewise.h"

namespace tecc::sim {
namespace {

__extension__ using Int128 = __int128;
__extension__ using Uint128 = unsigned __int128;

// clang-format off
template <typename T> struct Doubled;
template <> struct Doubled<int16_t> { using Result = int32_t; };
template <> struct Doubled<uint16_t> { using Result = uint32_t; };
template <> struct Doubled<int32_t> { using Result = int64_t; };
template <> struct Doubled<uint32_t> { using Result = uint64_t; };
template <> struct Doubled<int64_t> { using Result = Int128; };
template <> struct Doubled<uint64_t> { using Result = Uint128; };
template <typename T> using Wide = Doubled<T>::Result;

template <typename T> T add(T a, T b) { return a + b; }
template <typename T> T subtract(T a, T b) { return a - b; }
template <typename T> T negate(T a) { return -a; }
template <typename T> T absolute(T a) { return a > 0 ? a : -a; }
template <typename T> T minimum(T a, T b) { return std::min(a, b); }
template <typename T> T maximum(T a, T b) { return std::max(a, b); }
template <typename T> T multiply_low(T a, T b) { return a * b; }
template <typename T> Wide<T> multiply_wide(T a, T b) { return Wide<T>{a} * b; }
template <typename T> T multiply_high(T a, T b) { return multiply_wide(a, b) >> (8 * sizeof(T)); }
template <typename T> T add_low(T a, T b, T c) { return a * b + c; }
template <typename T> T add_high(T a, T b, T c) { return multiply_high(a, b) + c; }
template <typename T> Wide<T> add_wide(T a, T b, Wide<T> c) { return multiply_wide(a, b) + c; }
template <typename T> T add_distance(T a, T b, T c) { return c + (a < b ? b - a : a - b); }
// clang-format on

// Division by zero does not trap on a GPU, and its result is unspecified.
template <typename T>
T divide(T a, T b) {
  if (b == 0) return static_cast<T>(-1);
  if (std::is_signed_v<T> && b == static_cast<T>(-1)) return -a;
  return a / b;
}

template <typename T>
T remainder(T a, T b) {
  return b == 0 ? static_cast<T>(-1) : a - divide(a, b) * b;
}

template <int kSign>
int32_t add_saturating(int32_t a, int32_t b) {
  using Limits = std::numeric_limits<int32_t>;
  return static_cast<int32_t>(
      std::clamp<int64_t>(a + int64_t{kSign} * b, Limits::min(), Limits::max()));
}

template <typename A, typename B>
uint32_t dot_bytes(uint32_t a, uint32_t b, uint32_t sum) {
  for (int shift = 0; shift < 32; shift += 8) {
    sum += static_cast<A>(a >> shift) * static_cast<B>(b >> shift);
  }
  return sum;
}

// The bits of Instruction::variant in a carry chain.
constexpr uint16_t kCarryIn = 1;
constexpr uint16_t kCarryOut = 2;
constexpr uint16_t kSubtracts = 4;
constexpr uint16_t kHighProduct = 8;

// d = a * b + c with a carry, or a - c with a borrow. An addition has b = 1.
template <typename T>
void run_carry_chain(Warp& warp, const Instruction& instruction, Mask active) {
  using Unsigned = std::make_unsigned_t<T>;
  const auto& operands = instruction.operands;
  const uint16_t variant = instruction.variant;
  for_each_lane(active, [&](int lane) {
    const T a = warp.row<T>(operands[1])[lane];
    const T b = warp.row<T>(operands[2])[lane];
    const Uint128 left =
        static_cast<Unsigned>((variant & kHighProduct) != 0 ? multiply_high(a, b) : a * b);
    const Uint128 right = Uint128{static_cast<Unsigned>(warp.row<T>(operands[3])[lane])} +
                          ((variant & kCarryIn) != 0 && has_lane(warp.carry, lane) ? 1 : 0);
    const Uint128 total = (variant & kSubtracts) != 0 ? left - right : left + right;
    warp.row<T>(operands[0])[lane] = static_cast<T>(total);
    if ((variant & kCarryOut) == 0) return;
    warp.carry &= ~kLaneBits[lane];
    if ((total >> (8 * sizeof(T))) != 0) warp.carry |= kLaneBits[lane];
  });
}

void finish_carry_chain(Decoder& decoder, Type type, bool carries_out) {
  const std::string_view name = decoder.mnemonic();
  const bool multiplies = name.starts_with("mad");
  uint16_t& variant = decoder.instruction().variant;
  if (name.ends_with('c')) variant |= kCarryIn;
  if (carries_out) variant |= kCarryOut;
  if (name.starts_with("sub")) variant |= kSubtracts;
  if (multiplies && decoder.take_one_of({"lo", "hi"}) == 1) variant |= kHighProduct;
  decoder.expect_operands(multiplies ? 4 : 3);
  decoder.output(decoder.operand(0), type);
  decoder.input(decoder.operand(1), type);
  if (!multiplies) decoder.input_constant(1, type);
  for (size_t index = 2; index < decoder.operand_count(); ++index) {
    decoder.input(decoder.operand(index), type);
  }
  decoder.finish(for_integer(type, []<typename T>(T) { return &run_carry_chain<T>; }));
}

void finish_product(Decoder& decoder, Type type) {
  const bool adds = decoder.mnemonic() == "mad";
  const int part = decoder.take_one_of({"lo", "hi", "wide"});
  Type result = type;
  Handler handler = nullptr;
  if (part == 0) {
    handler = for_unsigned(type, [&]<typename T>(T) {
      return adds ? lanewise<add_low<T>> : lanewise<multiply_low<T>>;
    });
  } else if (part == 1) {
    handler = for_integer(type, [&]<typename T>(T) {
      return adds ? lanewise<add_high<T>> : lanewise<multiply_high<T>>;
    });
  } else {
    result = bytes_of(type) == 2 ? Type::kB32 : Type::kB64;
    handler = for_integer(type, [&]<typename T>(T) -> Handler {
      if constexpr (sizeof(T) < 8) return adds ? lanewise<add_wide<T>> : lanewise<multiply_wide<T>>;
      return nullptr;
    });
  }
  if (adds) {
    decoder.finish(handler, result, {type, type, result});
  } else {
    decoder.finish(handler, result, {type, type});
  }
}

void finish_sum(Decoder& decoder, Type type) {
  const bool adds = decoder.mnemonic() == "add";
  Handler handler = for_unsigned(
      type, [&]<typename T>(T) { return adds ? lanewise<add<T>> : lanewise<subtract<T>>; });
  if (type == Type::kS32 && decoder.take("sat")) {
    handler = adds ? lanewise<add_saturating<1>> : lanewise<add_saturating<-1>>;
  }
  decoder.finish(handler, type, {type, type});
}

void finish_dot_product(Decoder& decoder, Type type) {
  constexpr std::array<Handler, 4> kBySigns = {
      lanewise<dot_bytes<uint8_t, uint8_t>>, lanewise<dot_bytes<uint8_t, int8_t>>,
      lanewise<dot_bytes<int8_t, uint8_t>>, lanewise<dot_bytes<int8_t, int8_t>>};
  const int signs = (is_signed(type) ? 2 : 0) + (is_signed(decoder.take_type()) ? 1 : 0);
  decoder.finish(kBySigns[signs], Type::kB32, {Type::kB32, Type::kB32, Type::kB32});
}

// The two halves of `a` times the bytes of `b` from `kFirstByte` on.
template <typename Half, typename Byte, int kFirstByte>
uint32_t dot_halves(uint32_t a, uint32_t b, uint32_t sum) {
  for (int k = 0; k < 2; ++k) {
    sum += static_cast<Half>(a >> (16 * k)) * static_cast<Byte>(b >> (8 * (kFirstByte + k)));
  }
  return sum;
}

template <int kFirstByte>
void finish_two_way_dot_product(Decoder& decoder, Type type) {
  constexpr std::array<Handler, 4> kBySigns = {lanewise<dot_halves<uint16_t, uint8_t, kFirstByte>>,
                                               lanewise<dot_halves<uint16_t, int8_t, kFirstByte>>,
                                               lanewise<dot_halves<int16_t, uint8_t, kFirstByte>>,
                                               lanewise<dot_halves<int16_t, int8_t, kFirstByte>>};
  const int signs = (is_signed(type) ? 2 : 0) + (is_signed(decoder.take_type()) ? 1 : 0);
  decoder.finish(kBySigns[signs], Type::kB32, {Type::kB32, Type::kB32, Type::kB32});
}

void finish_other(Decoder& decoder, Type type) {
  const std::string_view name = decoder.mnemonic();
  const Handler handler = for_integer(type, [&]<typename T>(T) -> Handler {
    if (name == "div") return lanewise<divide<T>>;
    if (name == "rem") return lanewise<remainder<T>>;
    if (name == "min") return lanewise<minimum<T>>;
    if (name == "max") return lanewise<maximum<T>>;
    if (name == "sad") return lanewise<add_distance<T>>;
    if constexpr (std::is_signed_v<T>)
      return name == "abs" ? lanewise<absolute<T>> : lanewise<negate<T>>;
    return nullptr;
  });
  if (name == "abs" || name == "neg") {
    decoder.finish(handler, type, {type});
  } else if (name == "sad") {
    decoder.finish(handler, type, {type, type, type});
  } else {
    decoder.finish(handler, type, {type, type});
  }
}

}  // namespace

bool decode_integer(Decoder& decoder) {
  if (decoder.is_any({"addc", "subc", "madc"})) {
    finish_carry_chain(decoder, decoder.take_type(), decoder.take("cc"));
  } else if (decoder.is_any({"add", "sub", "mad"}) && decoder.take("cc")) {
    finish_carry_chain(decoder, decoder.take_type(), true);
  } else if (decoder.is_any({"add", "sub"})) {
    finish_sum(decoder, decoder.take_type());
  } else if (decoder.is_any({"mul", "mad"})) {
    finish_product(decoder, decoder.take_type());
  } else if (decoder.is_any({"dp4a"})) {
    finish_dot_product(decoder, decoder.take_type());
  } else if (decoder.is_any({"dp2a"})) {
    const bool is_low = decoder.take_one_of({"lo", "hi"}) == 0;
    const auto finish = is_low ? finish_two_way_dot_product<0> : finish_two_way_dot_product<2>;
    finish(decoder, decoder.take_type());
  } else if (decoder.is_any({"div", "rem", "min", "max", "abs", "neg", "sad"})) {
    finish_other(decoder, decoder.take_type());
  } else {
    return false;
  }
  return true;
}

}  // namespace tecc::sim
