#pragma once

#include "tools/sim/driver/objects.h"

// Checks the arguments of a launch or a copy now, and gives what runs it later.
namespace tecc::sim {

NodeWork kernel_work(const CUDA_KERNEL_NODE_PARAMS& parameters);
NodeWork copy_work(const CUDA_MEMCPY3D& parameters);

}  // namespace tecc::sim
