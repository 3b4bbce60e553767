// The numbers behind the codes of 8-bit floats and sub-byte types.
#pragma once

#include "frontend/element_type.h"
#include "ir/graph/builder.h"

namespace tecc {

bool is_integer(ElementType type);
/// The values of an integer type of up to 32 bits.
Interval range_of(ElementType type);

/// The number that a code stands for, as an f32 or i32. An uncoded element stays as it is.
Expr decode(Coding coding, Expr code);

struct Rounding {
  /// Whether a float that is too large becomes the largest finite one.
  bool saturates = true;
  /// Before opset 24, the formats without infinity or negative zero took infinity to NaN.
  bool saturates_infinity = true;
  /// For powers of two: "up", "down" or "nearest".
  std::string mode = "up";
};

/// `number` as an element of any type.
Expr encode(ElementType type, Expr number, const Rounding& rounding = {});

/// All codes as one run of bytes.
Value pack_codes(Builder& builder, Value codes, int bits);

}  // namespace tecc
