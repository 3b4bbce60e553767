// The GPU's tile code: one block of a GEMM, with its pipelined main loop, split-K and epilogue.
#pragma once

#include "codegen/cuda/tiles/instructions.h"
#include "codegen/cuda/tiles/tile.h"
#include "ir/schedule/tile_code.h"

namespace tecc::cuda {

std::unique_ptr<TileCode> tensorize(const BlockedGemm& gemm, const Target& target);

/// How a block's b gets into shared memory, for a b that is not stored as the instruction takes it.
struct EncodedTile {
  std::function<void(Index k_tile)> fill;
  std::function<Expr(Index column, Index k)> element;  // of the tile in hand
};
using TileDecoder = std::function<EncodedTile(const ThreadBlock& threads, Index batch,
                                              const Span& columns, int64_t step_k)>;

/// For the mma.sync and fma families.
std::unique_ptr<TileCode> tensorize_encoded(const BlockedGemm& gemm, const Target& target,
                                            TileDecoder decoder);

/// How many blocks share the `steps` of K in a launch of `tiles`. Where it is above 1, the launch
/// has at most a block for each multiprocessor.
Index count_splits(Index tiles, Index steps, int64_t most, Index multiprocessors);

/// Whether a block of that size has only four warps, which issue wgmma together.
bool fits_one_warpgroup(const Instruction& instruction, int64_t rows, int64_t columns);

}  // namespace tecc::cuda
