#include "passes/graph/merge_matmuls.h"

#include <algorithm>

#include "ir/eval/evaluator.h"
#include "ir/graph/tensor_ops.h"
#include "ir/ops/ops.h"
#include "passes/graph/rewrite_graph.h"

namespace tecc {
namespace {

/// A matmul with constant weights, and the addition of its bias if it has one.
struct Projection {
  const Node* matmul;
  const Node* last;
  Value bias;
};

bool is_one_row(Value value, Index width) {
  return value.dim(-1) == width && product(value.shape()) == width;
}

Value bias_added_by(const Node& node, Value sum) {
  if (node.operands.size() != 2 || node.result().type() != sum.type()) return {};
  const DType type = compute_type(sum.dtype());
  const Value other = node.operands[node.operands[0] == sum ? 1 : 0];
  const bool adds = other.dtype() == sum.dtype() &&
                    pointwise_body(node) == operand_expr(0, type) + operand_expr(1, type);
  return adds && is_constant(other) && is_one_row(other, sum.dim(-1)) ? other : Value();
}

/// Whether only attention and recurrent layers read `value`. Other readers might have fused into
/// its kernel, which they cannot do through a slice.
bool has_no_epilogue(Value value, const Users& users) {
  return std::ranges::all_of(users.at(value), [&](const Node* user) {
    if (user == nullptr) return false;
    if (user->is("view")) return has_no_epilogue(user->result(), users);
    return user->is("attention") || user->is("recurrent");
  });
}

std::optional<Projection> match_projection(const Node& node, const Users& users) {
  if (!node.is("matmul") || !is_constant(node.operands[1]) ||
      product(trimmed(node.operands[1].shape(), 0, 2)) != 1) {
    return std::nullopt;
  }
  Projection projection{&node, &node, {}};
  const auto& readers = users.at(node.result());
  if (readers.size() == 1 && readers[0] != nullptr) {
    projection.bias = bias_added_by(*readers[0], node.result());
  }
  if (projection.bias) projection.last = readers[0];
  if (!has_no_epilogue(projection.last->result(), users)) return std::nullopt;
  return projection;
}

using Family = std::vector<Projection>;

std::set<std::string> origins_of(const Family& family) {
  std::set<std::string> origins;
  for (const Projection& member : family) {
    for (const Node* node : {member.matmul, member.last}) {
      origins.insert(node->origins.begin(), node->origins.end());
    }
  }
  return origins;
}

/// Columns side by side. The builder would leave a large concatenation to run time.
Value join_constants(Builder& builder, const Values& parts) {
  Node join{find_op("concat"), parts, {{"axis", Index(parts[0].rank() - 1)}}};
  join.results.push_back({join.op->infer(join)[0], &join});
  std::vector<Tensor> tensors;
  for (const Value part : parts) tensors.push_back(constant_data(part));
  return builder.constant(evaluate_node(join, tensors)[0]);
}

class Merger {
 public:
  Merger(const Graph& graph, const FusionOptions& options) {
    const Users users = find_users(graph.main);
    std::map<Value, Family> by_operand;
    for (const auto& node : graph.main.nodes) {
      if (const auto projection = match_projection(*node, users)) {
        by_operand[node->operands[0]].push_back(*projection);
      }
    }
    for (const auto& [operand, family] : by_operand) {
      const auto origins = origins_of(family);
      if (family.size() < 2 || options.objection_to(origins) || options.forces_any(origins))
        continue;
      for (const Projection& member : family) families_[member.last] = family;
    }
  }

  std::optional<Values> rewrite(Rewriting& rewriting, const Node& node) {
    if (!families_.contains(&node)) return std::nullopt;
    const Family& family = families_.at(&node);
    Value& merged = merged_[family[0].matmul];
    if (!merged) merged = merge(rewriting, family);
    Index first = 0;
    for (size_t k = 0; family[k].last != &node; ++k) {
      first = first + family[k].last->result().dim(-1);
    }
    return Values{
        slice(rewriting.builder, merged, merged.rank() - 1, first, node.result().dim(-1))};
  }

 private:
  /// Constants are read from the old graph, as the new one may not have reached them yet.
  static Value merge(Rewriting& rewriting, const Family& family) {
    Builder& builder = rewriting.builder;
    const auto origins = origins_of(family);
    builder.set_origin({origins.begin(), origins.end()}, family[0].last->result().name());
    Values weights;
    Values biases;
    for (const Projection& member : family) {
      const Value result = member.matmul->result();
      std::vector<int64_t> row(result.rank(), 1);
      row.back() = result.dim(-1).value();
      weights.push_back(member.matmul->operands[1]);
      biases.push_back(member.bias ? member.bias : builder.constant(Tensor(result.dtype(), row)));
    }
    const Value merged =
        matmul(builder, rewriting[family[0].matmul->operands[0]], join_constants(builder, weights));
    return map(builder, Fn::kAdd, {merged, join_constants(builder, biases)});
  }

  std::map<const Node*, Family> families_;
  std::map<const Node*, Value> merged_;
};

}  // namespace

Graph merge_matmuls(const Graph& graph, const FusionOptions& options) {
  Merger merger(graph, options);
  return rewrite_graph(graph, [&](Rewriting& rewriting, const Node& node) {
    return merger.rewrite(rewriting, node);
  });
}

}  // namespace tecc
