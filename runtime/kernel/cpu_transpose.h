/* Transposes a tile of 32-bit elements, a few vectors at a time. */
#ifndef TECC_RUNTIME_KERNEL_CPU_TRANSPOSE_H
#define TECC_RUNTIME_KERNEL_CPU_TRANSPOSE_H

#include "runtime/kernel/cpu_vector.h"

/* Shuffles are quick within 128 bits, so each such part of a vector is transposed by itself. */
#if defined(TECC_AVX512) || defined(TECC_AVX2)
#define TECC_TRANSPOSED_ROWS 8
#define TECC_IN_EACH_PART(a, b, c, d) a, b, 8 + (c), 8 + (d), 4 + (a), 4 + (b), 12 + (c), 12 + (d)
#else
#define TECC_TRANSPOSED_ROWS 4
#define TECC_IN_EACH_PART(a, b, c, d) a, b, 4 + (c), 4 + (d)
#endif

typedef float quads __attribute__((vector_size(4 * TECC_TRANSPOSED_ROWS)));
typedef int32_t quad_lanes __attribute__((vector_size(4 * TECC_TRANSPOSED_ROWS)));

/* In each part, two lanes of x and two of y. */
#if defined(__clang__)
#define TECC_PICK(x, y, ...) __builtin_shufflevector(x, y, TECC_IN_EACH_PART(__VA_ARGS__))
#else
#define TECC_PICK(x, y, ...) __builtin_shuffle(x, y, (quad_lanes){TECC_IN_EACH_PART(__VA_ARGS__)})
#endif

/* Four elements of a row, and in the second part those of the row four further on. */
TECC_INLINE quads load_quads(const char* row, int64_t row_bytes) {
  quads loaded;
#if TECC_TRANSPOSED_ROWS == 8
  __asm__("vmovups %1, %x0\n\tvinsertf128 $1, %2, %0, %0"
          : "=&x"(loaded)
          : "m"(*(const char (*)[16])row), "m"(*(const char (*)[16])(row + 4 * row_bytes)));
#else
  (void)row_bytes;
  memcpy(&loaded, row, sizeof loaded);
#endif
  return loaded;
}

TECC_INLINE void store_quads(char* target, quads column) {
  memcpy(target, &column, sizeof column);
}

TECC_INLINE void transpose_four_columns(char* target, int64_t target_bytes, const char* source,
                                        int64_t source_bytes) {
  const quads a = load_quads(source, source_bytes);
  const quads b = load_quads(source + source_bytes, source_bytes);
  const quads c = load_quads(source + 2 * source_bytes, source_bytes);
  const quads d = load_quads(source + 3 * source_bytes, source_bytes);
  const quads ab_left = TECC_PICK(a, b, 0, 1, 0, 1);
  const quads cd_left = TECC_PICK(c, d, 0, 1, 0, 1);
  const quads ab_right = TECC_PICK(a, b, 2, 3, 2, 3);
  const quads cd_right = TECC_PICK(c, d, 2, 3, 2, 3);
  store_quads(target, TECC_PICK(ab_left, cd_left, 0, 2, 0, 2));
  store_quads(target + target_bytes, TECC_PICK(ab_left, cd_left, 1, 3, 1, 3));
  store_quads(target + 2 * target_bytes, TECC_PICK(ab_right, cd_right, 0, 2, 0, 2));
  store_quads(target + 3 * target_bytes, TECC_PICK(ab_right, cd_right, 1, 3, 1, 3));
}

/* target[column * target_stride + row] = source[row * source_stride + column]. At the edges the
 * last step overlaps the one before. */
static __attribute__((noinline, unused)) void transpose_words(void* target, int64_t target_stride,
                                                              const void* source,
                                                              int64_t source_stride, int64_t rows,
                                                              int64_t columns) {
#define TECC_TARGET_AT(row, column) ((char*)target + 4 * ((column) * target_stride + (row)))
#define TECC_SOURCE_AT(row, column) ((const char*)source + 4 * ((row) * source_stride + (column)))
  if (rows < TECC_TRANSPOSED_ROWS || columns < 4) {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = 0; column < columns; ++column) {
        memcpy(TECC_TARGET_AT(row, column), TECC_SOURCE_AT(row, column), 4);
      }
    }
    return;
  }
  /* The short side is finished first, so that few cache lines are half used at any time. */
  const bool is_tall = rows > columns;
  const int64_t row_steps = (rows + TECC_TRANSPOSED_ROWS - 1) / TECC_TRANSPOSED_ROWS;
  const int64_t column_steps = (columns + 3) / 4;
  for (int64_t outer = 0; outer < (is_tall ? row_steps : column_steps); ++outer) {
    for (int64_t inner = 0; inner < (is_tall ? column_steps : row_steps); ++inner) {
      const int64_t row =
          min_index((is_tall ? outer : inner) * TECC_TRANSPOSED_ROWS, rows - TECC_TRANSPOSED_ROWS);
      const int64_t column = min_index((is_tall ? inner : outer) * 4, columns - 4);
      transpose_four_columns(TECC_TARGET_AT(row, column), 4 * target_stride,
                             TECC_SOURCE_AT(row, column), 4 * source_stride);
    }
  }
}

#endif
