// Tiles of matrices in shared memory, and how they get there.
#pragma once

#include "codegen/cuda/gpus.h"

namespace tecc::cuda {

/// What one copy moves, and one row of an ldmatrix.
inline constexpr int64_t kChunkBytes = 16;
/// A line of chunks covers all banks once.
inline constexpr int64_t kChunksPerLine = 8;

inline int64_t chunk_of(DType type) {
  return kChunkBytes / byte_size(type);
}
inline int64_t line_of(DType type) {
  return kChunksPerLine * chunk_of(type);
}
inline Index round_up(Index size, int64_t unit) {
  return ceildiv(size, unit) * unit;
}

/// One axis of a block's tile of a matrix.
struct Span {
  Index first;  // a multiple of `length`
  int64_t length;
  Index limit;  // the size of the whole matrix, which the tile may reach past
};

/// How much of it exists, in 32 bits whatever the sizes have.
Index count_within(KernelBuilder& kernel, const Span& span);

/// The threads of a block.
struct ThreadBlock {
  Index thread;

  int64_t size() const { return thread.extent().value(); }
  Index warp() const { return floordiv(thread, kWarpSize); }
  Index lane() const { return mod(thread, kWarpSize); }
  /// Shares out `count` items, neighbouring ones to neighbouring threads.
  void share(KernelBuilder& kernel, int64_t count, int64_t most_unrolled,
             const std::function<void(Index)>& body) const;
};

/// Rows of whole lines. The swizzle XORs a chunk's number with its row's, so that the same chunk
/// of eight neighbouring rows lies in different banks. It is wgmma's 128-byte swizzle.
struct Tile {
  const Buffer* buffer;
  int64_t rows;
  int64_t length;

  static Tile allocate(KernelBuilder& kernel, std::string name, DType type, int64_t rows,
                       int64_t length);
  DType type() const { return buffer->type; }
  Index address(Index row, Index k) const;
};

/// An element of a matrix, which is zero unless it `exists`. Only then may `value` be evaluated.
struct Element {
  Expr exists;
  Expr value;
};

using TileSource = std::function<Element(Index row, Index k)>;

/// Whether runs of `element(k)` are aligned chunks of `type` in memory. `length` is k's extent.
bool lies_in_chunks(DType type, Index length, const std::function<Element(Index)>& element);

/// Uses asynchronous copies where the source lies in chunks, and coalesced loads otherwise.
void fill_tile(KernelBuilder& kernel, const ThreadBlock& threads, const Tile& tile,
               const TileSource& source);

}  // namespace tecc::cuda
