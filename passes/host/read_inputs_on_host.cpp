#include "passes/host/read_inputs_on_host.h"

#include <algorithm>

#include "ir/graph/tensor_ops.h"
#include "passes/graph/rewrite_graph.h"

namespace tecc {
namespace {

// Keeps the search short in a long chain of scalars.
constexpr int kMostValues = 32;

bool is_input(const Graph& graph, Value value) {
  return std::ranges::any_of(graph.main.parameters,
                             [&](const auto& parameter) { return Value(*parameter) == value; });
}

bool follows_from_inputs(Value value, const Graph& graph, int& budget) {
  if (--budget < 0 || product(value.shape()) != 1) return false;
  if (known_elements(value)) return true;
  const Node* node = value.producer();
  if (node == nullptr) {
    return is_input(graph, value) && !is_float(value.dtype()) && value.dtype() != DType::kU64;
  }
  return (node->is("map") || node->is("view")) &&
         std::ranges::all_of(node->operands, [&](Value operand) {
           return follows_from_inputs(operand, graph, budget);
         });
}

/// With a symbol for each input, the builder folds the nodes into one expression.
Value over_symbols(Rewriting& rewriting, Value value) {
  Builder& builder = rewriting.builder;
  if (known_elements(value)) return rewriting[value];
  const Node* node = value.producer();
  if (node == nullptr) {
    const Index symbol = Index::symbol(value.name(), -kUnbounded);
    builder.add("bind_symbol", {rewriting[value]}, {{"binds", Indices{symbol}}});
    return builder.symbolic(value.type(), {cast(compute_type(value.dtype()), Expr(symbol))});
  }
  Values operands;
  for (const Value operand : node->operands) operands.push_back(over_symbols(rewriting, operand));
  return builder.add(node->op->name, operands, node->attributes)[0];
}

}  // namespace

Graph read_inputs_on_host(const Graph& graph) {
  const auto rule = [&](Rewriting& rewriting, const Node& node) -> std::optional<Values> {
    if (!node.is("bind_symbol") || node.operands.empty()) return std::nullopt;
    const Value source = node.operands[0];
    int budget = kMostValues;
    if (source.producer() == nullptr || known_elements(source) ||
        !follows_from_inputs(source, graph, budget)) {
      return std::nullopt;
    }
    return rewriting.builder.add("bind_symbol", {over_symbols(rewriting, source)}, node.attributes);
  };
  return rewrite_graph(graph, rule);
}

}  // namespace tecc
