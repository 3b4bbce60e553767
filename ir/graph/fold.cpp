#include "ir/graph/fold.h"

#include <algorithm>

#include "ir/eval/evaluator.h"
#include "ir/eval/weights.h"
#include "ir/graph/tensor_ops.h"

namespace tecc {
namespace {

// Enough for shapes and pads of any rank in use.
constexpr int64_t kMostSymbolicElements = 64;
// Each fold rebuilds its operands' formulas, so a long chain of them would take quadratic time.
constexpr int64_t kMostSymbolicCost = 512;
// A larger view of a constant stays a view, so that the data is stored once.
constexpr int64_t kMostViewElements = 4096;
// Each view that does not compose with the one before adds divisions to every address.
constexpr int kMostStackedViews = 4;
// A C compiler's time grows faster than a kernel's length, and a launch has few parameters.
constexpr size_t kMostConcatParts = 32;
constexpr int64_t kPartsInGroup = 16;
// Each read of a lazy node expands all those behind it.
constexpr int64_t kMostLazyNodes = 32;
// Folding may grow constants this much.
constexpr int64_t kMostGrowth = 4;
constexpr int64_t kElementsAlwaysAllowed = 1 << 16;
constexpr double kMostFoldingWork = 4e9;

bool mentions_symbols(const Node& node) {
  return std::ranges::any_of(indices_in(node), [](Index index) {
    return std::ranges::any_of(index.polynomial().leaves,
                               [](const Atom* leaf) { return leaf->kind == AtomKind::kSymbol; });
  });
}

bool is_worth_folding(const Node& node) {
  int64_t elements = 0;
  for (const ValueInfo& result : node.results) elements += product(result.type.shape).value();
  int64_t stored = 0;
  for (const Value operand : node.operands) stored += product(strip_views(operand).shape()).value();
  if (node.is("view")) {
    return elements <=
           (view_of(node).repeats_elements() ? kMostSymbolicElements : kMostViewElements);
  }
  const int64_t allowed = kMostGrowth * stored + kElementsAlwaysAllowed;
  const auto fits = [&](Value operand) { return product(operand.shape()).value() <= allowed; };
  if (elements > allowed || !std::ranges::all_of(node.operands, fits)) return false;
  if (!node.op->compute) return true;
  const int64_t cost = cost_of(node.op->compute(node, make_variables(node.result().shape())));
  return static_cast<double>(cost) * static_cast<double>(elements) <= kMostFoldingWork;
}

/// Whether `node` loops over nothing but its result, and no implementation could claim it.
bool is_elementwise(const Node& node) {
  if (node.is("compute")) return !contains(node.attribute<Expr>("body"), ExprKind::kReduce);
  return traits_of(node).is_pointwise || traits_of(node).only_moves_elements || node.is("unpack");
}

bool widens_weight(const Node& node) {
  if (node.is("view") || !is_elementwise(node)) return false;
  // Quantised contractions look for the dequantisation of even their small weights.
  const int64_t most = traits_of(node).widens ? kMostSymbolicElements : kMostViewElements;
  if (product(node.result().shape()).value() <= most) return false;
  const Value largest = std::ranges::max(node.operands, {}, [](Value operand) {
    return product(strip_views(operand).shape()).value();
  });
  const int bits = stored_bits(largest);
  const bool is_narrow = bits <= 16 && largest.dtype() != DType::kBool;
  return node.is("unpack") || (is_narrow && bits < 8 * byte_size(node.result().dtype()));
}

std::optional<Values> keep_narrow(Builder& builder, const Node& node) {
  if (node.operands.empty() || !widens_weight(node)) return std::nullopt;
  int64_t nodes = 1;
  for (const Value operand : node.operands) {
    const Node& source = *strip_views(operand).producer();
    if (is_lazy(source)) nodes += source.integer(kLazy);
  }
  if (nodes > kMostLazyNodes) return std::nullopt;
  Attributes attributes = node.attributes;
  attributes[kLazy] = Index(nodes);
  return builder.add(node.op->name, node.operands, attributes);
}

std::vector<Tensor> evaluate_on_weights(const Node& node) {
  if (is_elementwise(node) && !std::ranges::all_of(node.operands, is_constant)) {
    const Indices axes = make_variables(node.result().shape());
    return {
        evaluate_weights(node.result().dtype(), axes, node.op->compute(node, axes), node.operands)};
  }
  std::vector<Tensor> operands;
  for (const Value operand : node.operands) operands.push_back(weight_data(operand));
  return evaluate_node(node, operands);
}

std::optional<Values> fold_constants(Builder& builder, const Node& node) {
  if (!std::ranges::all_of(node.operands, is_weight) || mentions_symbols(node)) return std::nullopt;
  if (auto lazy = keep_narrow(builder, node)) return lazy;
  // A dequantisation stays in sight through its views.
  const bool hides_codes = node.is("view") && !is_constant(node.operands[0]) &&
                           product(node.result().shape()).value() > kMostSymbolicElements;
  if (hides_codes || !is_worth_folding(node)) return std::nullopt;
  std::vector<Tensor> tensors;
  try {
    tensors = evaluate_on_weights(node);
  } catch (const UserError&) {
    return std::nullopt;  // the fault is for the run to report, if it gets there
  }
  Values results;
  for (const Tensor& tensor : tensors) results.push_back(builder.constant(tensor));
  return results;
}

Expr unroll_reduction(Expr reduction) {
  const Index variable = reduction->indices.back();
  const auto extent = variable.extent().constant();
  if (!extent || *extent > kMostSymbolicElements) return reduction;
  const Expr body = reduction->operands[0];
  Expr total = substitute(body, {{variable, 0}});
  for (int64_t step = 1; step < *extent; ++step) {
    total = call(reduction->function, {total, substitute(body, {{variable, step}})});
  }
  return reduce(reduction->function, {reduction->indices.begin(), reduction->indices.end() - 1},
                total);
}

/// Replaces reads at constant places until none is left, since one read may place another.
Expr read_known_operands(Expr element, const Node& node, const std::vector<Exprs>& operands) {
  const auto step = [&](Expr part) {
    if (part->kind == ExprKind::kReduce) return unroll_reduction(part);
    if (part->kind != ExprKind::kOperand) return part;
    const Exprs& elements = operands[part->number];
    const auto address = linearize(part->indices, node.operands[part->number].shape()).constant();
    return address && *address >= 0 && *address < std::ssize(elements) ? elements[*address] : part;
  };
  for (Expr previous; element != previous;) {
    previous = element;
    element = rewrite(element, step);
  }
  return element;
}

std::optional<Values> fold_symbolic(Builder& builder, const Node& node) {
  if (!node.op->compute) return std::nullopt;
  const TensorType& type = node.result().type();
  const auto count = product(type.shape).constant();
  if (!count || *count > kMostSymbolicElements || !static_dims(type.shape)) return std::nullopt;
  std::vector<Exprs> operands;
  for (const Value operand : node.operands) {
    auto elements = known_elements(operand);
    if (!elements) return std::nullopt;
    operands.push_back(*std::move(elements));
  }
  const Indices axes = make_variables(type.shape);
  if (cost_of(node.op->compute(node, axes)) > 64 * kMostSymbolicElements) return std::nullopt;
  const auto needs_kernel = [](Expr part) {
    return part->kind != ExprKind::kConstant && part->kind != ExprKind::kIndex &&
           part->kind != ExprKind::kCall;
  };
  Exprs elements;
  for (int64_t address = 0; address < *count; ++address) {
    const Expr compute = node.op->compute(node, delinearize(address, type.shape));
    elements.push_back(read_known_operands(compute, node, operands));
    if (contains(elements.back(), needs_kernel) || cost_of(elements.back()) > kMostSymbolicCost) {
      return std::nullopt;
    }
  }
  return Values{builder.symbolic(type, elements)};
}

int stacked_views(Value value) {
  return is_produced_by(value, "view") ? 1 + stacked_views(value.producer()->operands[0]) : 0;
}

std::optional<Values> fold_view(Builder& builder, const Node& node) {
  const Value source = node.operands[0];
  if (view_of(node) == View::dense(source.shape())) return Values{source};
  if (!is_produced_by(source, "view")) return std::nullopt;
  const Node& inner = *source.producer();
  const auto composed = compose(view_of(node), view_of(inner));
  if (composed) return Values{builder.view(inner.operands[0], *composed)};
  if (stacked_views(source) < kMostStackedViews || is_weight(source)) return std::nullopt;
  // Fusion may store a copy, which it cannot do with a view.
  return Values{builder.view(copy(builder, source), view_of(node))};
}

std::optional<Values> fold_map(const Node& node) {
  const Expr body = node.attribute<Expr>("body");
  if (body->kind != ExprKind::kOperand) return std::nullopt;
  const Value operand = node.operands[body->number];
  if (operand.type() != node.result().type()) return std::nullopt;
  return Values{operand};
}

/// Concats that begin alike, as in a DenseNet, then share their first groups.
Values joined_in_groups(Builder& builder, const Values& parts, const Attributes& attributes) {
  Values groups;
  for (auto first = parts.begin(); first != parts.end();) {
    const auto end = first + std::min(kPartsInGroup, parts.end() - first);
    groups.push_back(builder.add("concat", {first, end}, attributes)[0]);
    first = end;
  }
  return groups;
}

std::optional<Values> fold_concat(Builder& builder, const Node& node) {
  Values parts = node.operands;
  const auto axis = static_cast<int>(node.integer("axis"));
  std::erase_if(parts, [&](Value part) { return part.dim(axis) == 0; });
  if (parts.size() == 1) return parts;
  if (parts.size() > kMostConcatParts && !std::ranges::all_of(parts, is_weight)) {
    parts = joined_in_groups(builder, parts, node.attributes);
  }
  if (parts.empty() || parts.size() == node.operands.size()) return std::nullopt;
  return builder.add("concat", parts, node.attributes);
}

std::optional<Values> fold_structure(Builder& builder, const Node& node) {
  if (node.is("view")) return fold_view(builder, node);
  if (node.is("map")) return fold_map(node);
  if (node.is("concat")) return fold_concat(builder, node);
  if (node.is("reduce") && node.result().type() == node.operands[0].type()) return node.operands;
  return std::nullopt;
}

}  // namespace

std::optional<Exprs> known_elements(Value value) {
  if (is_produced_by(value, "symbolic")) return value.producer()->attribute<Exprs>("elements");
  if (!is_weight(value) || product(value.shape()).value() > kMostViewElements) return std::nullopt;
  const Tensor tensor = weight_data(value);
  Exprs elements;
  for (int64_t k = 0; k < tensor.size(); ++k) {
    elements.push_back(constant_expr(compute_type(tensor.dtype()), tensor.at(k)));
  }
  return elements;
}

std::optional<Values> fold(Builder& builder, const Node& node) {
  if (node.is("require") && node.attribute<Expr>("condition") == boolean(true)) return Values{};
  if (node.results.empty() || node.is("constant") || node.is("symbolic") || is_lazy(node)) {
    return std::nullopt;
  }
  if (const auto dims = static_dims(node.result().shape());
      dims && node.results.size() == 1 && product(node.result().shape()) == 0) {
    return Values{builder.constant(Tensor(node.result().dtype(), *dims))};
  }
  if (auto simpler = fold_structure(builder, node)) return simpler;
  if (auto constants = fold_constants(builder, node)) return constants;
  return fold_symbolic(builder, node);
}

}  // namespace tecc
