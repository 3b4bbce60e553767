#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace tecc::sim {

enum class Space : uint8_t { kGeneric, kGlobal, kShared, kLocal, kConst, kParam, kRegister };

// clang-format off
enum class Type : uint8_t {
  kPred,
  kB8, kB16, kB32, kB64,
  kU8, kU16, kU32, kU64,
  kS8, kS16, kS32, kS64,
  kF16, kF16x2, kBf16, kBf16x2, kTf32, kF32, kF64,
};

struct TypeInfo {
  std::string_view name;
  uint8_t bytes;
};

inline constexpr std::array<TypeInfo, 20> kTypes = {{
    {"pred", 0},
    {"b8", 1}, {"b16", 2}, {"b32", 4}, {"b64", 8},
    {"u8", 1}, {"u16", 2}, {"u32", 4}, {"u64", 8},
    {"s8", 1}, {"s16", 2}, {"s32", 4}, {"s64", 8},
    {"f16", 2}, {"f16x2", 4}, {"bf16", 2}, {"bf16x2", 4}, {"tf32", 4}, {"f32", 4}, {"f64", 8},
}};
// clang-format on

constexpr uint32_t bytes_of(Type type) {
  return kTypes[static_cast<size_t>(type)].bytes;
}
constexpr bool is_signed(Type type) {
  return type >= Type::kS8 && type <= Type::kS64;
}
constexpr bool is_float(Type type) {
  return type >= Type::kF16;
}
constexpr bool is_half(Type type) {
  return type >= Type::kF16 && type <= Type::kBf16x2;
}
constexpr bool is_bfloat(Type type) {
  return type == Type::kBf16 || type == Type::kBf16x2;
}
constexpr bool is_pair(Type type) {
  return type == Type::kF16x2 || type == Type::kBf16x2;
}

constexpr std::optional<Type> type_named(std::string_view name) {
  for (size_t index = 0; index < kTypes.size(); ++index) {
    if (kTypes[index].name == name) return static_cast<Type>(index);
  }
  return std::nullopt;
}

constexpr std::optional<Space> space_named(std::string_view name) {
  if (name == "global") return Space::kGlobal;
  if (name == "shared" || name == "shared::cta") return Space::kShared;
  if (name == "local") return Space::kLocal;
  if (name == "const") return Space::kConst;
  if (name == "param") return Space::kParam;
  if (name == "reg") return Space::kRegister;
  return std::nullopt;
}

constexpr uint64_t round_up(uint64_t value, uint64_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

}  // namespace tecc::sim
