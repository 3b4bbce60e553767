#include "passes/graph/copy_results.h"

#include <set>

#include "ir/graph/tensor_ops.h"
#include "passes/graph/rewrite_graph.h"

namespace tecc {
namespace {

bool is_written_by_kernel(Value value) {
  return value.producer() != nullptr && runs_in_kernel(*value.producer());
}

class Copier {
 public:
  Region rebuild(const Region& region) {
    Builder& builder = rewriting_.builder;
    builder.begin_region();
    for (const auto& parameter : region.parameters) {
      rewriting_.new_values[Value(*parameter)] =
          builder.add_parameter(parameter->type, parameter->name);
    }
    std::set<const Node*> own_nodes;
    for (const auto& node : region.nodes) {
      own_nodes.insert(node.get());
      rebuild(*node);
    }
    Values results;
    std::set<Value> taken;
    for (const Value result : region.results) {
      const bool is_own = own_nodes.contains(result.producer()) && taken.insert(result).second;
      results.push_back(is_own && is_written_by_kernel(result) ? rewriting_[result] : copy(result));
    }
    return builder.end_region(results);
  }

 private:
  Value copy(Value value) {
    rewriting_.builder.set_origin({}, value.name());
    return tecc::copy(rewriting_.builder, rewriting_[value]);
  }

  void rebuild(const Node& node) {
    Values operands;
    for (const Value operand : node.operands) {
      const bool host_has_it = node.is("bind_symbol") && (operand.producer() == nullptr ||
                                                          is_produced_by(operand, "symbolic"));
      const bool needs_copy = runs_on_host(node) && !is_written_by_kernel(operand) && !host_has_it;
      operands.push_back(needs_copy ? copy(operand) : rewriting_[operand]);
    }
    std::vector<Region> regions;
    for (const Region& region : node.regions) regions.push_back(rebuild(region));
    rewriting_.builder.set_origin(node.origins, node.results.empty() ? "" : node.results[0].name);
    const Values results =
        rewriting_.builder.append(node.op->name, operands, node.attributes, std::move(regions));
    for (size_t k = 0; k < results.size(); ++k) rewriting_.new_values[node.result(k)] = results[k];
  }

  Rewriting rewriting_;
};

}  // namespace

Graph copy_results(const Graph& graph) {
  return {graph.inputs, graph.outputs, Copier().rebuild(graph.main), graph.states};
}

}  // namespace tecc
