#include <array>

#include "ir/expr/scalar.h"

namespace tecc {
namespace {

enum class Kind : uint8_t { kBool, kSigned, kUnsigned, kFloat };

struct TypeInfo {
  std::string_view name;
  int bytes;
  Kind kind;
  DType computed_as;
};

// In the order of DType.
constexpr auto kTypes = std::to_array<TypeInfo>({
    {"bool", 1, Kind::kBool, DType::kBool},
    {"i8", 1, Kind::kSigned, DType::kI8},
    {"i16", 2, Kind::kSigned, DType::kI16},
    {"i32", 4, Kind::kSigned, DType::kI32},
    {"i64", 8, Kind::kSigned, DType::kI64},
    {"u8", 1, Kind::kUnsigned, DType::kU8},
    {"u16", 2, Kind::kUnsigned, DType::kU16},
    {"u32", 4, Kind::kUnsigned, DType::kU32},
    {"u64", 8, Kind::kUnsigned, DType::kU64},
    {"f16", 2, Kind::kFloat, DType::kF32},
    {"bf16", 2, Kind::kFloat, DType::kF32},
    {"f32", 4, Kind::kFloat, DType::kF32},
    {"f64", 8, Kind::kFloat, DType::kF64},
});

using enum Fn;
using enum Operands;

// In the order of Fn.
constexpr auto kFunctions = std::to_array<FunctionInfo>({
    {kAdd, "add", 2, kAny, 1},
    {kSub, "sub", 2, kAny, 1},
    {kMul, "mul", 2, kAny, 1},
    {kDiv, "div", 2, kAny, 4},
    {kRem, "rem", 2, kAny, 20},
    {kMin, "min", 2, kAny, 1},
    {kMax, "max", 2, kAny, 1},
    {kPow, "pow", 2, kAny, 60},
    {kAnd, "and", 2, kIntegers, 1},
    {kOr, "or", 2, kIntegers, 1},
    {kXor, "xor", 2, kIntegers, 1},
    {kShiftLeft, "shift_left", 2, kIntegers, 1},
    {kShiftRight, "shift_right", 2, kIntegers, 1},
    {kEqual, "equal", 2, kAny, 1},
    {kLess, "less", 2, kAny, 1},
    {kLessEqual, "less_equal", 2, kAny, 1},
    {kNot, "not", 1, kIntegers, 1},
    {kNeg, "neg", 1, kAny, 1},
    {kAbs, "abs", 1, kAny, 1},
    {kFloor, "floor", 1, kFloats, 1},
    {kCeil, "ceil", 1, kFloats, 1},
    {kRound, "round", 1, kFloats, 1},
    {kSqrt, "sqrt", 1, kFloats, 6},
    {kExp, "exp", 1, kFloats, 14},
    {kExpm1, "expm1", 1, kFloats, 40},
    {kLog, "log", 1, kFloats, 20},
    {kLog1p, "log1p", 1, kFloats, 40},
    {kErf, "erf", 1, kFloats, 20},
    {kSin, "sin", 1, kFloats, 40},
    {kCos, "cos", 1, kFloats, 40},
    {kTan, "tan", 1, kFloats, 40},
    {kAsin, "asin", 1, kFloats, 40},
    {kAcos, "acos", 1, kFloats, 40},
    {kAtan, "atan", 1, kFloats, 40},
    {kSinh, "sinh", 1, kFloats, 40},
    {kCosh, "cosh", 1, kFloats, 40},
    {kTanh, "tanh", 1, kFloats, 20},
    {kAsinh, "asinh", 1, kFloats, 40},
    {kAcosh, "acosh", 1, kFloats, 40},
    {kAtanh, "atanh", 1, kFloats, 40},
    {kSelect, "select", 3, kAny, 1},
    {kCast, "cast", 1, kAny, 1},
    {kBitcast, "bitcast", 1, kAny, 0},
    {kErfc, "erfc", 1, kFloats, 20},
});
static_assert(kFunctions.size() == static_cast<size_t>(kErfc) + 1);

}  // namespace

std::string to_string(DType type) {
  return std::string(kTypes[static_cast<size_t>(type)].name);
}
int byte_size(DType type) {
  return kTypes[static_cast<size_t>(type)].bytes;
}
bool is_float(DType type) {
  return kTypes[static_cast<size_t>(type)].kind == Kind::kFloat;
}
bool is_signed_integer(DType type) {
  return kTypes[static_cast<size_t>(type)].kind == Kind::kSigned;
}

DType compute_type(DType stored) {
  return kTypes[static_cast<size_t>(stored)].computed_as;
}

std::optional<DType> dtype_named(std::string_view name) {
  for (size_t code = 0; code < kTypes.size(); ++code) {
    if (kTypes[code].name == name) return static_cast<DType>(code);
  }
  return std::nullopt;
}

const FunctionInfo& info_of(Fn function) {
  return kFunctions[static_cast<size_t>(function)];
}

std::optional<Fn> function_named(std::string_view name) {
  for (const FunctionInfo& info : kFunctions) {
    if (info.name == name) return info.function;
  }
  return std::nullopt;
}

}  // namespace tecc
