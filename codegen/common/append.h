#pragma once

#include "ir/schedule/strategy.h"

namespace tecc {

/// Writes just the new rows of an append_in_place.
std::vector<KernelPlan> plan_append(const Node& node, const Target& target);

}  // namespace tecc
