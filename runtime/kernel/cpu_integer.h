/* Vectors of TECC_LANES integers. Each takes a lane of 32 bits, so that it lines up with a float,
 * and the narrower types are narrow only in memory. */
#ifndef TECC_RUNTIME_KERNEL_CPU_INTEGER_H
#define TECC_RUNTIME_KERNEL_CPU_INTEGER_H

#include "runtime/kernel/cpu_vector.h"

typedef vbool vi32;
typedef vi32 vi16, vu16, vi8, vu8;
typedef char vbytes __attribute__((vector_size(4 * TECC_LANES)));

/* The same numbers, as they lie in memory. */
typedef vi32 stored_vi32;
typedef int16_t stored_vi16 __attribute__((vector_size(2 * TECC_LANES)));
typedef uint16_t stored_vu16 __attribute__((vector_size(2 * TECC_LANES)));
typedef int8_t stored_vi8 __attribute__((vector_size(TECC_LANES)));
typedef uint8_t stored_vu8 __attribute__((vector_size(TECC_LANES)));

/* gcc widens a vector in several steps, where one instruction does it. */
#if defined(TECC_AVX512) || defined(TECC_AVX2)
#define TECC_WIDEN(instruction, wide, narrow) \
  __asm__(instruction " %1, %0" : "=v"(wide) : "m"(narrow))
#else
#define TECC_WIDEN(instruction, wide, narrow) \
  for (int lane = 0; lane < TECC_LANES; ++lane) (wide)[lane] = (narrow)[lane]
#endif

#define TECC_NARROW_LOAD(type, T, instruction)                      \
  TECC_INLINE vi32 load_v##type(const T* source) {                  \
    vi32 wide = {0};                                                \
    TECC_WIDEN(instruction, wide, *(const T(*)[TECC_LANES])source); \
    return wide;                                                    \
  }

TECC_NARROW_LOAD(i8, int8_t, "vpmovsxbd")
TECC_NARROW_LOAD(u8, uint8_t, "vpmovzxbd")
TECC_NARROW_LOAD(i16, int16_t, "vpmovsxwd")
TECC_NARROW_LOAD(u16, uint16_t, "vpmovzxwd")

TECC_INLINE vi32 load_vi32(const int32_t* source) {
  vi32 a;
  memcpy(&a, source, sizeof a);
  return a;
}

TECC_INLINE stored_vu8 low_bytes(vi32 a) {
  stored_vu8 bytes;
#if defined(TECC_AVX512)
  __asm__("vpmovdb %1, %0" : "=v"(bytes) : "v"(a));
#elif defined(TECC_AVX2)
  const vi32 every_fourth = (vi32){0} + 0x0c080400;
  const vi32 halves = (vi32)__builtin_ia32_pshufb256((vbytes)a, (vbytes)every_fourth);
  const vi32 joined = __builtin_ia32_permvarsi256(halves, (vi32){0, 4});
  memcpy(&bytes, &joined, sizeof bytes);
#else
  bytes = __builtin_convertvector(__builtin_convertvector(a, stored_vu16), stored_vu8);
#endif
  return bytes;
}

#define TECC_LOW_HALVES(a) __builtin_convertvector(a, stored_vu16)

TECC_INLINE vi32 select_vi32(vbool condition, vi32 a, vi32 b) {
  return (condition & a) | (~condition & b);
}

TECC_INLINE vi32 min_vi32(vi32 a, vi32 b) {
#if defined(TECC_AVX512) || defined(TECC_AVX2)
  __asm__("vpminsd %2, %1, %0" : "=v"(a) : "v"(a), "v"(b));
  return a;
#else
  return select_vi32(a < b, a, b);
#endif
}

TECC_INLINE vi32 max_vi32(vi32 a, vi32 b) {
#if defined(TECC_AVX512) || defined(TECC_AVX2)
  __asm__("vpmaxsd %2, %1, %0" : "=v"(a) : "v"(a), "v"(b));
  return a;
#else
  return select_vi32(a < b, b, a);
#endif
}

/* Casts between integers wrap around. */
TECC_INLINE vi32 vi32_from_vi32(vi32 a) {
  return a;
}

TECC_INLINE vi16 vi16_from_vi32(vi32 a) {
  return (vi32)((vbits)a << 16) >> 16;
}

TECC_INLINE vu16 vu16_from_vi32(vi32 a) {
  return a & 0xffff;
}

TECC_INLINE vi8 vi8_from_vi32(vi32 a) {
  return (vi32)((vbits)a << 24) >> 24;
}

TECC_INLINE vu8 vu8_from_vi32(vi32 a) {
  return a & 0xff;
}

TECC_INLINE vf32 vf32_from_vi32(vi32 a) {
  return __builtin_convertvector(a, vf32);
}

/* Of a float that is known to be an integer in range. */
TECC_INLINE vi32 exact_integer_vi32(vf32 a) {
  return __builtin_convertvector(a, vi32);
}

TECC_INLINE int32_t exact_integer_i32(float a) {
  return (int32_t)a;
}

/* Casts from floats saturate, and NaN gives 0. */
TECC_INLINE vi32 saturate_vf32(vf32 a, float least, float greatest) {
  /* A maximum keeps its first operand rather than a NaN. */
  const vf32 number = least == 0 ? a : (vf32)((vbool)a & (a == a));
  const vf32 raised = at_least_vf32(splat_vf32(least), number);
  return exact_integer_vi32(at_most_vf32(raised, splat_vf32(greatest)));
}

TECC_INLINE vi32 vi32_from_vf32(vf32 a) {
  const float largest_that_fits = 0x1.fffffep30F;
  return saturate_vf32(a, -0x1p31F, largest_that_fits) | ((a > largest_that_fits) & INT32_MAX);
}

/* Doubles hold the quotient well enough to truncate it. A divisor of 0 gives 0. */
TECC_INLINE vi32 quotient_vi32(vi32 a, vi32 b) {
  const vbool is_plain = (b != 0) & (b != -1);
  const vf64 divisor = __builtin_convertvector(select_vi32(is_plain, b, (vi32){0} + 1), vf64);
  const vi32 quotient = __builtin_convertvector(__builtin_convertvector(a, vf64) / divisor, vi32);
  return select_vi32(is_plain, quotient, (vi32)(0 - (vbits)a) & b);
}

#define TECC_INTEGER_VECTORS(type, T, narrow)                                   \
  TECC_INLINE vi32 splat_v##type(T a) {                                         \
    return (vi32){0} + (int32_t)a;                                              \
  }                                                                             \
  TECC_INLINE vi32 load_first_v##type(const T* source, int64_t count) {         \
    T lanes[TECC_LANES] = {0};                                                  \
    memcpy(lanes, source, count * sizeof(T));                                   \
    return load_v##type(lanes);                                                 \
  }                                                                             \
  TECC_INLINE void store_first_v##type(T* target, vi32 a, int64_t count) {      \
    const stored_v##type stored = (stored_v##type)narrow(a);                    \
    memcpy(target, &stored, count * sizeof(T));                                 \
  }                                                                             \
  TECC_INLINE void store_v##type(T* target, vi32 a) {                           \
    store_first_v##type(target, a, TECC_LANES);                                 \
  }                                                                             \
  TECC_INLINE vi32 add_v##type(vi32 a, vi32 b) {                                \
    return v##type##_from_vi32((vi32)((vbits)a + (vbits)b));                    \
  }                                                                             \
  TECC_INLINE vi32 sub_v##type(vi32 a, vi32 b) {                                \
    return v##type##_from_vi32((vi32)((vbits)a - (vbits)b));                    \
  }                                                                             \
  TECC_INLINE vi32 mul_v##type(vi32 a, vi32 b) {                                \
    return v##type##_from_vi32((vi32)((vbits)a * (vbits)b));                    \
  }                                                                             \
  TECC_INLINE vi32 div_v##type(vi32 a, vi32 b) {                                \
    return v##type##_from_vi32(quotient_vi32(a, b));                            \
  }                                                                             \
  TECC_INLINE vi32 rem_v##type(vi32 a, vi32 b) {                                \
    return (vi32)((vbits)a - (vbits)quotient_vi32(a, b) * (vbits)b) & (b != 0); \
  }                                                                             \
  TECC_INLINE vi32 neg_v##type(vi32 a) {                                        \
    return sub_v##type((vi32){0}, a);                                           \
  }                                                                             \
  TECC_INLINE vi32 not_v##type(vi32 a) {                                        \
    return v##type##_from_vi32(~a);                                             \
  }                                                                             \
  TECC_INLINE vi32 abs_v##type(vi32 a) {                                        \
    return select_vi32(a < 0, neg_v##type(a), a);                               \
  }                                                                             \
  TECC_INLINE vi32 shift_left_v##type(vi32 a, vi32 b) {                         \
    return v##type##_from_vi32((vi32)((vbits)a << (vbits)(b & 31)));            \
  }                                                                             \
  TECC_INLINE vi32 shift_right_v##type(vi32 a, vi32 b) {                        \
    return a >> (b & 31);                                                       \
  }

#define TECC_NARROW_VECTORS(type, T, narrow, least, greatest)        \
  TECC_INTEGER_VECTORS(type, T, narrow)                              \
  TECC_INLINE vi32 v##type##_from_vf32(vf32 a) {                     \
    return saturate_vf32(a, least, greatest);                        \
  }                                                                  \
  TECC_INLINE vi32 select_v##type(vbool condition, vi32 a, vi32 b) { \
    return select_vi32(condition, a, b);                             \
  }                                                                  \
  TECC_INLINE vi32 min_v##type(vi32 a, vi32 b) {                     \
    return min_vi32(a, b);                                           \
  }                                                                  \
  TECC_INLINE vi32 max_v##type(vi32 a, vi32 b) {                     \
    return max_vi32(a, b);                                           \
  }

TECC_INTEGER_VECTORS(i32, int32_t, vi32_from_vi32)
TECC_NARROW_VECTORS(i16, int16_t, TECC_LOW_HALVES, INT16_MIN, INT16_MAX)
TECC_NARROW_VECTORS(u16, uint16_t, TECC_LOW_HALVES, 0, UINT16_MAX)
TECC_NARROW_VECTORS(i8, int8_t, low_bytes, INT8_MIN, INT8_MAX)
TECC_NARROW_VECTORS(u8, uint8_t, low_bytes, 0, UINT8_MAX)

TECC_INLINE int32_t reduce_add_vi32(vi32 a) {
  if (TECC_LANES > 8) a = add_vi32(a, (vi32)TECC_SWAP_LANES((vf32)a, 8));
  if (TECC_LANES > 4) a = add_vi32(a, (vi32)TECC_SWAP_LANES((vf32)a, 4));
  a = add_vi32(a, (vi32)TECC_SWAP_LANES((vf32)a, 2));
  return add_vi32(a, (vi32)TECC_SWAP_LANES((vf32)a, 1))[0];
}

/* The same as rounding, adding the zero point and casting, in fewer instructions. */
TECC_INLINE vu8 nearest_code_vu8(vu8 zero_point, vf32 a) {
  const vf32 least = vf32_from_vi32(-zero_point);
  a = at_most_vf32(at_least_vf32(least, a), least + UINT8_MAX);
#if defined(TECC_AVX512) || defined(TECC_AVX2)
  vi32 steps;
  __asm__("vcvtps2dq %1, %0" : "=v"(steps) : "v"(a));
#else
  const vf32 rounder = splat_vf32(0x1.8p23F);
  const vi32 steps = (vi32)(a + rounder) - (vi32)rounder;
#endif
  return steps + zero_point;
}

TECC_INLINE uint8_t nearest_code_u8(uint8_t zero_point, float a) {
  return u8_from_f32(round_f32(a) + (float)zero_point);
}

TECC_INLINE vi32 gather_vi32(vu8 code, const int32_t* table) {
  vi32 found = {0};
#if defined(TECC_AVX512) && !defined(__clang__)
  found = __builtin_ia32_gathersiv16si(found, table, code, -1, sizeof *table);
#elif defined(TECC_AVX2) && !defined(__clang__)
  found = __builtin_ia32_gathersiv8si(found, table, code, splat_vi32(-1), sizeof *table);
#else
  for (int lane = 0; lane < TECC_LANES; ++lane) found[lane] = table[code[lane]];
#endif
  return found;
}

TECC_INLINE int32_t gather_i32(uint8_t code, const int32_t* table) {
  return table[code];
}

/* One of 16 floats, by the low four bits of each lane. */
TECC_INLINE vf32 look_up_vf32(vi32 code, const float* table) {
#if defined(TECC_AVX512)
  vf32 found;
  __asm__("vpermps %2, %1, %0" : "=v"(found) : "v"(code), "v"(load_vf32(table)));
  return found;
#elif defined(TECC_AVX2)
  const vf32 low = __builtin_ia32_permvarsf256(load_vf32(table), code);
  const vf32 high = __builtin_ia32_permvarsf256(load_vf32(table + 8), code);
  return __builtin_ia32_blendvps256(low, high, (vf32)((vbits)code << 28));
#else
  vf32 found = {0};
  for (int lane = 0; lane < TECC_LANES; ++lane) found[lane] = table[code[lane] & 15];
  return found;
#endif
}

#endif
