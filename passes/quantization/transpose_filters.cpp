#include "passes/quantization/transpose_filters.h"

#include <algorithm>
#include <numeric>

#include "ir/eval/evaluator.h"
#include "ir/eval/weights.h"
#include "ir/graph/tensor_ops.h"
#include "ir/ops/ops.h"
#include "passes/graph/rewrite_graph.h"

namespace tecc {
namespace {

/// Any other reader would keep the first copy of the codes, and a view might repeat them.
bool is_only_filters(const Node& node, const Users& users) {
  if (!is_lazy(node) || !traits_of(node).is_pointwise || exact_float_type(node.result()) ||
      !std::ranges::all_of(node.operands, is_constant)) {
    return false;
  }
  const auto would_be_copied = [&](Value operand) {
    return operand.shape() == node.result().shape() &&
           (!is_data(operand) || users.at(operand).size() != 1);
  };
  return std::ranges::none_of(node.operands, would_be_copied) &&
         std::ranges::all_of(users.at(node.result()), [&](const Node* user) {
           return user != nullptr && user->is("conv") && user->operands[0] != node.result();
         });
}

}  // namespace

Graph transpose_filters(const Graph& graph) {
  const Users users = find_users(graph.main);
  return rewrite_graph(graph, [&](Rewriting& rewriting, const Node& node) -> std::optional<Values> {
    if (!is_only_filters(node, users)) return std::nullopt;
    Builder& builder = rewriting.builder;
    // As K runs in a GEMM: the window, then the channels.
    std::vector<int> order(node.result().rank());
    std::iota(order.begin(), order.end() - 2, 2);
    order.end()[-2] = 1;
    std::vector<int> back(order.size());
    for (int axis = 0; axis < std::ssize(order); ++axis) back[order[axis]] = axis;

    Values operands;
    for (const Value operand : rewriting[node.operands]) {
      operands.push_back(builder.constant(constant_data(transpose(builder, operand, order))));
    }
    const Value turned = builder.append(node.op->name, operands, node.attributes)[0];
    return Values{transpose(builder, turned, back)};
  });
}

}  // namespace tecc
