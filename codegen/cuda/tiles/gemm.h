// The GPU's tile code: one block of a GEMM, with its pipelined main loop, split-K and epilogue.
#pragma once

#include "ir/schedule/tile_code.h"

namespace tecc::cuda {

std::unique_ptr<TileCode> tensorize(const BlockedGemm& gemm, const Target& target);

/// How many blocks share the `steps` of K in a launch of `tiles`. Where it is above 1, the launch
/// has at most a block for each multiprocessor.
Index count_splits(Index tiles, Index steps, int64_t most, Index multiprocessors);

}  // namespace tecc::cuda
