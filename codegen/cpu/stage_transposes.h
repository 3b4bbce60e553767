#pragma once

#include "ir/loop/kernel.h"

namespace tecc::cpu {

/// Where a vector loop runs across the memory that the loop around it runs along, both are tiled,
/// and those loads and stores go through a tile that is transposed as a whole.
Block stage_transposes(const Block& block);

/// Whether `address` runs along `row` and across `column`, and both are long enough for that.
bool is_transposed(Index address, Index row, Index column);

/// Visits the loads that every evaluation of `value` makes.
void for_each_unguarded_load(Expr value, const std::function<void(Expr)>& visitor);

}  // namespace tecc::cpu
