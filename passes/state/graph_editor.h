// The frame of a pass that changes what a graph gives, also inside the branches that give it.
#pragma once

#include "passes/graph/rewrite_graph.h"

namespace tecc {

class GraphEditor {
 public:
  virtual ~GraphEditor() = default;

 protected:
  explicit GraphEditor(const Graph& graph) : users_(find_users(graph.main)) {}

  /// New values for a node's results, of any types, or nothing to keep the node.
  virtual std::optional<Values> edit(const Node& node) = 0;
  /// The region's new results. A null one is dropped. Both branches of an `if` must drop the same,
  /// and agree on a size that changes.
  virtual Values finish(const Region& region) = 0;

  /// The nodes and results of the main region, whose parameters the caller has added.
  Region rebuild_main(const Region& main);

  /// If a result of `region` comes from an `if` in it and serves nothing else, its number there.
  std::optional<size_t> place_in_branches(const Region& region, Value result) const;

  const std::vector<const Node*>& users_of(Value value) const { return users_.at(value); }
  Builder& builder() { return rewriting_.builder; }
  Rewriting& rewriting() { return rewriting_; }

 private:
  Region rebuild_inner(const Region& region);
  Values rebuild(const Node& node);
  Values rebuild_if(const Node& node, std::vector<Region> branches);

  Users users_;
  Rewriting rewriting_;
};

bool is_in(const Region& region, const Node* node);

}  // namespace tecc
