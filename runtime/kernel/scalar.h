/* The scalar functions that generated code calls, named <function>_<type>. It is C and CUDA C++.
 * The includer provides the fixed-width integer types, bool, memcpy, the maths library and
 * TECC_INLINE. */
#ifndef TECC_RUNTIME_KERNEL_SCALAR_H
#define TECC_RUNTIME_KERNEL_SCALAR_H

/* Index arithmetic. A divisor below 1, which only empty tensors lead to, counts as 1. */
#define TECC_INDEX_FUNCTIONS(suffix, T, U)                    \
  TECC_INLINE T min_##suffix(T a, T b) {                      \
    return a < b ? a : b;                                     \
  }                                                           \
  TECC_INLINE T max_##suffix(T a, T b) {                      \
    return a > b ? a : b;                                     \
  }                                                           \
  TECC_INLINE T broadcast_##suffix(T a, T b) {                \
    return a == 1 ? b : a;                                    \
  }                                                           \
  TECC_INLINE T xor_##suffix(T a, T b) {                      \
    return a ^ b;                                             \
  }                                                           \
  /* Of a dividend that is not negative. */                   \
  TECC_INLINE T div_##suffix(T a, T d) {                      \
    return (T)((U)a / (U)max_##suffix(d, 1));                 \
  }                                                           \
  TECC_INLINE T rem_##suffix(T a, T d) {                      \
    return (T)((U)a % (U)max_##suffix(d, 1));                 \
  }                                                           \
  TECC_INLINE T floordiv_##suffix(T a, T d) {                 \
    return a < 0 ? ~div_##suffix(~a, d) : div_##suffix(a, d); \
  }                                                           \
  TECC_INLINE T mod_##suffix(T a, T d) {                      \
    return a - floordiv_##suffix(a, d) * max_##suffix(d, 1);  \
  }

TECC_INDEX_FUNCTIONS(index, int64_t, uint64_t)
TECC_INDEX_FUNCTIONS(index32, int32_t, uint32_t)

/* Arithmetic runs in the unsigned type U, where it wraps around. */
#define TECC_INTEGER_FUNCTIONS(suffix, T, U, LEAST, GREATEST)                           \
  TECC_INLINE T add_##suffix(T a, T b) {                                                \
    return (T)((U)a + (U)b);                                                            \
  }                                                                                     \
  TECC_INLINE T sub_##suffix(T a, T b) {                                                \
    return (T)((U)a - (U)b);                                                            \
  }                                                                                     \
  TECC_INLINE T mul_##suffix(T a, T b) {                                                \
    return (T)((U)a * (U)b);                                                            \
  }                                                                                     \
  TECC_INLINE T neg_##suffix(T a) {                                                     \
    return (T)(0 - (U)a);                                                               \
  }                                                                                     \
  TECC_INLINE T not_##suffix(T a) {                                                     \
    return (T) ~(U)a;                                                                   \
  }                                                                                     \
  TECC_INLINE bool is_negative_##suffix(T a) {                                          \
    return (LEAST) != 0 && ((U)a & ~(U)(GREATEST)) != 0;                                \
  }                                                                                     \
  TECC_INLINE bool is_minus_one_##suffix(T a) {                                         \
    return (LEAST) != 0 && a == (T) - 1;                                                \
  }                                                                                     \
  TECC_INLINE T abs_##suffix(T a) {                                                     \
    return is_negative_##suffix(a) ? neg_##suffix(a) : a;                               \
  }                                                                                     \
  TECC_INLINE T min_##suffix(T a, T b) {                                                \
    return a < b ? a : b;                                                               \
  }                                                                                     \
  TECC_INLINE T max_##suffix(T a, T b) {                                                \
    return a > b ? a : b;                                                               \
  }                                                                                     \
  TECC_INLINE T shift_left_##suffix(T a, T b) {                                         \
    return (T)((U)a << ((U)b % (8 * sizeof(U))));                                       \
  }                                                                                     \
  TECC_INLINE T shift_right_##suffix(T a, T b) {                                        \
    return (T)(a >> ((U)b % (8 * sizeof(U))));                                          \
  }                                                                                     \
  TECC_INLINE T div_##suffix(T a, T b) {                                                \
    if (is_minus_one_##suffix(b)) return neg_##suffix(a);                               \
    return b == 0 ? 0 : (T)(a / b);                                                     \
  }                                                                                     \
  TECC_INLINE T rem_##suffix(T a, T b) {                                                \
    return b == 0 || is_minus_one_##suffix(b) ? 0 : (T)(a % b);                         \
  }                                                                                     \
  TECC_INLINE T pow_##suffix(T a, T b) {                                                \
    if (is_negative_##suffix(b) && a != 1 && !is_minus_one_##suffix(a)) return 0;       \
    U power = 1;                                                                        \
    for (U base = (U)a, exponent = (U)b; exponent != 0; exponent >>= 1, base *= base) { \
      if (exponent & 1) power *= base;                                                  \
    }                                                                                   \
    return (T)power;                                                                    \
  }                                                                                     \
  TECC_SATURATING_CAST(suffix, T, f32, float, LEAST, GREATEST)                          \
  TECC_SATURATING_CAST(suffix, T, f64, double, LEAST, GREATEST)

#define TECC_SATURATING_CAST(suffix, T, from, F, LEAST, GREATEST) \
  TECC_INLINE T suffix##_from_##from(F a) {                       \
    if (a >= (F)(GREATEST)) return (GREATEST);                    \
    if (a > (F)(LEAST)) return (T)a;                              \
    return a == a ? (LEAST) : 0;                                  \
  }

TECC_INTEGER_FUNCTIONS(i8, int8_t, uint32_t, -128, 127)
TECC_INTEGER_FUNCTIONS(i16, int16_t, uint32_t, -32768, 32767)
TECC_INTEGER_FUNCTIONS(i32, int32_t, uint32_t, -0x7fffffff - 1, 0x7fffffff)
TECC_INTEGER_FUNCTIONS(i64, int64_t, uint64_t, -0x7fffffffffffffffLL - 1, 0x7fffffffffffffffLL)
TECC_INTEGER_FUNCTIONS(u8, uint8_t, uint32_t, 0, 255)
TECC_INTEGER_FUNCTIONS(u16, uint16_t, uint32_t, 0, 65535)
TECC_INTEGER_FUNCTIONS(u32, uint32_t, uint32_t, 0, 0xffffffffU)
TECC_INTEGER_FUNCTIONS(u64, uint64_t, uint64_t, 0, 0xffffffffffffffffULL)

TECC_INLINE bool min_bool(bool a, bool b) {
  return a && b;
}
TECC_INLINE bool max_bool(bool a, bool b) {
  return a || b;
}

#define TECC_LIBM(name, libm)               \
  TECC_INLINE float name##_f32(float a) {   \
    return libm##f(a);                      \
  }                                         \
  TECC_INLINE double name##_f64(double a) { \
    return libm(a);                         \
  }

TECC_LIBM(abs, fabs)
TECC_LIBM(floor, floor)
TECC_LIBM(ceil, ceil)
TECC_LIBM(round, rint)
TECC_LIBM(sqrt, sqrt)
TECC_LIBM(exp, exp)
TECC_LIBM(expm1, expm1)
TECC_LIBM(log, log)
TECC_LIBM(log1p, log1p)
TECC_LIBM(erf, erf)
TECC_LIBM(erfc, erfc)
TECC_LIBM(sin, sin)
TECC_LIBM(cos, cos)
TECC_LIBM(tan, tan)
TECC_LIBM(asin, asin)
TECC_LIBM(acos, acos)
TECC_LIBM(atan, atan)
TECC_LIBM(sinh, sinh)
TECC_LIBM(cosh, cosh)
TECC_LIBM(tanh, tanh)
TECC_LIBM(asinh, asinh)
TECC_LIBM(acosh, acosh)
TECC_LIBM(atanh, atanh)

#define TECC_FLOAT_FUNCTIONS(suffix, F, U, POW, FMOD)         \
  TECC_INLINE F min_##suffix(F a, F b) {                      \
    return a < b || a != a ? a : b;                           \
  }                                                           \
  TECC_INLINE F max_##suffix(F a, F b) {                      \
    return a > b || a != a ? a : b;                           \
  }                                                           \
  /* The maximum and minimum with a bound that is not NaN. */ \
  TECC_INLINE F at_least_##suffix(F a, F bound) {             \
    return a < bound ? bound : a;                             \
  }                                                           \
  TECC_INLINE F at_most_##suffix(F a, F bound) {              \
    return a > bound ? bound : a;                             \
  }                                                           \
  TECC_INLINE F pow_##suffix(F a, F b) {                      \
    return POW(a, b);                                         \
  }                                                           \
  TECC_INLINE F rem_##suffix(F a, F b) {                      \
    return FMOD(a, b);                                        \
  }                                                           \
  TECC_INLINE U bits_of_##suffix(F a) {                       \
    U bits;                                                   \
    memcpy(&bits, &a, sizeof bits);                           \
    return bits;                                              \
  }                                                           \
  TECC_INLINE F suffix##_from_bits(U bits) {                  \
    F a;                                                      \
    memcpy(&a, &bits, sizeof a);                              \
    return a;                                                 \
  }

TECC_FLOAT_FUNCTIONS(f32, float, uint32_t, powf, fmodf)
TECC_FLOAT_FUNCTIONS(f64, double, uint64_t, pow, fmod)

/* Compilers are told to fuse nothing themselves. Without the instruction, this rounds twice. */
#if defined(__FMA__) || defined(__aarch64__) || defined(__CUDACC__)
#define TECC_FMA(libm, a, b, c) libm(a, b, c)
#else
#define TECC_FMA(libm, a, b, c) ((a) * (b) + (c))
#endif

TECC_INLINE float fma_f32(float a, float b, float c) {
  return TECC_FMA(fmaf, a, b, c);
}

TECC_INLINE double fma_f64(double a, double b, double c) {
  return TECC_FMA(fma, a, b, c);
}

/* The half types are held as their bits. */

TECC_INLINE float f32_from_bf16(uint16_t a) {
  return f32_from_bits((uint32_t)a << 16);
}

TECC_INLINE uint16_t bf16_from_f32(float a) {
  const uint32_t bits = bits_of_f32(a);
  if (a != a) return (uint16_t)(bits >> 16 | 0x40);
  return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

#ifndef TECC_HAS_F16_CONVERSIONS
TECC_INLINE float f32_from_f16(uint16_t a) {
#if defined(__F16C__)
  float wide;
  __asm__("vcvtph2ps %1, %0" : "=x"(wide) : "x"(f32_from_bits(a)));
  return wide;
#else
  const uint32_t magnitude = a & 0x7fffU;
  uint32_t bits = (magnitude << 13) + 0x38000000;
  if (magnitude >= 0x7c00) bits |= 0x7f800000;
  /* No subnormal float takes part, as the caller may have those flushed to zero. */
  if (magnitude < 0x400) bits = bits_of_f32((float)(int32_t)magnitude * 0x1p-24F);
  return f32_from_bits(bits | (a & 0x8000U) << 16);
#endif
}

TECC_INLINE uint16_t f16_from_f32(float a) {
  const uint32_t sign = bits_of_f32(a) >> 16 & 0x8000;
  const uint32_t bits = bits_of_f32(a) & 0x7fffffff;
  if (bits >= 0x47800000) return (uint16_t)(sign | (a != a ? 0x7e00 : 0x7c00));
  /* Adding a half rounds a subnormal result to its last place, which is 2^-24. */
  if (bits < 0x38800000) return (uint16_t)(sign | (bits_of_f32(fabsf(a) + 0.5F) - 0x3f000000));
  return (uint16_t)(sign | (bits - 0x38000000 + 0xfff + (bits >> 13 & 1)) >> 13);
}
#endif

/* Rounds to the odd neighbour, so that rounding again to a half type does not round twice. */
TECC_INLINE float odd_f32_from_f64(double a) {
  const float nearest = (float)a;
  if ((double)nearest == a || a != a) return nearest;
  return f32_from_bits((bits_of_f32(nearest) - (fabs((double)nearest) > fabs(a) ? 1 : 0)) | 1);
}

#endif
