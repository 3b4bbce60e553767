#include "passes/state/fold_grouped_heads.h"

#include "ir/graph/tensor_ops.h"
#include "ir/ops/ops.h"
#include "passes/graph/rewrite_graph.h"

namespace tecc {
namespace {

enum Operand : uint8_t { kQueries, kKeys, kValues, kBias };

const std::vector<int> kSwapHeadsAndQueries{0, 1, 3, 2, 4};

/// How many neighbouring heads are the same one.
int64_t count_repeats(Value x) {
  if (!is_produced_by(x, "view")) return 1;
  const std::vector<Factor>& heads = view_of(*x.producer()).dims[1];
  return heads.empty() || heads.back().stride != 0 ? 1 : heads.back().extent.constant().value_or(1);
}

Value without_repeats(Rewriting& rewriting, Value x) {
  View view = view_of(*x.producer());
  view.dims[1].pop_back();
  return rewriting.builder.view(rewriting[x.producer()->operands[0]], view);
}

/// A position's heads lie side by side, which keeps a causal mask in the order of the rows.
Value fold(Builder& builder, Value x, int64_t repeats, Index queries) {
  if (x.dim(1) == 1 && x.dim(2) == 1 && queries != 1) return x;
  const Index groups = x.dim(1) == 1 ? 1 : floordiv(x.dim(1), repeats);
  const Value whole = broadcast_to(builder, x, {x.dim(0), groups * repeats, queries, x.dim(3)});
  const Value apart = reshape(builder, whole, {x.dim(0), groups, repeats, queries, x.dim(3)});
  return reshape(builder, transpose(builder, apart, kSwapHeadsAndQueries),
                 {x.dim(0), groups, queries * repeats, x.dim(3)});
}

}  // namespace

Graph fold_grouped_heads(const Graph& graph) {
  return rewrite_graph(graph, [](Rewriting& rewriting, const Node& node) -> std::optional<Values> {
    if (!node.is("attention") || node.result().rank() != 4) return std::nullopt;
    const Shape& shape = node.result().shape();
    const int64_t repeats = count_repeats(node.operands[kKeys]);
    if (repeats == 1 || repeats != count_repeats(node.operands[kValues])) return std::nullopt;

    Builder& builder = rewriting.builder;
    Values operands = rewriting[node.operands];
    for (size_t k = 0; k < operands.size(); ++k) {
      operands[k] = k == kKeys || k == kValues ? without_repeats(rewriting, node.operands[k])
                                               : fold(builder, operands[k], repeats, shape[2]);
    }
    const Value folded = builder.append("attention", operands, node.attributes)[0];
    const Value apart =
        reshape(builder, folded, {shape[0], folded.dim(1), shape[2], repeats, shape[3]});
    return Values{reshape(builder, transpose(builder, apart, kSwapHeadsAndQueries), shape)};
  });
}

}  // namespace tecc
