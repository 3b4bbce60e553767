#include "passes/plan/assign_layouts.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "passes/graph/copy_results.h"
#include "passes/plan/group_joining.h"

namespace tecc {
namespace {

// An input that is this many times smaller than a result says little about its layout.
constexpr int64_t kMostGrowth = 4;

std::vector<int> row_major(size_t rank) {
  std::vector<int> order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

/// Sorts a member's axes by the outermost loop of the kernel that each depends on.
std::vector<int> order_of_loops(const Group& group, const Member& member, std::vector<int> loops) {
  if (loops.empty()) loops = row_major(group.variables.size());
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

/// Where the group first reads `input`, in memory.
std::optional<Index> address_read(Value input, const Group& group, const FusedGraph& fused) {
  std::optional<Index> address;
  Expander expander(fused, [&](Value value, const Place& place) {
    if (value == input && !address) address = storage_address(fused, value, place);
    return operand_expr(0, value.dtype());
  });
  for (const Member& member : group.members) {
    if (is_row_reduction(*member.node)) {
      expander.read(member.node->operands[0], member.operand_position);
    } else {
      expander.compute(*member.node, member.position);
    }
  }
  return address;
}

/// The loops that walk through `input` in its stored order, if each of them has a stride in it.
std::optional<std::vector<int>> loops_through(Value input, const Group& group,
                                              const FusedGraph& fused) {
  const auto address = address_read(input, group, fused);
  if (!address) return std::nullopt;
  std::vector<int64_t> strides;
  for (const Index variable : group.variables) {
    if (variable == 0) {  // an axis of size 1 stays where it is
      strides.push_back(strides.empty() ? kUnbounded : strides.back());
      continue;
    }
    const auto stride = stride_of(*address, variable);
    if (!stride || *stride == 0) return std::nullopt;
    strides.push_back(std::abs(typical_value(*stride)));
  }
  std::vector<int> loops = row_major(strides.size());
  std::ranges::stable_sort(loops, std::greater(), [&](int loop) { return strides[loop]; });
  return loops;
}

using Orders = std::map<Value, std::vector<int>>;

/// A convolution likes its input stored as it stores its result.
Orders orders_wanted_by_readers(const FusedGraph& fused) {
  Orders wanted;
  for (const Group& group : fused.groups) {
    if (!traits_of(group.root()).reads_in_result_order || group.plan.result_order.empty()) continue;
    wanted.emplace(group.root().operands[0], group.plan.result_order);
  }
  // The groups of a long concat lie as the whole should, or they would set it a bad example.
  for (const Group& group : fused.groups | std::views::reverse) {
    const auto whole = wanted.find(group.members.back().node->result());
    if (group.implementation != nullptr || whole == wanted.end()) continue;
    for (const Value input : group.inputs) {
      if (is_produced_by(input, "concat") && input.rank() == whole->first.rank()) {
        wanted.emplace(input, whole->second);
      }
    }
  }
  return wanted;
}

std::vector<int> order_of_inputs(const Group& group, const Member& member, const FusedGraph& fused,
                                 const Orders& wanted) {
  const Value value = member.node->result();
  Value largest;
  const auto size = [](Value input) { return input ? typical_value(product(input.shape())) : -1; };
  for (const Value input : group.inputs) {
    if (input.rank() == value.rank() && !is_data(input) && size(input) > size(largest))
      largest = input;
  }
  const auto order = fused.storage_orders.find(largest);
  if (order == fused.storage_orders.end()) {
    // An input of this rank that is row-major is best kept so, and copied once by the reader.
    const bool has_example = size(largest) * kMostGrowth >= size(value);
    return has_example || !wanted.contains(value) ? row_major(value.rank()) : wanted.at(value);
  }
  // The input may be read through a transpose, as by a norm over channels.
  const auto loops = loops_through(largest, group, fused);
  return loops ? order_of_loops(group, member, *loops) : order->second;
}

}  // namespace

std::set<Value> values_seen_by_host(const Graph& graph) {
  std::set<Value> values(graph.main.results.begin(), graph.main.results.end());
  for_each_node(graph.main, [&](const Node& node) {
    if (runs_on_host(node)) values.insert(node.operands.begin(), node.operands.end());
    for (const Region& region : node.regions) {
      values.insert(region.results.begin(), region.results.end());
    }
  });
  return values;
}

void assign_layouts(const Graph& graph, FusedGraph& fused) {
  const std::set<Value> fixed = values_seen_by_host(graph);
  const Orders wanted = orders_wanted_by_readers(fused);
  for (const Group& group : fused.groups) {
    for (const Member& member : group.members) {
      const Value value = member.node->result();
      if (fixed.contains(value)) continue;
      const std::vector<int> order = group.implementation != nullptr
                                         ? order_of_loops(group, member, group.plan.result_order)
                                         : order_of_inputs(group, member, fused, wanted);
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
