#pragma once

// X(name, expression of x and y, error bound in units in the last place for float, for double).
// clang-format off
#define TECC_MATHS_FUNCTIONS(X)      \
  X(acos, acos(x), 2, 2)             \
  X(acosh, acosh(x), 4, 3)           \
  X(asin, asin(x), 2, 2)             \
  X(asinh, asinh(x), 3, 3)           \
  X(atan, atan(x), 2, 2)             \
  X(atan2, atan2(x, y), 3, 2)        \
  X(atanh, atanh(x), 3, 2)           \
  X(cbrt, cbrt(x), 1, 1)             \
  X(cos, cos(x), 2, 2)               \
  X(cosh, cosh(x), 2, 1)             \
  X(erf, erf(x), 2, 2)               \
  X(erfc, erfc(x), 4, 5)             \
  X(exp, exp(x), 2, 1)               \
  X(exp2, exp2(x), 2, 1)             \
  X(expm1, expm1(x), 1, 1)           \
  X(hypot, hypot(x, y), 3, 2)        \
  X(log, log(x), 1, 1)               \
  X(log1p, log1p(x), 1, 1)           \
  X(log2, log2(x), 1, 1)             \
  X(pow, pow(x, y), 4, 2)            \
  X(remainder, remainder(x, y), 0, 0)\
  X(sin, sin(x), 2, 2)               \
  X(sinh, sinh(x), 3, 2)             \
  X(tan, tan(x), 4, 2)               \
  X(tanh, tanh(x), 2, 1)
// clang-format on
