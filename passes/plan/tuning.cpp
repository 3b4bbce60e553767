#include "passes/plan/tuning.h"

#include <algorithm>

#include "ir/eval/weights.h"
#include "ir/ops/ops.h"
#include "ir/text/printer.h"

namespace tecc {
namespace {

/// In a list, sm_90a offers the same choices as sm_90, so they share a file.
std::string hardware_of(const Target& target) {
  std::vector<std::string> archs = target.archs;
  if (archs.size() > 1) std::ranges::replace(archs, "sm_90a", "sm_90");
  return join(archs, ",");
}

}  // namespace

std::string tuning_key(const Node& node, const Target& target) {
  std::vector<std::string> operands;
  for (const Value operand : node.operands) {
    operands.push_back(cat(is_weight(operand) ? "const " : "", operand.type()));
  }
  // What follows a node changes which plans it has, but not how fast each is.
  Node alone{node.op, node.operands, node.attributes};
  alone.attributes.erase(kThresholded);
  alone.attributes.erase(kFullPrecision);
  return cat(hardware_of(target), " ", target.precision, " ", node.op->name, "(", join(operands),
             ")", print_attributes(alone));
}

Pick pick_of(const Choice& choice) {
  return {choice.implementation->name, choice.plan.config};
}

std::string apply_tuning(Choices& choices, const Tuning& tuning, const Registry& registry,
                         const Target& target, const FusionOptions& options) {
  if (tuning.empty()) return "";
  std::set<std::string> notes;
  bool has_any = false;
  for (auto& [node, choice] : choices) {
    const auto wanted = tuning.find(tuning_key(*node, target));
    if (wanted == tuning.end()) continue;
    has_any = true;
    const std::vector<Choice> available = list_choices(*node, registry, target, options);
    const auto picked = std::ranges::find(available, wanted->second, pick_of);
    if (picked == available.end()) {
      notes.insert(cat("the tuned choice is not on offer for ", wanted->first, "\n"));
    } else {
      choice = *picked;
    }
  }
  if (has_any || choices.empty()) return join(notes, "");
  return cat("the tuning file has no choice for these kernels in ", target.precision, " on ",
             join(target.archs, ","), "\n");
}

}  // namespace tecc
