#include "passes/choose_implementations.h"

#include <algorithm>

#include "passes/copy_results.h"

namespace tecc {
namespace {

/// The implementations to try: the one that the user forces, if it is for this op, or else all.
std::vector<const Implementation*> candidates_for(const Node& node, const Registry& registry,
                                                  const Target& target,
                                                  const FusionOptions& options) {
  const auto candidates = registry.find(node.op->name, target.device);
  for (const std::string& origin : node.origins) {
    const auto forced = options.implementations.find(origin);
    if (forced == options.implementations.end()) continue;
    const auto found = std::ranges::find(candidates, forced->second, &Implementation::name);
    if (found != candidates.end()) return {*found};
  }
  return candidates;
}

}  // namespace

Choices choose_implementations(const Graph& graph, const Registry& registry, const Target& target,
                               const FusionOptions& options) {
  Choices choices;
  auto unmet = options.implementations;
  for_each_node(graph.main, [&](const Node& node) {
    for (const Implementation* implementation : candidates_for(node, registry, target, options)) {
      std::vector<KernelPlan> plans = implementation->plan(node, target);
      if (plans.empty()) continue;
      choices.emplace(&node, Choice{implementation, std::move(plans.front())});
      for (const std::string& origin : node.origins) {
        if (unmet.contains(origin) && unmet[origin] == implementation->name) unmet.erase(origin);
      }
      return;
    }
    if (!node.op->compute && !node.is("constant") && !runs_on_host(node)) {
      refuse("no implementation of ", node.op->name, " for ", target.device, " takes ",
             join(node.origins));
    }
  });
  for (const auto& [node, implementation] : unmet) {
    refuse("there is no node '", node, "' that the implementation '", implementation, "' takes on ",
           target.device);
  }
  return choices;
}

}  // namespace tecc
