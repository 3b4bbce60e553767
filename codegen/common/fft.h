#pragma once

#include "ir/schedule/strategy.h"

namespace tecc {

std::vector<KernelPlan> plan_fft(const Node& node, const Target& target);

}  // namespace tecc
