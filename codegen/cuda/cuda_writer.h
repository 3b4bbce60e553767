#pragma once

#include "codegen/backend.h"
#include "codegen/cuda/passes/dependent_launch.h"

namespace tecc::cuda {

struct LaunchGeometry {
  Indices grid;
  Indices block;
  int64_t shared_bytes;
  bool needs_sm_90a;  // then the kernel is left out of other images
};

/// Writes a kernel whose vector loops are lowered already as a CUDA C++ function. `early` is
/// null unless the kernel may start before the earlier ones end.
LaunchGeometry write_cuda_kernel(Code& code, const Kernel& kernel, const EarlyStart* early,
                                 FaultTable& faults);

}  // namespace tecc::cuda
