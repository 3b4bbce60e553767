#include "passes/plan/expand_recurrences.h"

#include "ir/ops/recurrent.h"
#include "passes/graph/rewrite_graph.h"

namespace tecc {

Graph expand_recurrences(const Graph& graph, const std::function<bool(const Node&)>& is_supported) {
  return rewrite_graph(graph, [&](Rewriting& rewriting, const Node& node) -> std::optional<Values> {
    if (!node.is("recurrent") || is_supported(node)) return std::nullopt;
    return add_as_loops(rewriting.builder,
                        Recurrence::of(rewriting[node.operands], node.attributes));
  });
}

}  // namespace tecc
