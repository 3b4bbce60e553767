#include "frontend/element_type.h"

#include <dlpack/dlpack.h>

#include <algorithm>
#include <array>

namespace tecc {
namespace {

struct TypeRow {
  int onnx_code;
  std::string_view name;
  ElementType type;
  int bits;
  DLDataTypeCode dlpack_code;
};

using enum DType;
using enum Coding;

constexpr auto kTypes = std::to_array<TypeRow>({
    {1, "float", {kF32}, 32, kDLFloat},
    {2, "uint8", {kU8}, 8, kDLUInt},
    {3, "int8", {kI8}, 8, kDLInt},
    {4, "uint16", {kU16}, 16, kDLUInt},
    {5, "int16", {kI16}, 16, kDLInt},
    {6, "int32", {kI32}, 32, kDLInt},
    {7, "int64", {kI64}, 64, kDLInt},
    {9, "bool", {kBool}, 8, kDLBool},
    {10, "float16", {kF16}, 16, kDLFloat},
    {11, "double", {kF64}, 64, kDLFloat},
    {12, "uint32", {kU32}, 32, kDLUInt},
    {13, "uint64", {kU64}, 64, kDLUInt},
    {16, "bfloat16", {kBF16}, 16, kDLBfloat},
    {17, "float8e4m3fn", {kU8, kE4M3FN}, 8, kDLFloat8_e4m3fn},
    {18, "float8e4m3fnuz", {kU8, kE4M3FNUZ}, 8, kDLFloat8_e4m3fnuz},
    {19, "float8e5m2", {kU8, kE5M2}, 8, kDLFloat8_e5m2},
    {20, "float8e5m2fnuz", {kU8, kE5M2FNUZ}, 8, kDLFloat8_e5m2fnuz},
    {21, "uint4", {kU8, kUInt4}, 4, kDLUInt},
    {22, "int4", {kU8, kInt4}, 4, kDLInt},
    {23, "float4e2m1", {kU8, kE2M1}, 4, kDLFloat4_e2m1fn},
    {24, "float8e8m0", {kU8, kE8M0}, 8, kDLFloat8_e8m0fnu},
    {25, "uint2", {kU8, kUInt2}, 2, kDLUInt},
    {26, "int2", {kU8, kInt2}, 2, kDLInt},
    {27, "float6e2m3", {kU8, kE2M3}, 6, kDLFloat6_e2m3fn},
    {28, "float6e3m2", {kU8, kE3M2}, 6, kDLFloat6_e3m2fn},
});

constexpr int kComplex64Code = 14;
constexpr int kComplex128Code = 15;

const TypeRow& row_of(ElementType type) {
  const auto* row = std::ranges::find(kTypes, type, &TypeRow::type);
  TECC_ASSERT(row != kTypes.end());
  return *row;
}

}  // namespace

std::optional<ElementType> find_element_type(int64_t onnx_code) {
  const auto* row = std::ranges::find(kTypes, onnx_code, &TypeRow::onnx_code);
  return row == kTypes.end() ? std::nullopt : std::optional(row->type);
}

ElementType element_type(int64_t onnx_code) {
  if (const auto type = find_element_type(onnx_code)) return *type;
  if (onnx_code == kStringCode) refuse("tensors of strings are not supported");
  if (onnx_code == kComplex64Code || onnx_code == kComplex128Code) {
    refuse("tensors of complex numbers are not supported");
  }
  refuse(onnx_code, " is not the code of a known element type");
}

int onnx_code_of(ElementType type) {
  return row_of(type).onnx_code;
}

std::string to_string(ElementType type) {
  return std::string(row_of(type).name);
}

int bits_of(ElementType type) {
  return row_of(type).bits;
}

TensorSpec spec_of(std::string name, ElementType type, const Shape& shape) {
  const TypeRow& row = row_of(type);
  if (row.bits == 6) refuse("'", name, "' is ", type, ", which no input or output can be");
  return {std::move(name), static_cast<uint8_t>(row.dlpack_code), static_cast<uint8_t>(row.bits),
          shape};
}

}  // namespace tecc
