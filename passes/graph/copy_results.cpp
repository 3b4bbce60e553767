#include "passes/graph/copy_results.h"

#include <set>

#include "ir/graph/tensor_ops.h"
#include "passes/graph/rewrite_graph.h"

namespace tecc {
namespace {

bool is_written_by_kernel(Value value) {
  return value.producer() != nullptr && runs_in_kernel(*value.producer());
}

/// The scatter or running total that `result` only reshapes, if that could just as well write it.
const Node* reshaped_writer(Value result, const Users& users) {
  if (!is_produced_by(result, "view")) return nullptr;
  const Value source = result.producer()->operands[0];
  const bool takes_shape =
      is_produced_by(source, "scatter") || is_produced_by(source, "cumulative");
  const bool is_reshape = view_of(*result.producer()) == View::dense(result.shape()) &&
                          product(result.shape()) == product(source.shape());
  return takes_shape && is_reshape && users.at(source).size() == 1 ? source.producer() : nullptr;
}

class Copier {
 public:
  explicit Copier(const Region& main) : users_(find_users(main)) {}

  Region rebuild(const Region& region) {
    Builder& builder = rewriting_.builder;
    builder.begin_region();
    for (const auto& parameter : region.parameters) {
      rewriting_.new_values[Value(*parameter)] =
          builder.add_parameter(parameter->type, parameter->name);
    }
    std::set<const Node*> own_nodes;
    for (const auto& node : region.nodes) own_nodes.insert(node.get());
    for (const Value result : region.results) {
      const Node* writer = reshaped_writer(result, users_);
      if (own_nodes.contains(writer)) result_shapes_[writer] = result.shape();
    }
    for (const auto& node : region.nodes) rebuild(*node);
    Values results;
    std::set<Value> taken;
    for (Value result : region.results) {
      const Node* writer = reshaped_writer(result, users_);
      if (own_nodes.contains(writer)) result = writer->result();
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
    if (node.is("view") && result_shapes_.contains(node.operands[0].producer())) {
      rewriting_.new_values[node.result()] = rewriting_[node.operands[0]];
      return;
    }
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
    Attributes attributes = node.attributes;
    if (result_shapes_.contains(&node)) attributes["shape"] = result_shapes_.at(&node);
    const Values results =
        rewriting_.builder.append(node.op->name, operands, attributes, std::move(regions));
    for (size_t k = 0; k < results.size(); ++k) rewriting_.new_values[node.result(k)] = results[k];
  }

  Users users_;
  std::map<const Node*, Shape> result_shapes_;
  Rewriting rewriting_;
};

}  // namespace

Graph copy_results(const Graph& graph) {
  return {graph.inputs, graph.outputs, Copier(graph.main).rebuild(graph.main), graph.states};
}

}  // namespace tecc
