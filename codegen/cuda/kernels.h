// The cuda target's kernels, a file for each family.
#pragma once

#include "ir/strategy.h"
#include "ir/sweeps.h"

namespace tecc::cuda {

/// The floats that a thread moves with one instruction.
inline constexpr int64_t kLanes = 4;

void lower_sweeps(KernelBuilder& kernel, const Sweeps& sweeps);

}  // namespace tecc::cuda
