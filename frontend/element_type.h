// ONNX's element types. Those that the IR has no arithmetic for are held as one u8 code each.
#pragma once

#include "ir/graph/model.h"

namespace tecc {

/// ONNX's code for strings, which are no element type here.
inline constexpr int kStringCode = 8;

enum class Coding : uint8_t {
  kNone,
  kE4M3FN,
  kE4M3FNUZ,
  kE5M2,
  kE5M2FNUZ,
  kE8M0,
  kE2M3,
  kE3M2,
  kE2M1,
  kInt4,
  kUInt4,
  kInt2,
  kUInt2
};

struct ElementType {
  DType dtype = DType::kF32;
  Coding coding = Coding::kNone;

  bool operator==(const ElementType&) const = default;
};

/// The type with a `TensorProto.DataType` code, unless it is a string, complex or unknown.
std::optional<ElementType> find_element_type(int64_t onnx_code);
/// The same, but refuses what it does not find.
ElementType element_type(int64_t onnx_code);
int onnx_code_of(ElementType type);
/// As ONNX spells it.
std::string to_string(ElementType type);
/// The width in a packed tensor.
int bits_of(ElementType type);
TensorSpec spec_of(std::string name, ElementType type, const Shape& shape);

}  // namespace tecc
