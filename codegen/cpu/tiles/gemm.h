// The cpu's tile code: one block of a GEMM.
//
// It walks K in steps whose panel of b stays in the L1 cache while the block of a streams from L2,
// and ends with the epilogue. An operand is read in place if it can be, and else copied first.
#pragma once

#include "ir/schedule/tile_code.h"

namespace tecc::cpu {

/// A GEMM with so short a K spends much of its time on the epilogue.
inline constexpr int64_t kLongestShortK = 160;

std::unique_ptr<TileCode> tensorize(const BlockedGemm& gemm, const Target& target);

/// Whether a packed b stays in L2, so that thin blocks of whole rows can stream through memory.
bool stays_in_l2(const GemmSizes& sizes, int64_t tile_n, const Target& target);

/// Whether `element` is a plain load of floats that lie next to one another along `variable`.
bool is_contiguous_load(Expr element, Index variable);

}  // namespace tecc::cpu
