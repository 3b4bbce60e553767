#pragma once

#include <cstdint>

#include "tecc/expr.h"

namespace tecc {

inline Expr i32(int64_t number) {
  return integer_literal(DType::kI32, number);
}

}  // namespace tecc
