/* AMX: dot products of words between tiles of 16 rows of 64 bytes. Without it, each instruction is
 * a plain model of what the processor's manual describes. */
#ifndef TECC_RUNTIME_KERNEL_CPU_AMX_H
#define TECC_RUNTIME_KERNEL_CPU_AMX_H

#include "runtime/kernel/cpu_dot.h"

#if TECC_LANES == 16

enum { kTiles = 8, kTileRows = 16, kTileRowBytes = 64 };

#if defined(__AMX_INT8__) || defined(__AMX_BF16__) || defined(__AMXINT8__) || defined(__AMXBF16__)

#define TECC_DECLARE_TILES
#define TECC_TILE_ZERO(tile) __asm__ volatile("tilezero %%tmm" #tile ::)
#define TECC_TILE_LOAD(tile, source, stride)                                                \
  __asm__ volatile("tileloadd (%0,%1,1), %%tmm" #tile ::"r"(source), "r"((int64_t)(stride)) \
                   : "memory")
#define TECC_TILE_STORE(tile, target, stride)                                                   \
  __asm__ volatile("tilestored %%tmm" #tile ", (%0,%1,1)" ::"r"(target), "r"((int64_t)(stride)) \
                   : "memory")
#define TECC_TILE_DOT(instruction, c, a, b) \
  __asm__ volatile(#instruction " %%tmm" #b ", %%tmm" #a ", %%tmm" #c ::)

TECC_INLINE void configure_tiles(void) {
  static const struct {
    uint8_t palette;
    uint8_t first_row_and_reserved[15];
    uint16_t row_bytes[16];
    uint8_t rows[16];
  } all_whole = {1, {0}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
  __asm__ volatile("ldtilecfg %0" ::"m"(all_whole));
}

/* The operating system saves 8 KB more for a thread until it has done this. */
TECC_INLINE void release_tiles(void) {
  __asm__ volatile("tilerelease" ::);
}

#else

#define TECC_DECLARE_TILES vi32 tiles[kTiles][kTileRows]
#define TECC_TILE_ZERO(tile) memset(tiles[tile], 0, sizeof tiles[tile])
#define TECC_TILE_LOAD(tile, source, stride) \
  for (int row = 0; row < kTileRows; ++row)  \
  memcpy(&tiles[tile][row], (source) + row * (stride), kTileRowBytes)
#define TECC_TILE_STORE(tile, target, stride) \
  for (int row = 0; row < kTileRows; ++row)   \
  memcpy((target) + row * (stride), &tiles[tile][row], kTileRowBytes)
#define TECC_MODEL_tdpbusd(c, a, b) dot_widened_vi32(c, a, b)
#define TECC_MODEL_tdpbf16ps(c, a, b) (vi32) dot_bf16_vf32((vf32)(c), a, b)
#define TECC_TILE_DOT(instruction, c, a, b)      \
  for (int row = 0; row < kTileRows; ++row)      \
    for (int word = 0; word < kTileRows; ++word) \
  tiles[c][row] =                                \
      TECC_MODEL_##instruction(tiles[c][row], splat_vi32(tiles[a][row][word]), tiles[b][word])

TECC_INLINE void configure_tiles(void) {}

TECC_INLINE void release_tiles(void) {}

#endif

/* c = a b for 32 rows and 32 columns, in `steps` of 16 words. Strides are in bytes, and b is a
 * panel with a row of 32 words for each word of K. Each step also fetches `lines` more cache lines,
 * from `ahead` on. */
#define TECC_MULTIPLY_TILES(instruction)                                                         \
  TECC_APART __attribute__((unused)) void multiply_##instruction(                                \
      void* c_start, int64_t c_stride, const void* a_start, int64_t a_stride, const void* panel, \
      int64_t steps, const void* ahead, int64_t lines) {                                         \
    const int64_t b_stride = 2 * kTileRowBytes;                                                  \
    const char* a = (const char*)a_start;                                                        \
    const char* b = (const char*)panel;                                                          \
    char* c = (char*)c_start;                                                                    \
    TECC_DECLARE_TILES;                                                                          \
    keep_stack_aligned();                                                                        \
    TECC_TILE_ZERO(0);                                                                           \
    TECC_TILE_ZERO(1);                                                                           \
    TECC_TILE_ZERO(2);                                                                           \
    TECC_TILE_ZERO(3);                                                                           \
    for (int64_t step = 0; step < steps; ++step) {                                               \
      TECC_TILE_LOAD(4, a, a_stride);                                                            \
      TECC_TILE_LOAD(6, b, b_stride);                                                            \
      TECC_TILE_DOT(instruction, 0, 4, 6);                                                       \
      TECC_TILE_LOAD(7, b + kTileRowBytes, b_stride);                                            \
      TECC_TILE_DOT(instruction, 1, 4, 7);                                                       \
      TECC_TILE_LOAD(5, a + kTileRows * a_stride, a_stride);                                     \
      TECC_TILE_DOT(instruction, 2, 5, 6);                                                       \
      TECC_TILE_DOT(instruction, 3, 5, 7);                                                       \
      for (int64_t line = step * lines; line < (step + 1) * lines; ++line) {                     \
        prefetch((const char*)ahead + line * kTileRowBytes);                                     \
      }                                                                                          \
      a += kTileRowBytes;                                                                        \
      b += kTileRows * b_stride;                                                                 \
    }                                                                                            \
    TECC_TILE_STORE(0, c, c_stride);                                                             \
    TECC_TILE_STORE(1, c + kTileRowBytes, c_stride);                                             \
    TECC_TILE_STORE(2, c + kTileRows * c_stride, c_stride);                                      \
    TECC_TILE_STORE(3, c + kTileRows * c_stride + kTileRowBytes, c_stride);                      \
  }

TECC_MULTIPLY_TILES(tdpbusd)
TECC_MULTIPLY_TILES(tdpbf16ps)

#endif

#endif
