#pragma once

#include "ir/strategy.h"
#include "passes/fusion_options.h"

namespace tecc {

struct Choice {
  const Implementation* implementation;
  KernelPlan plan;
};

using Choices = std::map<const Node*, Choice>;

/// The best implementation that accepts each node. A node that has none runs by its compute.
Choices choose_implementations(const Graph& graph, const Registry& registry, const Target& target,
                               const FusionOptions& options);

}  // namespace tecc
