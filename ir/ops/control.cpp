// Ops that run in the host function. Their attribute `binds` lists the symbols that they set.
#include "ir/ops/ops.h"

namespace tecc {
namespace {

using Types = std::vector<TensorType>;

void check_binds(const Node& node) {
  for (const Index symbol : symbols_bound_by(node)) {
    if (!is_symbol(symbol)) refuse(node.op->name, " cannot bind ", symbol, ", which is no symbol");
  }
}

/// Whether a value of type `actual` can become one of type `declared` by binding symbols.
void check_fits(const Node& node, const TensorType& declared, const TensorType& actual) {
  bool fits = declared.dtype == actual.dtype && declared.shape.size() == actual.shape.size();
  for (size_t axis = 0; fits && axis < declared.shape.size(); ++axis) {
    const Index dim = declared.shape[axis];
    fits =
        dim == actual.shape[axis] || (is_symbol(dim) && mentions_any(dim, symbols_bound_by(node)));
  }
  if (!fits) refuse(node.op->name, " got ", actual, " where it needs ", declared);
}

/// Types for `values`, whose shapes stand one after another in the attribute `shapes`.
Types declared_types(const Node& node, const Values& values) {
  const auto& dims = node.attribute<Indices>("shapes");
  Types types;
  auto next = dims.begin();
  for (const Value value : values) {
    if (dims.end() - next < value.rank()) refuse(node.op->name, " declares too few sizes");
    types.push_back({value.dtype(), Shape(next, next + value.rank())});
    check_fits(node, types.back(), value.type());
    next += value.rank();
  }
  return types;
}

/// require() condition message: fails the run unless a condition on symbols holds.
Types infer_require(const Node& node) {
  expect_operands(node, 0, 0);
  if (node.attribute<Expr>("condition").type() != DType::kBool) refuse("a condition is a bool");
  node.attribute<std::string>("message");
  return {};
}

/// bind_symbol(x) binds: sets a symbol from each element of the integers x. A value outside
/// its symbol's bounds fails the run. With no operand, it sets one symbol to the run's random seed.
Types infer_bind_symbol(const Node& node) {
  check_binds(node);
  if (node.operands.empty() && symbols_bound_by(node).size() == 1) return {};
  expect_operands(node, 1, 1);
  const Value x = node.operands[0];
  const auto count = static_cast<int64_t>(symbols_bound_by(node).size());
  if (is_float(x.dtype()) || product(x.shape()) != count) {
    refuse("cannot bind ", count, " symbols to ", x.type());
  }
  return {};
}

/// if() condition shapes binds, with two regions: the results of the one that a condition on
/// symbols picks. A size in `shapes` that is in `binds` takes its value from that region.
Types infer_if(const Node& node) {
  expect_operands(node, 0, 0);
  check_binds(node);
  if (node.regions.size() != 2 || node.attribute<Expr>("condition").type() != DType::kBool) {
    refuse("if needs a condition and two regions");
  }
  Types types = declared_types(node, node.regions[0].results);
  if (types != declared_types(node, node.regions[1].results)) refuse("the branches differ in type");
  return types;
}

/// loop(carried...) counter limit conditional shapes binds, with one region.
///
/// The region takes the carried values, and gives their next values and then any slices to stack.
/// It runs while `counter < limit` and, if `conditional` is 1, the first carried value is true.
/// The results are the last carried values and the stacks. `binds` holds the counter, which ends
/// as the number of trips, and the sizes that change: those of carried values, and those of
/// slices, whose shapes are in `shapes` and must be the same on every trip.
Types infer_loop(const Node& node) {
  check_binds(node);
  const size_t carried = node.operands.size();
  if (node.regions.size() != 1 || node.regions[0].parameters.size() != carried ||
      node.regions[0].results.size() < carried) {
    refuse("loop needs one region that takes and gives its ", carried, " carried values");
  }
  const Region& body = node.regions[0];
  const Index counter = node.attribute<Index>("counter");
  if (!is_symbol(counter) || !mentions_any(counter, symbols_bound_by(node))) {
    refuse("a loop must bind its counter");
  }
  Types types;
  for (size_t k = 0; k < carried; ++k) {
    types.push_back(body.parameters[k]->type);
    check_fits(node, types[k], node.operands[k].type());
    check_fits(node, types[k], body.results[k].type());
  }
  const bool is_conditional = node.integer("conditional") != 0;
  if (is_conditional && (carried == 0 || types[0] != TensorType{DType::kBool, {}})) {
    refuse("the first carried value of a conditional loop is a bool scalar");
  }
  const Index trips = is_conditional ? counter : max(node.attribute<Index>("limit"), 0);
  for (const TensorType& slice :
       declared_types(node, trimmed(body.results, static_cast<int>(carried)))) {
    types.push_back({slice.dtype, concatenated({trips}, slice.shape)});
  }
  return types;
}

}  // namespace

std::vector<Op> control_ops() {
  return {{{"require", infer_require}, {.execution = Execution::kHost, .has_effect = true}},
          {{"bind_symbol", infer_bind_symbol}, {.execution = Execution::kHost}},
          {{"if", infer_if}, {.execution = Execution::kHost}},
          {{"loop", infer_loop}, {.execution = Execution::kHost}}};
}

}  // namespace tecc
