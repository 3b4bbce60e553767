#pragma once

#include "ir/loop/kernel.h"

namespace tecc::cuda {

/// Adds the shuffles, and between warps the shared memory and barriers, that a kAllReduce
/// amounts to. `threads` are the variables of the block's x, y and z. All threads must get here.
/// The order of combining is fixed, and every thread gets the same bits.
void lower_all_reduce(KernelBuilder& kernel, const Stmt& all_reduce, const Indices& threads);

}  // namespace tecc::cuda
