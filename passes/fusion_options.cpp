#include "passes/fusion_options.h"

#include "tecc/error.h"

namespace tecc {

std::optional<std::string> FusionOptions::objection_to(const std::set<std::string>& nodes) const {
  if (nodes.size() > max_depth) return cat("the fusion depth is limited to ", max_depth);
  for (const std::string& node : nodes) {
    if (nodes.size() > 1 && unfused_nodes.contains(node)) {
      return cat("'", node, "' is kept unfused");
    }
  }
  return std::nullopt;
}

}  // namespace tecc
