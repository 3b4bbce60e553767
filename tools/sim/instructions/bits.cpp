// Logic, shifts and bit fields.

#include <algorithm>

#include "tools/sim/instructions/families.h"
#include "tools/sim/machine/lanewise.h"

namespace tecc::sim {
namespace {

template <typename T>
constexpr uint32_t kBits = 8 * sizeof(T);

// clang-format off
template <typename T> T bit_and(T a, T b) { return a & b; }
template <typename T> T bit_or(T a, T b) { return a | b; }
template <typename T> T bit_xor(T a, T b) { return a ^ b; }
template <typename T> T bit_not(T a) { return ~a; }
template <typename T> T is_zero(T a) { return a == 0; }
template <typename T> uint32_t count_ones(T a) { return std::popcount(a); }
template <typename T> uint32_t count_leading_zeros(T a) { return std::countl_zero(a); }
template <typename T> T shift_left(T a, uint32_t by) { return by < kBits<T> ? a << by : 0; }
// clang-format on

template <typename T>
T shift_right(T a, uint32_t by) {
  const T shifted = a >> std::min(by, kBits<T> - 1);
  return std::is_signed_v<T> || by < kBits<T> ? shifted : 0;
}

template <typename T>
T reverse(T a) {
  T reversed = 0;
  for (uint32_t bit = 0; bit < kBits<T>; ++bit) reversed = reversed << 1 | ((a >> bit) & 1);
  return reversed;
}

template <typename T, bool kAsShift>
uint32_t find_top_bit(T a) {
  using Unsigned = std::make_unsigned_t<T>;
  const auto magnitude = static_cast<Unsigned>(std::is_signed_v<T> && a <= T(-1) ? ~a : a);
  if (magnitude == 0) return ~0U;
  return kAsShift ? std::countl_zero(magnitude) : std::bit_width(magnitude) - 1;
}

template <typename T>
T low_bits(uint32_t count) {
  return shift_left<T>(1, count) - 1;
}

template <typename T>
T extract_field(T a, uint32_t position, uint32_t length) {
  length &= 0xFF;
  const T field = shift_right(a, position & 0xFF);
  const T kept = low_bits<T>(length);
  const bool is_negative =
      std::is_signed_v<T> && length > 0 && (shift_right(field, length - 1) & 1) != 0;
  return is_negative ? field | ~kept : field & kept;
}

template <typename T>
T insert_field(T field, T base, uint32_t position, uint32_t length) {
  const T place = shift_left(low_bits<T>(length & 0xFF), position & 0xFF);
  return (base & ~place) | (shift_left(field, position & 0xFF) & place);
}

template <bool kLeft, bool kClamps>
uint32_t funnel_shift(uint32_t low, uint32_t high, uint32_t by) {
  const uint64_t both = uint64_t{high} << 32 | low;
  const uint32_t amount = kClamps ? std::min(by, 32U) : by % 32;
  return kLeft ? (both << amount) >> 32 : both >> amount;
}

template <bool kClamps>
uint32_t make_mask(uint32_t position, uint32_t length) {
  return shift_left(low_bits<uint32_t>(kClamps ? length : length % 32),
                    kClamps ? position : position % 32);
}

uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selectors) {
  const uint64_t both = uint64_t{high} << 32 | low;
  uint32_t result = 0;
  for (int index = 0; index < 4; ++index) {
    const uint32_t selector = selectors >> (4 * index);
    uint32_t byte = (both >> (8 * (selector & 7))) & 0xFF;
    if ((selector & 8) != 0) byte = (byte >> 7) * 0xFF;
    result |= byte << (8 * index);
  }
  return result;
}

uint32_t look_up(uint32_t a, uint32_t b, uint32_t c, uint32_t table) {
  uint32_t result = 0;
  for (int row = 0; row < 8; ++row) {
    const uint32_t matches =
        ((row & 4) != 0 ? a : ~a) & ((row & 2) != 0 ? b : ~b) & ((row & 1) != 0 ? c : ~c);
    result |= matches & -((table >> row) & 1);
  }
  return result;
}

template <auto Function>
void run_on_predicates(Warp& warp, const Instruction& instruction, Mask active) {
  const auto& operands = instruction.operands;
  Mask result = 0;
  if constexpr (kInputCount<Function> == 1) {
    result = Function(warp.predicates[operands[1]]);
  } else {
    result = Function(warp.predicates[operands[1]], warp.predicates[operands[2]]);
  }
  warp.set_predicate(operands[0], result, active);
}

void finish_logic(Decoder& decoder, Type type) {
  const std::string_view name = decoder.mnemonic();
  Handler handler = for_unsigned(type, [&]<typename T>(T) -> Handler {
    if (name == "and") return lanewise<bit_and<T>>;
    if (name == "or") return lanewise<bit_or<T>>;
    if (name == "xor") return lanewise<bit_xor<T>>;
    if (name == "brev") return lanewise<reverse<T>>;
    return name == "not" ? lanewise<bit_not<T>> : lanewise<is_zero<T>>;
  });
  if (type == Type::kPred) {
    if (name == "and") handler = run_on_predicates<bit_and<Mask>>;
    if (name == "or") handler = run_on_predicates<bit_or<Mask>>;
    if (name == "xor") handler = run_on_predicates<bit_xor<Mask>>;
    if (name == "not") handler = run_on_predicates<bit_not<Mask>>;
  }
  if (decoder.is_any({"and", "or", "xor"})) {
    decoder.finish(handler, type, {type, type});
  } else {
    decoder.finish(handler, type, {type});
  }
}

void finish_count(Decoder& decoder, Type type) {
  Handler handler = nullptr;
  if (decoder.mnemonic() == "bfind") {
    const bool as_shift = decoder.take("shiftamt");
    handler = for_integer(type, [&]<typename T>(T) {
      return as_shift ? lanewise<find_top_bit<T, true>> : lanewise<find_top_bit<T, false>>;
    });
  } else {
    handler = for_unsigned(type, [&]<typename T>(T) {
      return decoder.mnemonic() == "popc" ? lanewise<count_ones<T>>
                                          : lanewise<count_leading_zeros<T>>;
    });
  }
  decoder.finish(handler, Type::kU32, {type});
}

void finish_shift(Decoder& decoder, Type type) {
  constexpr Type kCount = Type::kU32;
  const std::string_view name = decoder.mnemonic();
  if (name == "shl") {
    decoder.finish(for_unsigned(type, []<typename T>(T) { return &lanewise<shift_left<T>>; }), type,
                   {type, kCount});
  } else if (name == "shr") {
    decoder.finish(for_integer(type, []<typename T>(T) { return &lanewise<shift_right<T>>; }), type,
                   {type, kCount});
  } else if (name == "bfe") {
    decoder.finish(for_integer(type, []<typename T>(T) { return &lanewise<extract_field<T>>; }),
                   type, {type, kCount, kCount});
  } else {
    decoder.finish(for_unsigned(type, []<typename T>(T) { return &lanewise<insert_field<T>>; }),
                   type, {type, type, kCount, kCount});
  }
}

void finish_word_operation(Decoder& decoder) {
  constexpr Type kWord = Type::kB32;
  decoder.take_one_of({"b32"});
  if (decoder.mnemonic() == "lop3") {
    decoder.finish(lanewise<look_up>, kWord, {kWord, kWord, kWord, kWord});
  } else if (decoder.mnemonic() == "bmsk") {
    const bool clamps = decoder.take_one_of({"wrap", "clamp"}) == 1;
    decoder.finish(clamps ? lanewise<make_mask<true>> : lanewise<make_mask<false>>, kWord,
                   {kWord, kWord});
  } else if (decoder.mnemonic() == "prmt") {
    decoder.finish(lanewise<permute_bytes>, kWord, {kWord, kWord, kWord});
  } else {
    constexpr std::array<Handler, 4> kFunnels = {
        lanewise<funnel_shift<false, false>>, lanewise<funnel_shift<false, true>>,
        lanewise<funnel_shift<true, false>>, lanewise<funnel_shift<true, true>>};
    const int form = 2 * decoder.take_one_of({"r", "l"}) + decoder.take_one_of({"wrap", "clamp"});
    decoder.finish(kFunnels[form], kWord, {kWord, kWord, kWord});
  }
}

}  // namespace

bool decode_bits(Decoder& decoder) {
  if (decoder.is_any({"and", "or", "xor", "not", "cnot", "brev"})) {
    finish_logic(decoder, decoder.take_type());
  } else if (decoder.is_any({"shl", "shr", "bfe", "bfi"})) {
    finish_shift(decoder, decoder.take_type());
  } else if (decoder.is_any({"popc", "clz", "bfind"})) {
    finish_count(decoder, decoder.take_type());
  } else if (decoder.is_any({"lop3", "bmsk", "prmt", "shf"})) {
    finish_word_operation(decoder);
  } else {
    return false;
  }
  return true;
}

}  // namespace tecc::sim
