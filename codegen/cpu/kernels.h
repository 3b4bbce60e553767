// The cpu target's kernels, a file for each family.
#pragma once

#include "ir/strategy.h"
#include "ir/sweeps.h"

namespace tecc::cpu {

void lower_sweeps(KernelBuilder& kernel, const Sweeps& sweeps, const Target& target);

std::vector<KernelPlan> plan_matmul(const Node& node, const Target& target);
std::vector<KernelPlan> plan_conv(const Node& node, const Target& target);
std::vector<KernelPlan> plan_depthwise(const Node& node, const Target& target);
std::vector<KernelPlan> plan_attention(const Node& node, const Target& target);

}  // namespace tecc::cpu
