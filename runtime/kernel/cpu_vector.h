/* Vectors of TECC_LANES floats for cpu kernels, on the C compiler's vector extension.
 *
 * The few operations that need an instruction by name use builtins, or assembly where those of gcc
 * and clang differ, since <immintrin.h> takes longer to parse than a small model takes to compile.
 * Each has a portable form. */
#ifndef TECC_RUNTIME_KERNEL_CPU_VECTOR_H
#define TECC_RUNTIME_KERNEL_CPU_VECTOR_H

#include "runtime/kernel/host.h"

typedef float vf32 __attribute__((vector_size(4 * TECC_LANES)));
typedef int32_t vbool __attribute__((vector_size(4 * TECC_LANES))); /* -1 is true */
typedef double vf64 __attribute__((vector_size(8 * TECC_LANES)));   /* only within a function */
typedef float unaligned_vf32 __attribute__((vector_size(4 * TECC_LANES), aligned(4)));

#if TECC_LANES == 16 && defined(__AVX512F__)
#define TECC_AVX512
#elif TECC_LANES == 8 && defined(__AVX2__)
#define TECC_AVX2
#endif
#if defined(TECC_AVX512) || (defined(TECC_AVX2) && defined(__F16C__))
#define TECC_F16C
#endif
#if defined(TECC_AVX512) || (defined(TECC_AVX2) && defined(__FMA__)) || defined(__aarch64__)
#define TECC_HAS_FMA
#endif

#if TECC_LANES == 16
#define TECC_LANE_NUMBERS {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}
#elif TECC_LANES == 8
#define TECC_LANE_NUMBERS {0, 1, 2, 3, 4, 5, 6, 7}
#else
#define TECC_LANE_NUMBERS {0, 1, 2, 3}
#endif

/* Subtracting zero changes no value, not even -0. */
TECC_INLINE vf32 splat_vf32(float a) {
  return a - (vf32){0};
}
TECC_INLINE vbool splat_vbool(bool a) {
  return (vbool){0} - (int32_t)a;
}
TECC_INLINE vbool first_lanes(int64_t count) {
  return (vbool)TECC_LANE_NUMBERS < (int32_t)count;
}

TECC_INLINE vf32 load_vf32(const float* source) {
  return *(const unaligned_vf32*)source;
}
TECC_INLINE void store_vf32(float* target, vf32 a) {
  *(unaligned_vf32*)target = a;
}

/* The other lanes are zero, and their memory is not touched. */
TECC_INLINE vf32 load_first_vf32(const float* source, int64_t count) {
#if defined(TECC_AVX512)
  return __builtin_ia32_loadups512_mask(source, (vf32){0}, (uint16_t)((1U << count) - 1));
#elif defined(TECC_AVX2)
  return __builtin_ia32_maskloadps256((const vf32*)source, first_lanes(count));
#else
  float lanes[TECC_LANES] = {0};
  for (int lane = 0; lane < count; ++lane) lanes[lane] = source[lane];
  return load_vf32(lanes);
#endif
}

TECC_INLINE vf32 load_where(const float* source, vbool mask) {
#if defined(TECC_AVX512)
  const uint16_t bits =
      __builtin_ia32_cmpd512_mask(mask, (vbool){0}, /* not equal */ 4, UINT16_MAX);
  return __builtin_ia32_loadups512_mask(source, (vf32){0}, bits);
#elif defined(TECC_AVX2)
  return __builtin_ia32_maskloadps256((const vf32*)source, mask);
#else
  vf32 lanes = {0};
  for (int lane = 0; lane < TECC_LANES; ++lane) lanes[lane] = mask[lane] ? source[lane] : 0;
  return lanes;
#endif
}

TECC_INLINE void store_first_vf32(float* target, vf32 a, int64_t count) {
#if defined(TECC_AVX512)
  __builtin_ia32_storeups512_mask(target, a, (uint16_t)((1U << count) - 1));
#else
  /* AVX2's masked store is very slow on AMD's processors, so this stores by halves. */
  float lanes[TECC_LANES];
  store_vf32(lanes, a);
  int64_t done = 0;
#pragma GCC unroll 5
  for (int64_t run = TECC_LANES; run > 0; run /= 2) {
    if ((count & run) == 0) continue;
    memcpy(target + done, lanes + done, run * sizeof(float));
    done += run;
  }
#endif
}

TECC_INLINE void prefetch(const void* address) {
  __builtin_prefetch(address, 0, 2);
}
TECC_INLINE void prefetch_near(const void* address) {
  __builtin_prefetch(address, 0, 3);
}

/* A function whose registers are allocated apart from its caller's. */
#define TECC_APART static __attribute__((noinline))

/* Stands first in each function. gcc 12 aligns the stack only for what it addresses directly, and
 * then crashes on aligned moves to a local array that it reaches through a pointer. */
TECC_INLINE void keep_stack_aligned(void) {
#if defined(__x86_64__) && !defined(__clang__)
  vf32 on_stack;
  __asm__ volatile("" : "=m"(on_stack));
#endif
}

/* Stands before a loop that needs all vector registers. Without it, the compiler may keep an
 * epilogue's constants in some and spill a sum, which halves the loop's speed. */
TECC_INLINE void free_vector_registers(void) {
#if defined(__x86_64__)
  __asm__ volatile("" ::
                       : "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8",
                         "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");
#endif
#if defined(TECC_AVX512)
  __asm__ volatile("" ::
                       : "xmm16", "xmm17", "xmm18", "xmm19", "xmm20", "xmm21", "xmm22", "xmm23",
                         "xmm24", "xmm25", "xmm26", "xmm27", "xmm28", "xmm29", "xmm30", "xmm31");
#endif
}

TECC_INLINE vf32 select_vf32(vbool condition, vf32 a, vf32 b) {
#if defined(TECC_AVX2)
  return __builtin_ia32_blendvps256(b, a, (vf32)condition);
#else
  return (vf32)((condition & (vbool)a) | (~condition & (vbool)b));
#endif
}

TECC_INLINE bool in_any_lane(vbool condition) {
#if defined(TECC_AVX512)
  return __builtin_ia32_cmpd512_mask(condition, (vbool){0}, /* not equal */ 4, UINT16_MAX) != 0;
#elif defined(TECC_AVX2)
  return __builtin_ia32_movmskps256((vf32)condition) != 0;
#else
  int32_t any = 0;
  for (int lane = 0; lane < TECC_LANES; ++lane) any |= condition[lane];
  return any != 0;
#endif
}

/* The maximum and minimum, which are `a` if either operand is NaN. */
TECC_INLINE vf32 at_least_vf32(vf32 a, vf32 bound) {
#if defined(TECC_AVX512) || defined(TECC_AVX2)
  __asm__("vmaxps %2, %1, %0" : "=v"(a) : "v"(bound), "v"(a));
  return a;
#else
  return select_vf32(a < bound, bound, a);
#endif
}

TECC_INLINE vf32 at_most_vf32(vf32 a, vf32 bound) {
#if defined(TECC_AVX512) || defined(TECC_AVX2)
  __asm__("vminps %2, %1, %0" : "=v"(a) : "v"(bound), "v"(a));
  return a;
#else
  return select_vf32(a > bound, bound, a);
#endif
}

/* Setting all bits makes a NaN. */
TECC_INLINE vf32 max_vf32(vf32 a, vf32 b) {
  return (vf32)((vbool)at_least_vf32(a, b) | (b != b));
}
TECC_INLINE vf32 min_vf32(vf32 a, vf32 b) {
  return (vf32)((vbool)at_most_vf32(a, b) | (b != b));
}
TECC_INLINE vf32 abs_vf32(vf32 a) {
  return (vf32)((vbool)a & INT32_MAX);
}
TECC_INLINE vf32 add_vf32(vf32 a, vf32 b) {
  return a + b;
}
TECC_INLINE vf32 mul_vf32(vf32 a, vf32 b) {
  return a * b;
}

/* Without the instruction, this rounds twice. */
TECC_INLINE vf32 fma_vf32(vf32 a, vf32 b, vf32 c) {
#if defined(__clang__)
#pragma clang fp contract(on)
  return a * b + c;
#elif defined(TECC_AVX512)
  return __builtin_ia32_vfmaddps512_mask(a, b, c, -1, /* the current rounding */ 4);
#elif defined(TECC_AVX2) && defined(__FMA__)
  return __builtin_ia32_vfmaddps256(a, b, c);
#elif defined(__aarch64__)
  __asm__("fmla %0.4s, %1.4s, %2.4s" : "+w"(c) : "w"(a), "w"(b));
  return c;
#else
  return a * b + c;
#endif
}

#if defined(__clang__)
#define TECC_SWAP_LANES(a, distance)                                                      \
  __extension__({                                                                         \
    vf32 swapped;                                                                         \
    for (int lane = 0; lane < TECC_LANES; ++lane) swapped[lane] = (a)[lane ^ (distance)]; \
    swapped;                                                                              \
  })
#else
#define TECC_SWAP_LANES(a, distance) __builtin_shuffle(a, (vbool)TECC_LANE_NUMBERS ^ (distance))
#endif

#define TECC_REDUCE_LANES(name)                                    \
  TECC_INLINE float reduce_##name##_vf32(vf32 a) {                 \
    if (TECC_LANES > 8) a = name##_vf32(a, TECC_SWAP_LANES(a, 8)); \
    if (TECC_LANES > 4) a = name##_vf32(a, TECC_SWAP_LANES(a, 4)); \
    a = name##_vf32(a, TECC_SWAP_LANES(a, 2));                     \
    return name##_vf32(a, TECC_SWAP_LANES(a, 1))[0];               \
  }

TECC_REDUCE_LANES(add)
TECC_REDUCE_LANES(mul)
TECC_REDUCE_LANES(min)
TECC_REDUCE_LANES(max)

/* Adds lanes that lie `distance` apart. The lower of two gets a's sum, and the higher b's. */
TECC_INLINE vf32 add_pairs_of_lanes(vf32 a, vf32 b, int distance) {
  const vbool is_higher = ((vbool)TECC_LANE_NUMBERS & distance) != 0;
  const vf32 others = select_vf32(is_higher, a, b);
  return select_vf32(is_higher, b, a) + TECC_SWAP_LANES(others, distance);
}

/* Together, four reductions take half the instructions. */
TECC_INLINE void sum_four_vectors(float* sums, const void* vectors) {
  const unaligned_vf32* v = vectors;
  vf32 a =
      add_pairs_of_lanes(add_pairs_of_lanes(v[0], v[1], 1), add_pairs_of_lanes(v[2], v[3], 1), 2);
  if (TECC_LANES > 4) a += TECC_SWAP_LANES(a, 4);
  if (TECC_LANES > 8) a += TECC_SWAP_LANES(a, 8);
  memcpy(sums, &a, 4 * sizeof *sums);
}

/* Vectors that are stored in a half type. */
typedef uint16_t vhalf __attribute__((vector_size(2 * TECC_LANES)));
typedef uint32_t vbits __attribute__((vector_size(4 * TECC_LANES)));

TECC_INLINE vf32 widen_f16(vhalf a) {
  vf32 wide;
#if defined(TECC_F16C)
  __asm__("vcvtph2ps %1, %0" : "=v"(wide) : "vm"(a));
#elif defined(__aarch64__)
  __asm__("fcvtl %0.4s, %1.4h" : "=w"(wide) : "w"(a));
#else
  /* As f32_from_f16 does. */
  const vbits halves = __builtin_convertvector(a, vbits);
  const vbool magnitude = (vbool)(halves & 0x7fff);
  const vbool normal = ((magnitude << 13) + 0x38000000) | ((magnitude >= 0x7c00) & 0x7f800000);
  const vf32 tiny = __builtin_convertvector(magnitude, vf32) * 0x1p-24F;
  wide =
      (vf32)((vbits)select_vf32(magnitude < 0x400, tiny, (vf32)normal) | (halves & 0x8000) << 16);
#endif
  return wide;
}

TECC_INLINE vhalf narrow_f16(vf32 a) {
  vhalf narrow;
#if defined(TECC_F16C)
  __asm__("vcvtps2ph $0, %1, %0" : "=v"(narrow) : "v"(a)); /* to the nearest */
#else
  for (int lane = 0; lane < TECC_LANES; ++lane) narrow[lane] = f16_from_f32(a[lane]);
#endif
  return narrow;
}

TECC_INLINE vf32 widen_bf16(vhalf a) {
#if defined(TECC_AVX512) || defined(TECC_AVX2)
  vbits wide;
  __asm__("vpmovzxwd %1, %0" : "=v"(wide) : "vm"(a));
  return (vf32)(wide << 16);
#else
  return (vf32)(__builtin_convertvector(a, vbits) << 16);
#endif
}

TECC_INLINE vhalf narrow_bf16(vf32 a) {
  const vbits bits = (vbits)a;
  const vbits rounded = bits + 0x7fff + (bits >> 16 & 1);
  const vf32 result = select_vf32(a != a, (vf32)(bits | 0x400000), (vf32)rounded);
  return __builtin_convertvector((vbits)result >> 16, vhalf);
}

#define TECC_HALF_ACCESSES(half)                                                        \
  TECC_INLINE vf32 load_first_##half##_vf32(const uint16_t* source, int64_t count) {    \
    vhalf a = {0};                                                                      \
    memcpy(&a, source, count * sizeof *source);                                         \
    return widen_##half(a);                                                             \
  }                                                                                     \
  TECC_INLINE void store_first_##half##_vf32(uint16_t* target, vf32 a, int64_t count) { \
    const vhalf narrow = narrow_##half(a);                                              \
    memcpy(target, &narrow, count * sizeof *target);                                    \
  }                                                                                     \
  TECC_INLINE vf32 nearest_##half##_vf32(vf32 a) {                                      \
    return widen_##half(narrow_##half(a));                                              \
  }                                                                                     \
  TECC_INLINE float nearest_##half##_f32(float a) {                                     \
    return f32_from_##half(half##_from_f32(a));                                         \
  }                                                                                     \
  TECC_INLINE vf32 load_##half##_vf32(const uint16_t* source) {                         \
    return load_first_##half##_vf32(source, TECC_LANES);                                \
  }                                                                                     \
  TECC_INLINE void store_##half##_vf32(uint16_t* target, vf32 a) {                      \
    store_first_##half##_vf32(target, a, TECC_LANES);                                   \
  }

TECC_HALF_ACCESSES(f16)
TECC_HALF_ACCESSES(bf16)

#endif
