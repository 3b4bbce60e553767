#include "ir/graph/verifier.h"

#include <set>

#include "ir/ops/state.h"

namespace tecc {
namespace {

/// The variables that the node's own attributes introduce.
Indices variables_bound_in(const Node& node) {
  Indices variables = node.is("compute") ? node.attribute<Indices>("axes") : Indices{};
  for (const auto& [name, attribute] : node.attributes) {
    const Expr* expr = std::get_if<Expr>(&attribute);
    if (expr == nullptr) continue;
    visit(*expr, [&](Expr part) {
      for (const Index variable : bound_variables(part)) variables.push_back(variable);
    });
  }
  return variables;
}

class Verifier {
 public:
  void verify_graph(const Graph& graph) {
    if (graph.inputs.size() + graph.states.size() != graph.main.parameters.size() ||
        graph.outputs.size() != graph.main.results.size()) {
      refuse("the signature does not match the graph");
    }
    for (const TensorSpec& input : graph.inputs) define(input.shape);
    for (const StateSpec& state : graph.states) define(state.tensor.shape);
    if (!graph.states.empty()) define({state_capacity()});
    verify_region(graph.main);
  }

 private:
  void define(const Indices& symbols) {
    for (const Index symbol : symbols) symbols_.insert(as_atom(symbol));
  }

  void check_defined(const Values& values) const {
    for (const Value value : values) {
      if (!values_.contains(value)) {
        refuse("the value '", value.name(), "' is used where it is not defined");
      }
    }
  }

  void verify_region(const Region& region) {
    for (const auto& parameter : region.parameters) values_.emplace(*parameter);
    for (const auto& node : region.nodes) {
      try {
        verify_node(*node);
      } catch (const UserError& error) {
        refuse(node->op->name, " from ", node->origins, ": ", error.what());
      }
    }
    check_defined(region.results);
    for (const auto& parameter : region.parameters) values_.erase(Value(*parameter));
    for (const auto& node : region.nodes) {
      for (const ValueInfo& result : node->results) values_.erase(Value(result));
      for (const Index symbol : symbols_bound_by(*node)) symbols_.erase(as_atom(symbol));
    }
  }

  void verify_node(const Node& node) {
    check_defined(node.operands);
    define(symbols_bound_by(node));
    for (const Region& region : node.regions) verify_region(region);
    const Indices variables = variables_bound_in(node);
    for (const Index index : indices_in(node)) {
      for (const Atom* leaf : index.polynomial().leaves) {
        if (!symbols_.contains(leaf) && !mentions_any(index_of(leaf), variables)) {
          refuse("'", leaf->name, "' has no value here");
        }
      }
    }
    std::vector<TensorType> types;
    for (const ValueInfo& result : node.results) {
      types.push_back(result.type);
      values_.emplace(result);
    }
    if (types != node.op->infer(node)) {
      refuse("it has the types ", types, ", not ", node.op->infer(node));
    }
  }

  std::set<Value> values_;
  std::set<const Atom*> symbols_;
};

}  // namespace

void verify(const Graph& graph, const std::string& stage) {
  try {
    Verifier().verify_graph(graph);
  } catch (const UserError& error) {
    internal_error("the graph is broken after ", stage, ": ", error.what());
  }
}

}  // namespace tecc
