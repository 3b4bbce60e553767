// The cuda target's kernels, a file for each family.
#pragma once

#include "ir/loop/sweeps.h"
#include "ir/schedule/strategy.h"

namespace tecc::cuda {

/// These shape their blocks for a GPU with so many `multiprocessors`.
void lower_pointwise(KernelBuilder& kernel, const Sweeps& sweeps, int64_t multiprocessors);
void lower_rows(KernelBuilder& kernel, const Sweeps& sweeps, int64_t multiprocessors);

/// The name of a configuration that has variants. Tuning files hold it.
inline constexpr const char* kChosenInEachRun = "chosen in each run";

std::vector<KernelPlan> plan_matmul(const Node& node, const Target& target);
std::vector<KernelPlan> plan_few_rows(const Node& node, const Target& target);
std::vector<KernelPlan> plan_cublas(const Node& node, const Target& target);
std::vector<KernelPlan> plan_conv(const Node& node, const Target& target);
std::vector<KernelPlan> plan_depthwise(const Node& node, const Target& target);
std::vector<KernelPlan> plan_integer_gemm(const Node& node, const Target& target);
std::vector<KernelPlan> plan_quantized_matmul(const Node& node, const Target& target);
std::vector<KernelPlan> plan_attention(const Node& node, const Target& target);
std::vector<KernelPlan> plan_radix_select(const Node& node, const Target& target);
std::vector<KernelPlan> plan_recurrent(const Node& node, const Target& target);

}  // namespace tecc::cuda
