/* Dot products of words. A word is a lane of 32 bits that holds four bytes or two bf16, and each
 * function adds the products of a's parts and b's to the same lane of c.
 *
 * Without its instruction, each is a plain model of what the processor's manual describes. */
#ifndef TECC_RUNTIME_KERNEL_CPU_DOT_H
#define TECC_RUNTIME_KERNEL_CPU_DOT_H

#include "runtime/kernel/cpu_integer.h"

typedef int16_t vpairs __attribute__((vector_size(4 * TECC_LANES)));
typedef uint16_t vpair_bits __attribute__((vector_size(4 * TECC_LANES)));

#if defined(TECC_AVX512) || defined(TECC_AVX2)
#define TECC_X86(instruction, result, a, b) \
  __asm__("v" instruction " %2, %1, %0" : "=v"(result) : "v"(a), "v"(b))
#elif defined(__SSE2__) && TECC_LANES == 4
#define TECC_X86(instruction, result, a, b) \
  __asm__(instruction " %2, %0" : "=x"(result) : "0"((__typeof__(result))(a)), "x"(b))
#endif

TECC_INLINE int32_t load_word(const void* source) {
  int32_t word;
  memcpy(&word, source, sizeof word);
  return word;
}

TECC_INLINE void copy_bytes(void* target, const void* source, int64_t count) {
  memcpy(target, source, count);
}

#if defined(TECC_X86)
/* Without this, the compiler reorders a chain of additions, and runs out of registers. */
TECC_INLINE vi32 in_order(vi32 sums) {
  __asm__("" : "+v"(sums));
  return sums;
}
#endif

/* The even and the odd bytes, widened to 16 bits. */
TECC_INLINE vpairs even_bytes(vi32 a, bool is_signed) {
  return is_signed ? (vpairs)((vpair_bits)a << 8) >> 8 : (vpairs)a & 0xff;
}

TECC_INLINE vpairs odd_bytes(vi32 a, bool is_signed) {
  return is_signed ? (vpairs)a >> 8 : (vpairs)((vpair_bits)a >> 8);
}

/* Adds the two 16-bit halves of each lane of `pairs` to c. */
TECC_INLINE vi32 sum_pairs_vi32(vi32 c, vi32 pairs) {
#if defined(TECC_X86)
  TECC_X86("pmaddwd", pairs, pairs, (vpairs){0} + 1);
  return add_vi32(c, pairs);
#elif defined(__aarch64__)
  __asm__("sadalp %0.4s, %1.8h" : "+w"(c) : "w"(pairs));
  return c;
#else
  return add_vi32(c, vi16_from_vi32(pairs) + (pairs >> 16));
#endif
}

TECC_INLINE vi32 dot_widened(vi32 c, vi32 a, bool is_a_signed, vi32 b) {
#if defined(TECC_X86)
  vi32 even;
  vi32 odd;
  TECC_X86("pmaddwd", even, even_bytes(a, is_a_signed), even_bytes(b, true));
  TECC_X86("pmaddwd", odd, odd_bytes(a, is_a_signed), odd_bytes(b, true));
  return in_order(add_vi32(c, even + odd));
#else
  /* One product of bytes fits in 16 bits. */
  c = sum_pairs_vi32(c, (vi32)(even_bytes(a, is_a_signed) * even_bytes(b, true)));
  return sum_pairs_vi32(c, (vi32)(odd_bytes(a, is_a_signed) * odd_bytes(b, true)));
#endif
}

/* Unsigned bytes times signed ones, on any processor. */
TECC_INLINE vi32 dot_widened_vi32(vi32 c, vi32 a, vi32 b) {
  return dot_widened(c, a, false, b);
}

/* Unsigned bytes times signed ones, added to two sums of 16 bits in each lane. The caller makes
 * sure that they fit, as the instruction would saturate. */
TECC_INLINE vi32 dot_pairs_vi32(vi32 pairs, vi32 a, vi32 b) {
  vpair_bits products;
#if defined(TECC_X86) && defined(__SSSE3__)
  TECC_X86("pmaddubsw", products, a, b);
  products = (vpair_bits)in_order((vi32)(products + (vpair_bits)pairs));
#else
  products = (vpair_bits)(even_bytes(a, false) * even_bytes(b, true)) + (vpair_bits)pairs +
             (vpair_bits)(odd_bytes(a, false) * odd_bytes(b, true));
#endif
  return (vi32)products;
}

/* Each byte counts as unsigned, once `flip` has been applied to it by exclusive or. */
TECC_INLINE int32_t sum_bytes(const uint8_t* bytes, int64_t count, uint8_t flip) {
  const uint64_t ones = 0x0101010101010101;
  const uint64_t low_bytes = 0x00ff00ff00ff00ff;
  int64_t done = 0;
  int32_t total = 0;
  if (count >= (int64_t)sizeof(vi32)) {
    vi32 totals = {0};
    for (; done + (int64_t)sizeof(vi32) <= count; done += sizeof(vi32)) {
      vi32 words;
      memcpy(&words, bytes + done, sizeof words);
      words ^= (int32_t)(flip * ones);
      totals = sum_pairs_vi32(totals, (vi32)(even_bytes(words, false) + odd_bytes(words, false)));
    }
    total = reduce_add_vi32(totals);
  }
  /* What is left fits in four sums of 16 bits, which a product then adds up. */
  uint64_t sums = 0;
  for (; done + (int64_t)sizeof sums <= count; done += sizeof sums) {
    uint64_t eight;
    memcpy(&eight, bytes + done, sizeof eight);
    eight ^= flip * ones;
    sums += (eight & low_bytes) + (eight >> 8 & low_bytes);
  }
  total += (int32_t)(sums * 0x0001000100010001 >> 48);
  for (; done < count; ++done) total += bytes[done] ^ flip;
  return total;
}

TECC_INLINE int32_t sum_unsigned_bytes(const uint8_t* bytes, int64_t count) {
  return sum_bytes(bytes, count, 0);
}

TECC_INLINE int32_t sum_signed_bytes(const int8_t* bytes, int64_t count) {
  return sum_bytes((const uint8_t*)bytes, count, 0x80) - 0x80 * (int32_t)count;
}

/* Unsigned bytes times signed ones. */
TECC_INLINE vi32 dot_vnni_vi32(vi32 c, vi32 a, vi32 b) {
#if defined(TECC_AVX512) && defined(__AVX512VNNI__)
  __asm__("vpdpbusd %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));
  return c;
#elif defined(TECC_AVX2) && defined(__AVXVNNI__)
  __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(c) : "x"(a), "x"(b));
  return c;
#else
  return dot_widened(c, a, false, b);
#endif
}

/* Signed bytes times signed ones. */
TECC_INLINE vi32 dot_signed_vi32(vi32 c, vi32 a, vi32 b) {
#if defined(__ARM_FEATURE_DOTPROD)
  __asm__("sdot %0.4s, %1.16b, %2.16b" : "+w"(c) : "w"(a), "w"(b));
  return c;
#else
  return dot_widened(c, a, true, b);
#endif
}

TECC_INLINE vf32 dot_bf16_vf32(vf32 c, vi32 a, vi32 b) {
#if defined(TECC_AVX512) && defined(__AVX512BF16__)
  __asm__("vdpbf16ps %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));
  return c;
#else
  c = fma_vf32((vf32)(a & ~0xffff), (vf32)(b & ~0xffff), c);
  return fma_vf32((vf32)((vbits)a << 16), (vf32)((vbits)b << 16), c);
#endif
}

/* c = a b, for 6 rows of `depth` doubles and a panel of TECC_LANES columns. */
static __attribute__((noinline, unused)) void multiply_doubles(double* c, const double* a,
                                                               const double* b, int64_t depth) {
  enum { kRows = 6, kLanes = TECC_LANES / 2 };
  typedef double doubles __attribute__((vector_size(8 * kLanes), aligned(8)));
  keep_stack_aligned();
  doubles sums[kRows][2] = {{{0}}};
  for (int64_t k = 0; k < depth; ++k) {
    const doubles* row_of_b = (const doubles*)(b + k * TECC_LANES);
#pragma GCC unroll 6
    for (int row = 0; row < kRows; ++row) {
      sums[row][0] += a[row * depth + k] * row_of_b[0];
      sums[row][1] += a[row * depth + k] * row_of_b[1];
    }
  }
#pragma GCC unroll 6
  for (int row = 0; row < kRows; ++row) {
    ((doubles*)c)[2 * row] = sums[row][0];
    ((doubles*)c)[2 * row + 1] = sums[row][1];
  }
}

#endif
