// The plans of the built-in GEMM: which tiling serves which sizes, on which GPUs.
#pragma once

#include "codegen/common/scheduled_gemm.h"

namespace tecc::cuda {

/// The first plan chooses its tiling in each run, as far as the sizes or the GPU are unknown. Each
/// of the others has one tiling for all runs, and only a measurement can prefer it. All store their
/// operands alike.
std::vector<KernelPlan> plan_variants(const GemmForm& form, const Target& target);

}  // namespace tecc::cuda
