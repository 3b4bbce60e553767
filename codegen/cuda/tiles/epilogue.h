#pragma once

#include "codegen/cuda/tiles/warp_mma.h"

namespace tecc::cuda {

using ResultSink = std::function<void(Index row, Index column, Expr value)>;

/// The shared memory that `write_results` needs at most.
int64_t epilogue_bytes(int64_t rows, int64_t columns);

/// Gives each of the block's accumulators to `out`. They pass through shared
/// memory, so that neighbouring threads write neighbouring elements, whichever way the result is
/// stored.
void write_results(KernelBuilder& kernel, const ThreadBlock& threads, const Accumulators& c,
                   const Span& rows, const Span& columns, const ResultSink& out);

}  // namespace tecc::cuda
