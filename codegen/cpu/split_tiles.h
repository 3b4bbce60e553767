#pragma once

#include "ir/loop/kernel.h"
#include "tecc/target.h"

namespace tecc::cpu {

/// Cuts register tiles that were planned for a processor with more or wider registers into strips
/// of columns that fit `target`'s. Its kernels can then use weights that are packed for the other
/// one.
Block split_tiles(const Block& block, const Target& target);

}  // namespace tecc::cpu
