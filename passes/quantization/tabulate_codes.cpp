#include "passes/quantization/tabulate_codes.h"

#include <algorithm>

#include "ir/eval/batch_evaluator.h"
#include "ir/eval/evaluator.h"
#include "ir/graph/tensor_ops.h"
#include "ir/ops/ops.h"
#include "ir/ops/quantized.h"
#include "passes/graph/rewrite_graph.h"

namespace tecc {
namespace {

constexpr int64_t kCodeCount = 256;
// As `cost_of` counts. Changing the scale, with a clip or a leaky ReLU between, costs less.
constexpr int64_t kLeastTabulatedCost = 22;
constexpr size_t kMostNodes = 32;

/// The pointwise nodes that make a value from one tensor of codes and single numbers.
struct Chain {
  Value codes;
  std::vector<const Node*> nodes;  // each after its operands
};

bool depends_only_on_operands(const Node& node) {
  return traits_of(node).is_pointwise && !is_lazy(node) &&
         !contains(pointwise_body(node), [](Expr part) {
           return part->kind == ExprKind::kIndex || part->kind == ExprKind::kFault;
         });
}

class ChainFinder {
 public:
  /// In the graph's order.
  const Chain* add(const Node& node) {
    if (!depends_only_on_operands(node)) return nullptr;
    Chain chain;
    for (const Value operand : node.operands) {
      if (uniform_number(operand)) continue;
      const Chain part = chains_.contains(operand) ? chains_.at(operand) : Chain{operand};
      if (!is_byte(part.codes.dtype()) || (chain.codes && chain.codes != part.codes))
        return nullptr;
      chain.codes = part.codes;
      for (const Node* earlier : part.nodes) {
        if (std::ranges::count(chain.nodes, earlier) == 0) chain.nodes.push_back(earlier);
      }
    }
    chain.nodes.push_back(&node);
    if (!chain.codes || chain.codes.shape() != node.result().shape() ||
        chain.nodes.size() > kMostNodes) {
      return nullptr;
    }
    return &(chains_[node.result()] = std::move(chain));
  }

 private:
  std::map<Value, Chain> chains_;
};

/// By the bits of a code. Each entry takes an i32, which vectors can gather.
Tensor tabulate(const Chain& chain) {
  const Indices at = make_variables({kCodeCount});
  std::vector<Tensor> tables{
      evaluate_elements(chain.codes.dtype(), at, cast(chain.codes.dtype(), at[0]), {})};
  Values tabulated{chain.codes};
  const auto entry = [&](Value value) {
    const DType type = compute_type(value.dtype());
    const auto found = std::ranges::find(tabulated, value);
    return found == tabulated.end()
               ? constant_expr(type, constant_data(strip_views(value)).at(0))
               : operand_expr(static_cast<int>(found - tabulated.begin()), type, at);
  };
  for (const Node* node : chain.nodes) {
    const Expr element = replace_operands(
        pointwise_body(*node), [&](int operand, auto&&) { return entry(node->operands[operand]); });
    tables.push_back(evaluate_elements(node->result().dtype(), at, element, tables));
    tabulated.push_back(node->result());
  }
  return evaluate_elements(DType::kI32, at, cast(DType::kI32, entry(tabulated.back())), tables);
}

}  // namespace

Graph tabulate_codes(const Graph& graph, const FusionOptions& options) {
  ChainFinder finder;
  return rewrite_graph(graph, [&](Rewriting& rewriting, const Node& node) -> std::optional<Values> {
    const Chain* chain = finder.add(node);
    if (chain == nullptr || !node.is("quantize") || !is_byte(node.result().dtype())) {
      return std::nullopt;
    }
    int64_t cost = 0;
    std::set<std::string> origins;
    for (const Node* member : chain->nodes) {
      cost += cost_of(pointwise_body(*member));
      origins.insert(member->origins.begin(), member->origins.end());
    }
    if (cost < kLeastTabulatedCost || options.objection_to(origins) ||
        options.forces_any(origins)) {
      return std::nullopt;
    }

    Builder& builder = rewriting.builder;
    builder.set_origin({origins.begin(), origins.end()}, node.result().name());
    const Value table = builder.constant(tabulate(*chain));
    const auto look_up = [&](const Indices& at, const Reader& read) {
      const Expr bits = cast(DType::kU8, read(rewriting[chain->codes], at));
      return cast(node.result().dtype(),
                  with_index(bits, kCodeCount, [&](Index code) { return read(table, {code}); }));
    };
    return Values{compute(builder, node.result().type(), look_up)};
  });
}

}  // namespace tecc
