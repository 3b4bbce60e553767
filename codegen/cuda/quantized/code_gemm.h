// The tiled GEMM on quantised codes. A schedule's GEMM is one of floats, so these hand their blocks
// to the tile code themselves.
#pragma once

#include "codegen/cuda/kernels/gemm_tiling.h"

namespace tecc::cuda {

/// Whether it is an integer contraction or a quantized_matmul.
bool multiplies_codes(const Node& node);

/// For integers, the form's a is unsigned bytes and its b signed ones.
KernelPlan plan_tiling_of_codes(const GemmForm& form, const GemmTiling& tiling,
                                const Target& target);

}  // namespace tecc::cuda
