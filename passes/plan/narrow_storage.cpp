#include "passes/plan/narrow_storage.h"

#include <algorithm>
#include <cmath>

#include "ir/eval/weights.h"
#include "ir/ops/state.h"
#include "passes/plan/assign_layouts.h"

namespace tecc {
namespace {

// A larger constant, such as a mask's, might carry a sum out of the range of fp16.
constexpr double kLargestConstant = 1000;

bool is_moderate(double number) {
  return std::abs(number) <= kLargestConstant;
}

bool is_moderate_constant(Value value) {
  const Value source = strip_views(value);
  if (!is_data(source)) return false;
  const Tensor& data = tensor_of(*source.producer());
  for (int64_t address = 0; address < data.size(); ++address) {
    if (!is_moderate(data.number_at(address))) return false;
  }
  return true;
}

/// Whether a node's result is about as large as its operands.
bool keeps_magnitude(const Node& node) {
  const Expr body = pointwise_body(node);
  if (!body.exists()) return traits_of(node).only_moves_elements;
  const auto is_fixed = [&](Expr factor) {
    return factor->kind == ExprKind::kConstant ||
           (factor->kind == ExprKind::kOperand && is_weight(node.operands[factor->number]));
  };
  return !contains(body, [&](Expr part) {
    if (const auto number = as_number(part)) return !is_moderate(*number);
    if (part->kind != ExprKind::kCall) return part->kind != ExprKind::kOperand;
    switch (part->function) {
      case Fn::kAdd:
      case Fn::kSub:
      case Fn::kMin:
      case Fn::kMax:
      case Fn::kNeg:
      case Fn::kAbs: return false;
      case Fn::kMul: return std::ranges::none_of(part->operands, is_fixed);
      default: return true;
    }
  });
}

std::set<Value> find_activations(const Graph& graph, const FusedGraph& fused) {
  std::set<Value> activations;
  for (const Group& group : fused.groups) {
    for (const auto& [operand, port] : group.plan.inputs) {
      if (!port.is_rounded) continue;
      activations.insert({strip_views(group.root().operands[operand]), group.root().result()});
    }
  }
  const auto is_activation = [&](Value value) { return activations.contains(strip_views(value)); };
  const auto is_in_range = [&](Value value) {
    return is_activation(value) || is_moderate_constant(value);
  };
  for_each_node(graph.main, [&](const Node& node) {
    const bool passes_on = runs_in_kernel(node) && keeps_magnitude(node);
    if (passes_on && std::ranges::any_of(node.operands, is_activation) &&
        std::ranges::all_of(node.operands, is_in_range)) {
      activations.insert(node.result());
    }
  });
  return activations;
}

/// Those of kernels that work at full precision.
std::set<Value> operands_needed_exactly(const FusedGraph& fused) {
  std::set<Value> values;
  const auto is_rounded = [](const auto& port) { return port.second.is_rounded; };
  for (const Group& group : fused.groups) {
    if (group.implementation == nullptr || is_in_place(group.root().result()) ||
        std::ranges::any_of(group.plan.inputs, is_rounded)) {
      continue;
    }
    for (const Value operand : group.root().operands) values.insert(strip_views(operand));
  }
  return values;
}

}  // namespace

void narrow_storage(const Graph& graph, Precision precision, FusedGraph& fused) {
  if (precision != Precision::kFp16 && precision != Precision::kBf16) return;
  const DType half = precision == Precision::kFp16 ? DType::kF16 : DType::kBF16;
  const std::set<Value> in_kernels = operands_needed_exactly(fused);
  const std::set<Value> on_host = values_seen_by_host(graph);
  const std::set<Value> activations = find_activations(graph, fused);
  for (size_t state = 0; state < graph.states.size(); ++state) {
    // A recurrent state would gather the rounding of all its steps.
    if (!graph.states[state].growing_axis && !graph.states[state].may_stay) continue;
    const Values values = values_of_state(graph, state);
    const auto is_among = [&](const std::set<Value>& set) {
      return std::ranges::any_of(values, [&](Value value) { return set.contains(value); });
    };
    if (values[0].dtype() != DType::kF32 || !is_among(activations) || is_among(in_kernels))
      continue;
    for (const Value value : values) fused.storage_types[value] = half;
  }
  for (const Value value : activations) {
    const auto writer = fused.group_of.find(value.producer());
    // A kernel that takes no epilogue handles its results' buffers itself.
    if (writer == fused.group_of.end() || !writer->second->plan.takes_epilogue) continue;
    if (value.dtype() != DType::kF32 || in_kernels.contains(value) || on_host.contains(value))
      continue;
    fused.storage_types[value] = half;
  }
}

}  // namespace tecc
