#include "ir/ops/state.h"

#include <algorithm>
#include <utility>

#include "ir/expr/expr_node.h"
#include "ir/ops/ops.h"

namespace tecc {
namespace {

using Types = std::vector<TensorType>;

int axis_of(const Node& node) {
  return static_cast<int>(node.integer("axis"));
}

Indices with_position(const Node& node, Indices at, Index position) {
  at[axis_of(node)] = position;
  return at;
}

void check_rows(const Node& node) {
  const Value buffer = node.operands[0];
  const Value rows = node.operands[1];
  const int axis = axis_of(node);
  const bool fits = axis >= 0 && axis < rows.rank() && rows.dtype() == buffer.dtype() &&
                    buffer.rank() == rows.rank() &&
                    with_position(node, buffer.shape(), rows.dim(axis)) == rows.shape();
  if (!fits) refuse("cannot append ", rows.type(), " to ", buffer.type());
  if (node.operands.size() < 3) return;
  if (axis == 0 || node.operands[2].type() != TensorType{DType::kI64, {rows.dim(0)}}) {
    refuse(node.op->name, " needs a length for each sample, and got ", node.operands[2].type());
  }
}

/// An element where a sample's rows start at `length`, and `rest` is what follows them.
Expr appended(const Node& node, const Indices& at, Index length, Expr rest) {
  const Index position = at[axis_of(node)];
  const Index end = length + node.operands[1].dim(axis_of(node));
  const Expr added = node.in(1, with_position(node, at, position - length));
  return if_then_else(less(position, length), node.in(0, at),
                      if_then_else(less(position, end), added, rest));
}

Expr at_own_length(const Node& node, const Indices& at, Index possible_lengths) {
  const Expr zero = literal(compute_type(node.result().dtype()), 0);
  return with_checked_index(node.in(2, {at[0]}), possible_lengths,
                            node.attribute<std::string>("message"),
                            [&](Index length) { return appended(node, at, length, zero); });
}

OpDef append_op() {
  const auto infer = [](const Node& node) {
    expect_operands(node, 3, 3);
    check_rows(node);
    const Value past = node.operands[0];
    return Types{{past.dtype(), with_position(node, past.shape(), node.attribute<Index>("size"))}};
  };
  const auto compute = [](const Node& node, const Indices& at) {
    const int axis = axis_of(node);
    const Index longest =
        min(node.operands[0].dim(axis), node.attribute<Index>("size") - node.operands[1].dim(axis));
    return at_own_length(node, at, max(longest + 1, 0));
  };
  return {"append", infer, compute};
}

OpDef append_in_place_op() {
  const auto infer = [](const Node& node) {
    expect_operands(node, 2, 3);
    check_rows(node);
    return Types{node.operands[0].type()};
  };
  const auto compute = [](const Node& node, const Indices& at) {
    const Index first = node.attribute<Index>("first");
    return node.operands.size() == 2 ? appended(node, at, first, node.in(0, at))
                                     : at_own_length(node, at, first + 1);
  };
  return {"append_in_place", infer, compute};
}

Types infer_commit(const Node& node) {
  expect_operands(node, 1, 1);
  if (node.integer("state") < 0 ||
      node.attribute<Indices>("shape").size() != node.operands[0].shape().size()) {
    refuse("commit_state needs a state, and a shape of its operand's rank");
  }
  return {};
}

void for_each_commit(const Graph& graph, const std::function<void(const Node&)>& visit) {
  for_each_node(graph.main, [&](const Node& node) {
    if (node.is("commit_state")) visit(node);
  });
}

}  // namespace

Index state_capacity() {
  static const Index symbol = Index::symbol("capacity", 1);
  return symbol;
}

bool commits_state(const Node& node) {
  const auto commits = [](const auto& inner) { return commits_state(*inner); };
  return node.is("commit_state") || std::ranges::any_of(node.regions, [&](const Region& region) {
           return std::ranges::any_of(region.nodes, commits);
         });
}

Values values_of_state(const Graph& graph, size_t state) {
  Values values{Value(*graph.main.parameters.at(graph.inputs.size() + state))};
  for_each_commit(graph, [&](const Node& commit) {
    if (std::cmp_equal(commit.integer("state"), state)) values.push_back(commit.operands[0]);
  });
  return values;
}

/// Those that new rows are measured in, such as the batch, stay as they are while decoding.
Indices running_symbols(const Graph& graph) {
  Indices steady;
  bool grows = false;
  for_each_commit(graph, [&](const Node& commit) {
    const Value next = commit.operands[0];
    grows |= is_in_place(next);
    steady =
        concatenated(steady, (is_in_place(next) ? next.producer()->operands[1] : next).shape());
  });
  Indices candidates;
  for (const TensorSpec& input : graph.inputs) candidates = concatenated(candidates, input.shape);
  for (const StateSpec& state : graph.states) {
    if (state.growing_axis) candidates.push_back(state.tensor.shape[*state.growing_axis]);
  }
  std::erase_if(candidates, [&](Index size) {
    const auto has_it = [&](Index other) { return mentions(other, size); };
    return !grows || !is_symbol(size) || std::ranges::any_of(steady, has_it);
  });
  return candidates;
}

std::vector<Op> state_ops() {
  return {{append_op()},
          {append_in_place_op()},
          {{"commit_state", infer_commit}, {.execution = Execution::kHost, .has_effect = true}}};
}

}  // namespace tecc
