#include "passes/state/graph_editor.h"

#include <algorithm>

#include "ir/ops/ops.h"

namespace tecc {

bool is_in(const Region& region, const Node* node) {
  return std::ranges::any_of(region.nodes, [&](const auto& own) { return own.get() == node; });
}

std::optional<size_t> GraphEditor::place_in_branches(const Region& region, Value result) const {
  const Node* node = result.producer();
  if (!is_produced_by(result, "if") || !is_in(region, node) || users_.at(result).size() != 1) {
    return std::nullopt;
  }
  Indices sizes = symbols_bound_by(*node);
  std::erase_if(sizes, [&](Index size) { return !mentions_any(size, result.shape()); });
  bool is_measured = false;
  const auto look_at = [&](const Node& other) {
    for (const Index index : indices_in(other)) is_measured |= mentions_any(index, sizes);
  };
  for (const auto& other : region.nodes) {
    if (other.get() == node) continue;
    look_at(*other);
    for (const Region& inner : other->regions) for_each_node(inner, look_at);
  }
  size_t place = 0;
  while (node->result(place) != result) ++place;
  return is_measured ? std::nullopt : std::optional(place);
}

Region GraphEditor::rebuild_main(const Region& main) {
  for (const auto& node : main.nodes) {
    const Values results = rebuild(*node);
    for (size_t k = 0; k < results.size(); ++k) rewriting_.new_values[node->result(k)] = results[k];
  }
  return builder().end_region(finish(main));
}

Region GraphEditor::rebuild_inner(const Region& region) {
  builder().begin_region();
  for (const auto& parameter : region.parameters) {
    rewriting_.new_values[Value(*parameter)] =
        builder().add_parameter(parameter->type, parameter->name);
  }
  return rebuild_main(region);
}

Values GraphEditor::rebuild(const Node& node) {
  std::vector<Region> regions;
  for (const Region& region : node.regions) regions.push_back(rebuild_inner(region));
  builder().set_origin(node.origins, node.results.empty() ? "" : node.results[0].name);
  if (auto edited = edit(node)) return *std::move(edited);
  if (node.is("if")) return rebuild_if(node, std::move(regions));
  const Values operands = rewriting_[node.operands];
  if (node.is("view")) return builder().add("view", operands, node.attributes);
  return builder().append(node.op->name, operands, node.attributes, std::move(regions));
}

Values GraphEditor::rebuild_if(const Node& node, std::vector<Region> branches) {
  Values results = branches[0].results;
  Shape shapes;
  for (size_t k = 0; k < results.size(); ++k) {
    for (int axis = 0; results[k] && axis < results[k].rank(); ++axis) {
      const auto has_changed = [&](size_t side) {
        return branches[side].results[k].dim(axis) != node.regions[side].results[k].dim(axis);
      };
      const bool is_new = has_changed(0) || has_changed(1);
      shapes.push_back(is_new ? results[k].dim(axis) : node.result(k).dim(axis));
    }
  }
  for (Region& branch : branches) std::erase(branch.results, Value());
  Attributes attributes = node.attributes;
  attributes["shapes"] = shapes;
  const Values kept = builder().append("if", {}, attributes, std::move(branches));
  auto next = kept.begin();
  for (Value& result : results) result = result ? *next++ : Value();
  return results;
}

}  // namespace tecc
