// The cpu target's kernels, a file for each family.
#pragma once

#include "ir/loop/sweeps.h"
#include "ir/schedule/strategy.h"

namespace tecc::cpu {

void lower_pointwise(KernelBuilder& kernel, const Sweeps& sweeps, const Target& target);
void lower_sweeps(KernelBuilder& kernel, const Sweeps& sweeps, const Target& target);

std::vector<KernelPlan> plan_matmul(const Node& node, const Target& target);
std::vector<KernelPlan> plan_double_gemm(const Node& node, const Target& target);
std::vector<KernelPlan> plan_conv(const Node& node, const Target& target);
std::vector<KernelPlan> plan_winograd(const Node& node, const Target& target);
std::vector<KernelPlan> plan_direct_conv(const Node& node, const Target& target);
std::vector<KernelPlan> plan_pointwise_depthwise(const Node& node, const Target& target);
/// Of an integer_matmul or an integer_conv, or of a matmul or a conv in bf16.
/// Integer weights are packed as for `best`, the highest level of the same library.
std::vector<KernelPlan> plan_dot_gemm(const Node& node, const Target& target, const Target& best);
std::vector<KernelPlan> plan_quantized_matmul(const Node& node, const Target& target);
std::vector<KernelPlan> plan_attention(const Node& node, const Target& target);
/// The variant of that plan for a few queries.
Variant decode_attention(const Node& node, const Target& target);

/// Uses `exp_for_sum` in each division by exp(x) + 1, and keeps in floats what only passes through
/// integers.
Block use_quick_forms(Block block);

}  // namespace tecc::cpu
