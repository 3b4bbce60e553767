#include "passes/graph/rewrite_graph.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "ir/ops/state.h"

namespace tecc {
namespace {

class Liveness {
 public:
  explicit Liveness(const Graph& graph) {
    for (const TensorSpec& output : graph.outputs) use(output.shape);
    mark(graph.main);
  }

  bool is_live(const Node& node) const { return nodes_.contains(&node); }

 private:
  void use(const Indices& indices) {
    for (const Index index : indices) {
      symbols_.insert(index.polynomial().leaves.begin(), index.polynomial().leaves.end());
    }
  }

  void use(const Values& values) {
    for (const Value value : values) nodes_.insert(value.producer());
  }

  void mark(const Region& region) {
    use(region.results);
    for (const auto& node : std::views::reverse(region.nodes)) {
      const auto is_used = [&](Index symbol) { return symbols_.contains(as_atom(symbol)); };
      if (traits_of(*node).has_effect || commits_state(*node) ||
          std::ranges::any_of(symbols_bound_by(*node), is_used)) {
        nodes_.insert(node.get());
      }
      if (!is_live(*node)) continue;
      use(node->operands);
      use(indices_in(*node));
      for (const Region& inner : node->regions) mark(inner);
    }
  }

  std::set<const Node*> nodes_;
  std::set<const Atom*> symbols_;
};

class Rebuilder {
 public:
  Rebuilder(const Graph& graph, const RewriteRule& rule) : liveness_(graph), rule_(rule) {}

  bool has_rewritten() const { return has_rewritten_; }

  Region rebuild(const Region& region) {
    Builder& builder = rewriting_.builder;
    builder.begin_region();
    for (const auto& parameter : region.parameters) {
      rewriting_.new_values[Value(*parameter)] =
          builder.add_parameter(parameter->type, parameter->name);
    }
    for (const auto& node : region.nodes) {
      if (!liveness_.is_live(*node)) continue;
      const Values results = rebuild(*node);
      for (size_t k = 0; k < node->results.size(); ++k) {
        TECC_ASSERT(results.at(k).type() == node->results[k].type);
        rewriting_.new_values[node->result(k)] = results[k];
      }
    }
    return builder.end_region(rewriting_[region.results]);
  }

 private:
  Values rebuild(const Node& node) {
    Builder& builder = rewriting_.builder;
    std::vector<Region> regions;
    for (const Region& region : node.regions) regions.push_back(rebuild(region));
    builder.set_origin(node.origins, node.results.empty() ? "" : node.results[0].name);
    if (auto replacement = rule_ ? rule_(rewriting_, node) : std::nullopt) {
      has_rewritten_ = true;
      return *std::move(replacement);
    }
    const Values operands = rewriting_[node.operands];
    // A view composes with whatever view a rule has put under it.
    if (node.is("view")) {
      const Value view = builder.add("view", operands, node.attributes)[0];
      has_rewritten_ |= !is_produced_by(view, "view") || view.producer()->operands != operands;
      return {view};
    }
    return builder.append(node.op->name, operands, node.attributes, std::move(regions));
  }

  Liveness liveness_;
  const RewriteRule& rule_;
  Rewriting rewriting_;
  bool has_rewritten_ = false;
};

}  // namespace

Values Rewriting::operator[](const Values& old_values) const {
  Values values;
  for (const Value value : old_values) values.push_back((*this)[value]);
  return values;
}

Graph rewrite_graph(const Graph& graph, const RewriteRule& rule) {
  Rebuilder rebuilder(graph, rule);
  const Graph result{graph.inputs, graph.outputs, rebuilder.rebuild(graph.main), graph.states};
  return rebuilder.has_rewritten() ? remove_dead_nodes(result) : result;
}

Graph remove_dead_nodes(const Graph& graph) {
  return rewrite_graph(graph, nullptr);
}

}  // namespace tecc
