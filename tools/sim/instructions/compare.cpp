// setp, set and testp.

#include "tools/sim/instructions/families.h"
#include "tools/sim/instructions/floats.h"

namespace tecc::sim {
namespace {

// Instruction::variant holds the outcomes for which a comparison is true, then how it is combined.
constexpr uint16_t kLess = 1;
constexpr uint16_t kEqual = 2;
constexpr uint16_t kGreater = 4;
constexpr uint16_t kUnordered = 8;
constexpr int kCombineShift = 4;

constexpr auto kRelations = std::to_array<std::pair<std::string_view, uint16_t>>({
    {"eq", kEqual},
    {"ne", kLess | kGreater},
    {"lt", kLess},
    {"le", kLess | kEqual},
    {"gt", kGreater},
    {"ge", kGreater | kEqual},
    {"lo", kLess},
    {"ls", kLess | kEqual},
    {"hi", kGreater},
    {"hs", kGreater | kEqual},
    {"equ", kEqual | kUnordered},
    {"neu", kLess | kGreater | kUnordered},
    {"ltu", kLess | kUnordered},
    {"leu", kLess | kEqual | kUnordered},
    {"gtu", kGreater | kUnordered},
    {"geu", kGreater | kEqual | kUnordered},
    {"num", kLess | kEqual | kGreater},
    {"nan", kUnordered},
});

template <typename T>
Mask compare_rows(const Lanes<Stored<T>>& a, const Lanes<Stored<T>>& b, uint16_t variant) {
  const Mask less = lanes_where([&](int lane) { return T(a[lane]) < T(b[lane]); });
  const Mask equal = lanes_where([&](int lane) { return T(a[lane]) == T(b[lane]); });
  Mask greater = ~(less | equal);
  if constexpr (std::is_floating_point_v<T>) {
    greater = lanes_where([&](int lane) { return a[lane] > b[lane]; });
  }
  const auto if_asked = [&](uint16_t outcome, Mask lanes) {
    return (variant & outcome) != 0 ? lanes : 0;
  };
  return if_asked(kLess, less) | if_asked(kEqual, equal) | if_asked(kGreater, greater) |
         if_asked(kUnordered, ~(less | equal | greater));
}

// Stands for the types that are compared as doubles: halves, and f32 with .ftz.
struct AnyFloat {};

// Operands: two results, a, b, and the predicate to combine with. The second mask is for the high
// halves of pairs, or else the complement.
template <typename T>
std::array<Mask, 2> compare(Warp& warp, const Instruction& instruction) {
  const auto& operands = instruction.operands;
  std::array<Mask, 2> results{};
  if constexpr (std::is_same_v<T, AnyFloat>) {
    const Type type = instruction.source_type;
    const bool flush = (instruction.flags & flag::kFlushToZero) != 0;
    const auto compare_half = [&](int half) {
      return compare_rows<double>(read_floats(warp, operands[2], type, half, flush),
                                  read_floats(warp, operands[3], type, half, flush),
                                  instruction.variant);
    };
    results[0] = compare_half(0);
    results[1] = is_pair(type) ? compare_half(1) : ~results[0];
  } else {
    results[0] =
        compare_rows<T>(warp.row<T>(operands[2]), warp.row<T>(operands[3]), instruction.variant);
    results[1] = ~results[0];
  }
  const Mask other = warp.predicates[operands[4]];
  for (Mask& result : results) {
    result = std::array{result & other, result | other,
                        result ^ other}[instruction.variant >> kCombineShift];
  }
  return results;
}

template <typename T>
void set_predicates(Warp& warp, const Instruction& instruction, Mask active) {
  const auto [first, second] = compare<T>(warp, instruction);
  warp.set_predicate(instruction.operands[0], first, active);
  warp.set_predicate(instruction.operands[1], second, active);
}

// `immediate` is the value for true, of one half where pairs are compared.
template <typename T>
void set_value(Warp& warp, const Instruction& instruction, Mask active) {
  const std::array<Mask, 2> holds = compare<T>(warp, instruction);
  const auto truth = static_cast<uint32_t>(instruction.immediate);
  const uint32_t high_truth = is_pair(instruction.source_type) ? truth << 16 : 0;
  for_each_lane(active, [&](int lane) {
    warp.row<uint32_t>(instruction.operands[0])[lane] =
        (has_lane(holds[0], lane) ? truth : 0) | (has_lane(holds[1], lane) ? high_truth : 0);
  });
}

uint32_t truth_value(Type result, Type source) {
  if (result == Type::kF32) return std::bit_cast<uint32_t>(1.0F);
  if (is_half(result)) return to_half(1, result, Rounding::kNearest);
  return is_pair(source) ? 0xFFFF : ~0U;
}

uint16_t take_relation(Decoder& decoder) {
  for (const auto& [name, outcomes] : kRelations) {
    if (decoder.take(name)) return outcomes;
  }
  decoder.refuse("its comparison is not supported");
}

void finish_comparison(Decoder& decoder) {
  Instruction& instruction = decoder.instruction();
  const bool to_predicate = decoder.mnemonic() == "setp";
  const Type result = to_predicate ? Type::kPred : decoder.take_type();
  const Type type = instruction.source_type = decoder.take_type();
  const std::optional<int> combine = decoder.take_any({"and", "or", "xor"});
  instruction.variant = take_relation(decoder) | combine.value_or(0) << kCombineShift;
  instruction.immediate = truth_value(result, type);
  decoder.take_flag("ftz", flag::kFlushToZero);

  decoder.expect_operands(combine ? 4 : 3);
  decoder.output_pair(decoder.operand(0), result);
  decoder.input(decoder.operand(1), type);
  decoder.input(decoder.operand(2), type);
  if (combine) {
    decoder.input(decoder.operand(3), Type::kPred);
  } else {
    decoder.input_constant(1, Type::kPred);
  }
  const auto make = [&]<typename T>(T) { return to_predicate ? set_predicates<T> : set_value<T>; };
  if (type == Type::kF32 && instruction.flags == 0) {
    decoder.finish(make(float{}));
  } else {
    decoder.finish(is_float(type) ? make(AnyFloat{}) : for_integer(type, make));
  }
}

template <typename T>
void test_class(Warp& warp, const Instruction& instruction, Mask active) {
  const Lanes<T>& values = warp.row<T>(instruction.operands[1]);
  const Mask matches = lanes_where([&](int lane) {
    const T value = values[lane];
    const bool is_subnormal = std::fpclassify(value) == FP_SUBNORMAL;
    const std::array answers = {std::isfinite(value),
                                std::isinf(value),
                                !std::isnan(value),
                                std::isnan(value),
                                std::isfinite(value) && !is_subnormal,
                                is_subnormal};
    return answers[instruction.variant];
  });
  warp.set_predicate(instruction.operands[0], matches, active);
}

}  // namespace

bool decode_compare(Decoder& decoder) {
  if (decoder.is_any({"setp", "set"})) {
    finish_comparison(decoder);
  } else if (decoder.mnemonic() == "testp") {
    decoder.instruction().variant =
        decoder.take_one_of({"finite", "infinite", "number", "notanumber", "normal", "subnormal"});
    const bool is_single = decoder.take_one_of({"f64", "f32"}) == 1;
    decoder.finish(is_single ? test_class<float> : test_class<double>, Type::kPred,
                   {is_single ? Type::kF32 : Type::kF64});
  } else {
    return false;
  }
  return true;
}

}  // namespace tecc::sim
