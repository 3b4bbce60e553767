// Signed and unsigned bytes, for instructions that take only one kind.
#pragma once

#include "ir/expr/expr_node.h"

namespace tecc {

/// What is added to a byte's number as it gets the other type.
inline int64_t shift_between(DType from, DType to) {
  return from == to ? 0 : to == DType::kU8 ? 128 : -128;
}

/// A byte in the other type with that shift, or any value cast to a float.
inline Expr in_type(DType type, Expr value) {
  if (is_float(type) || value.type() == type) return cast(type, value);
  const Expr shift = integer_literal(DType::kI32, shift_between(value.type(), type));
  return cast(type, cast(DType::kI32, value) + shift);
}

}  // namespace tecc
