#pragma once

#include "codegen/backend.h"

namespace tecc::cuda {

struct LaunchGeometry {
  Indices grid;
  Indices block;
  int64_t shared_bytes;
  bool needs_sm_90a;  // then the kernel is left out of other images
};

/// Writes a kernel whose vector loops are lowered already as a CUDA C++ function.
LaunchGeometry write_cuda_kernel(Code& code, const Kernel& kernel, FaultTable& faults);

}  // namespace tecc::cuda
