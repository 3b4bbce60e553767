/* What the generated host function needs, and the base of what cpu kernels need. */
#ifndef TECC_RUNTIME_KERNEL_HOST_H
#define TECC_RUNTIME_KERNEL_HOST_H

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "runtime/program.h"

#define TECC_INLINE static inline __attribute__((always_inline, unused))

#include "runtime/kernel/scalar.h"

/* Arithmetic on byte counts, where -1 stands for an overflow and spreads. */

TECC_INLINE int64_t size_product(int64_t a, int64_t b) {
  int64_t product;
  return a < 0 || b < 0 || __builtin_mul_overflow(a, b, &product) ? -1 : product;
}

TECC_INLINE int64_t size_max(int64_t a, int64_t b) {
  return a < 0 || b < 0 ? -1 : max_index(a, b);
}

/* The next power of two, but at least 64 and at most `most`. */
TECC_INLINE int64_t size_ceiling(int64_t size, int64_t most) {
  int64_t ceiling = 64;
  while (ceiling < size && ceiling <= INT64_MAX / 2) ceiling *= 2;
  return min_index(max_index(ceiling, size), most);
}

/* Where the next buffer may start after one of `bytes` at `offset`. */
TECC_INLINE int64_t end_of(int64_t offset, int64_t bytes) {
  if (offset < 0 || bytes < 0 || bytes > INT64_MAX - TECC_ALIGNMENT - offset) return -1;
  return (offset + bytes + TECC_ALIGNMENT - 1) / TECC_ALIGNMENT * TECC_ALIGNMENT;
}

#endif
