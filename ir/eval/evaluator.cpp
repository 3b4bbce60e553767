#include "ir/eval/evaluator.h"

#include <algorithm>
#include <cstring>

#include "ir/eval/batch_evaluator.h"
#include "ir/eval/weights.h"
#include "ir/ops/ops.h"

namespace tecc {
namespace {

using Tensors = std::vector<Tensor>;

std::vector<int64_t> dims_of(const Shape& shape, const Substitution& symbols) {
  std::vector<int64_t> dims;
  for (const Index dim : shape) dims.push_back(substitute(dim, symbols).value());
  return dims;
}

Tensor stack(const TensorType& type, const Tensors& slices) {
  Tensor stacked(type.dtype, dims_of(type.shape, {}));
  char* next = stacked.mutable_data();
  for (const Tensor& slice : slices) {
    if (slice.dims() != slices[0].dims()) refuse("a loop's slices differ in shape");
    next = std::copy_n(slice.data(), slice.bytes(), next);
  }
  return stacked;
}

class Interpreter {
 public:
  Tensors run_graph(const Graph& graph, const Tensors& inputs, const NodeObserver& observe) {
    if (inputs.size() != graph.main.parameters.size()) refuse("wrong number of inputs");
    for (size_t k = 0; k < inputs.size(); ++k) {
      const TensorType& type = graph.main.parameters[k]->type;
      const TensorType given = inputs[k].type();
      for (size_t axis = 0; axis < std::min(type.shape.size(), given.shape.size()); ++axis) {
        if (is_symbol(type.shape[axis])) symbols_.emplace(type.shape[axis], given.shape[axis]);
      }
      if (given != TensorType{type.dtype, substitute(type.shape, symbols_)}) {
        refuse("input ", k, " is ", given, " and not ", type);
      }
    }
    return run_region(graph.main, inputs, observe);
  }

 private:
  Tensors lookup(const Values& values) const {
    Tensors tensors;
    for (const Value value : values) tensors.push_back(tensors_.at(value));
    return tensors;
  }

  Tensors run_region(const Region& region, const Tensors& arguments,
                     const NodeObserver& observe = {}) {
    for (size_t k = 0; k < arguments.size(); ++k) {
      tensors_[Value(*region.parameters[k])] = arguments[k];
    }
    for (const auto& node : region.nodes) {
      Tensors results = run_node(*node, lookup(node->operands));
      if (observe) observe(*node, results, symbols_);
      for (size_t k = 0; k < results.size(); ++k) tensors_[node->result(k)] = results[k];
    }
    return lookup(region.results);
  }

  bool holds(const Node& node) const {
    return substitute(node.attribute<Expr>("condition"), symbols_) == boolean(true);
  }

  /// Sets the symbols of `node` that stand as sizes in `declared`.
  void bind_sizes(const Node& node, const Shape& declared, const Tensor& actual) {
    for (size_t axis = 0; axis < declared.size(); ++axis) {
      if (is_symbol(declared[axis]) && mentions_any(declared[axis], symbols_bound_by(node))) {
        symbols_[declared[axis]] = actual.dims()[axis];
      }
    }
  }

  void bind_values(const Node& node, const Tensor& values) {
    int64_t next = 0;
    for (const Index symbol : symbols_bound_by(node)) {
      const int64_t value = values.at(next++).integer;
      const bool is_too_small = symbol.lower_bound() > -kUnbounded && value < symbol.lower_bound();
      if (is_too_small || value > symbol.upper_bound()) refuse(symbol, " cannot be ", value);
      symbols_[symbol] = value;
    }
  }

  Tensors run_loop(const Node& node, Tensors carried) {
    const Index counter = node.attribute<Index>("counter");
    const int64_t limit = substitute(node.attribute<Index>("limit"), symbols_).value();
    for (const Index symbol : symbols_bound_by(node)) symbols_[symbol] = 0;
    const size_t count = carried.size();
    std::vector<Tensors> slices(node.results.size());
    for (int64_t trip = 0;; ++trip) {
      symbols_[counter] = trip;
      for (size_t k = 0; k < count; ++k) bind_sizes(node, node.result(k).shape(), carried[k]);
      if (trip >= limit || (node.integer("conditional") != 0 && carried[0].at(0).integer == 0)) {
        break;
      }
      carried = run_region(node.regions[0], carried);
      for (size_t k = count; k < carried.size(); ++k) {
        bind_sizes(node, trimmed(node.result(k).shape(), 1), carried[k]);
        slices[k].push_back(carried[k]);
      }
      carried.resize(count);
    }
    for (size_t k = count; k < node.results.size(); ++k) {
      const Value result = node.result(k);
      carried.push_back(stack({result.dtype(), substitute(result.shape(), symbols_)}, slices[k]));
    }
    return carried;
  }

  Tensors run_node(const Node& node, const Tensors& operands) {
    if (node.is("loop")) return run_loop(node, operands);
    if (node.is("if")) {
      Tensors results = run_region(node.regions[holds(node) ? 0 : 1], {});
      for (size_t k = 0; k < results.size(); ++k) {
        bind_sizes(node, node.result(k).shape(), results[k]);
      }
      return results;
    }
    if (node.is("require")) {
      if (!holds(node)) refuse(node.attribute<std::string>("message"));
      return {};
    }
    if (node.is("bind_symbol")) {
      bind_values(node,
                  operands.empty() ? Tensor::of(DType::kI64, {}, {kEvaluatorSeed}) : operands[0]);
      return {};
    }
    return evaluate_node(node, operands, symbols_);
  }

  std::map<Value, Tensor> tensors_;
  Substitution symbols_;
};

Tensor evaluate_view(const Node& node, const Tensor& source, const Substitution& symbols) {
  const Shape shape = node.result().shape();
  if (view_of(node) == View::dense(shape) && product(shape) == source.size()) {
    return source.reshaped(dims_of(shape, symbols));
  }
  const Indices axes = make_variables(shape);
  const Expr element = operand_expr(0, compute_type(source.dtype()), {view_of(node).address(axes)});
  return evaluate_elements(source.dtype(), axes, element, {source.reshaped({source.size()})},
                           symbols);
}

}  // namespace

Tensors evaluate(const Graph& graph, const Tensors& inputs, const NodeObserver& observe) {
  return Interpreter().run_graph(graph, inputs, observe);
}

Tensors evaluate_node(const Node& node, const Tensors& operands, const Substitution& symbols) {
  if (node.is("view")) return {evaluate_view(node, operands[0], symbols)};
  if (node.op->compute) {
    const Indices axes = make_variables(node.result().shape());
    return {evaluate_elements(node.result().dtype(), axes, node.op->compute(node, axes), operands,
                              symbols)};
  }
  if (!node.op->evaluate) refuse("the op '", node.op->name, "' has no reference meaning");
  Tensors results;
  for (const ValueInfo& result : node.results) {
    results.emplace_back(result.type.dtype, dims_of(result.type.shape, symbols));
  }
  node.op->evaluate(node, operands, results);
  return results;
}

bool is_constant(Value value) {
  return is_weight(value) && is_data(strip_views(value));
}

Tensor constant_data(Value value) {
  const Node& node = *value.producer();
  if (node.is("constant")) return tensor_of(node);
  return evaluate_view(node, constant_data(node.operands[0]), {});
}

std::optional<double> uniform_number(Value value) {
  const Value source = strip_views(value);
  if (!is_produced_by(source, "constant") || product(source.shape()) != 1) return std::nullopt;
  return tensor_of(*source.producer()).number_at(0);
}

}  // namespace tecc
