#include "passes/graph/shrink_masks.h"

#include <algorithm>

#include "ir/graph/tensor_ops.h"
#include "ir/ops/ops.h"
#include "passes/graph/rewrite_graph.h"

namespace tecc {
namespace {

constexpr size_t kBias = 3;
// A value that is read twice is expanded twice, so a long chain could take exponential time.
constexpr int kMostExpansions = 64;

/// What fills all of a constant, or a null expression.
Expr only_element(Value value) {
  if (!is_data(value)) return {};
  const Tensor& data = tensor_of(*value.producer());
  const std::string_view bytes(data.data(), data.bytes());
  if (bytes.empty() || !bytes.starts_with(bytes.substr(byte_size(data.dtype())))) return {};
  return constant_expr(compute_type(data.dtype()), data.at(0));
}

/// Writes an element out in terms of the values that are the same for all queries.
class MaskExpander {
 public:
  MaskExpander(Rewriting& rewriting, Index query) : rewriting_(rewriting), query_(query) {}

  Expr element(Value value, const Indices& at, const Reader& read) {
    if (const Expr only = only_element(value); only.exists()) return only;
    const bool varies = std::ranges::any_of(at, [&](Index own) { return mentions(own, query_); });
    if (!varies || !is_cheap(value) || ++expansions_ > kMostExpansions) {
      return read(rewriting_[value], at);
    }
    const Node& node = *value.producer();
    return replace_operands(node.op->compute(node, at), [&](int operand, const Indices& place) {
      return element(node.operands[operand], place, read);
    });
  }

 private:
  /// A compute without operands is a range of positions.
  static bool is_cheap(Value value) {
    const Node* node = value.producer();
    return node != nullptr && (node->is("view") || traits_of(*node).is_pointwise ||
                               (node->is("compute") && node->operands.empty()));
  }

  Rewriting& rewriting_;
  Index query_;
  int expansions_ = 0;
};

std::optional<Value> only_row(Rewriting& rewriting, Value bias) {
  const Index query = Index::variable("query", bias.dim(-2));
  const auto element = [&](Indices at, const Reader& read) {
    at[at.size() - 2] = query;
    return MaskExpander(rewriting, query).element(bias, at, read);
  };
  const auto read_any = [](Value value, const Indices& at) {
    return operand_expr(0, compute_type(value.dtype()), at);
  };
  if (mentions(element(make_variables(bias.shape()), read_any), query)) return std::nullopt;
  TensorType row = bias.type();
  row.shape[bias.rank() - 2] = 1;
  return compute(rewriting.builder, row, element);
}

}  // namespace

Graph shrink_masks(const Graph& graph) {
  return rewrite_graph(graph, [](Rewriting& rewriting, const Node& node) -> std::optional<Values> {
    if (!node.is("attention") || node.operands.size() <= kBias) return std::nullopt;
    const Value bias = node.operands[kBias];
    const auto row = bias.dim(-2) == 1 ? std::nullopt : only_row(rewriting, bias);
    if (!row) return std::nullopt;
    Values operands = rewriting[node.operands];
    operands[kBias] = *row;
    return rewriting.builder.append("attention", operands, node.attributes);
  });
}

}  // namespace tecc
