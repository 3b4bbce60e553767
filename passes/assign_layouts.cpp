#include "passes/assign_layouts.h"

#include <algorithm>
#include <numeric>

#include "passes/copy_results.h"

namespace tecc {
namespace {

std::vector<int> row_major(size_t rank) {
  std::vector<int> order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

/// Sorts a member's axes by the outermost loop of the kernel that each depends on.
std::vector<int> order_of_loops(const Group& group, const Member& member) {
  const std::vector<int> loops =
      group.plan.result_order.empty() ? row_major(group.variables.size()) : group.plan.result_order;
  if (member.position == group.variables) return loops;
  std::vector<size_t> depths;
  for (const Index index : member.position) {
    size_t depth = depths.empty() ? 0 : depths.back();  // an axis of size 1 stays where it is
    for (size_t level = loops.size(); level-- > 0;) {
      if (mentions(index, group.variables[loops[level]])) depth = level;
    }
    depths.push_back(depth);
  }
  std::vector<int> order = row_major(depths.size());
  std::ranges::stable_sort(order, {}, [&](int axis) { return depths[axis]; });
  return order;
}

std::vector<int> order_of_inputs(const Group& group, Value value, const FusedGraph& fused) {
  Value largest;
  const auto size = [](Value input) { return input ? typical_value(product(input.shape())) : -1; };
  for (const Value input : group.inputs) {
    if (input.rank() == value.rank() && !is_produced_by(input, "constant") &&
        size(input) > size(largest))
      largest = input;
  }
  const auto order = fused.storage_orders.find(largest);
  return order == fused.storage_orders.end() ? row_major(value.rank()) : order->second;
}

}  // namespace

std::set<Value> values_seen_by_host(const Graph& graph) {
  std::set<Value> values(graph.main.results.begin(), graph.main.results.end());
  for_each_node(graph.main, [&](const Node& node) {
    if (runs_on_host(node)) values.insert(node.operands.begin(), node.operands.end());
    for (const Region& region : node.regions)
      values.insert(region.results.begin(), region.results.end());
  });
  return values;
}

void assign_layouts(const Graph& graph, FusedGraph& fused) {
  const std::set<Value> fixed = values_seen_by_host(graph);
  for (const Group& group : fused.groups) {
    for (const Member& member : group.members) {
      const Value value = member.node->result();
      if (fixed.contains(value)) continue;
      const std::vector<int> order = group.implementation != nullptr
                                         ? order_of_loops(group, member)
                                         : order_of_inputs(group, value, fused);
      if (!std::ranges::is_sorted(order)) fused.storage_orders[value] = order;
    }
  }
}

Index storage_address(const FusedGraph& fused, Value value, const Place& place) {
  const auto order = fused.storage_orders.find(value);
  if (order == fused.storage_orders.end()) return place.address;
  Indices indices;
  Shape shape;
  for (const int axis : order->second) {
    indices.push_back(place.indices[axis]);
    shape.push_back(value.dim(axis));
  }
  return linearize(indices, shape);
}

}  // namespace tecc
