#include "passes/graph/recognize_attention.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "ir/eval/evaluator.h"
#include "ir/graph/tensor_ops.h"
#include "passes/graph/rewrite_graph.h"

namespace tecc {
namespace {

// From the product of queries and keys to the weights there are only a handful of nodes.
constexpr int kMostDepth = 16;
// Adding any score to a number this low leaves it as it is.
constexpr double kLowEnoughToHideScores = -1e30;

bool comes_from_matmul(Value value, const Shape& shape) {
  std::set<Value> level{value};
  for (int depth = 0; depth < kMostDepth; ++depth) {
    for (const Value source : std::exchange(level, {})) {
      if (source.shape() != shape) continue;
      if (is_produced_by(source, "matmul")) return true;
      if (pointwise_body(source).exists()) {
        level.insert(source.producer()->operands.begin(), source.producer()->operands.end());
      }
    }
  }
  return false;
}

/// Spells the maps over a matrix of scores as one expression, whose operands are the leaves.
class Formula {
 public:
  explicit Formula(Shape shape) : shape_(std::move(shape)) {}

  /// Ends at `depth`, as a residual stream would lead back through the whole model.
  Expr of(Value value, int depth = kMostDepth) {
    Expr& known = spelled_[value];
    if (!known.exists()) known = spell(value, depth);
    return known;
  }

  /// The formula that `expr` reduces along the keys, if it is such a reduction.
  Expr reduced_by(Expr expr, const std::string& combiner) {
    const Node* node = producer_of(expr, "reduce");
    const Indices last_axis{std::ssize(shape_) - 1};
    if (node == nullptr || node->attribute<std::string>("combiner") != combiner ||
        node->attribute<Indices>("axes") != last_axis || node->operands[0].shape() != shape_) {
      return {};
    }
    cover(*node);
    return of(node->operands[0]);
  }

  const Node* producer_of(Expr expr, std::string_view op) const {
    if (expr->kind != ExprKind::kOperand || !is_produced_by(leaves_[expr->number], op)) {
      return nullptr;
    }
    return leaves_[expr->number].producer();
  }

  void cover(const Node& node) {
    nodes_.insert(&node);
    origins_.insert(node.origins.begin(), node.origins.end());
  }

  /// Whether something else reads a value on the way to `last`, which is then computed anyway.
  bool has_other_readers(const Node& last, const Users& users) const {
    const auto is_other = [&](const Node* reader) { return !nodes_.contains(reader); };
    return std::ranges::any_of(nodes_, [&](const Node* node) {
      return node != &last && std::ranges::any_of(users.at(node->result()), is_other);
    });
  }

  const std::set<std::string>& origins() const { return origins_; }
  const Values& leaves() const { return leaves_; }
  const Shape& shape() const { return shape_; }

 private:
  Expr spell(Value value, int depth) {
    const DType type = compute_type(value.dtype());
    if (const auto number = uniform_number(value)) return literal(type, *number);
    if (depth == 0 || !pointwise_body(value).exists() || !comes_from_matmul(value, shape_)) {
      leaves_.push_back(value);
      return operand_expr(static_cast<int>(leaves_.size()) - 1, type);
    }
    const Node& node = *value.producer();
    cover(node);
    return replace_operands(node.attribute<Expr>("body"), [&](int operand, const Indices&) {
      return of(node.operands[operand], depth - 1);
    });
  }

  Shape shape_;
  std::map<Value, Expr> spelled_;
  Values leaves_;
  std::set<const Node*> nodes_;
  std::set<std::string> origins_;
};

/// scale * product + bias
struct Scores {
  const Node* matmul;
  double scale;
  Expr bias;  // null for none
};

std::optional<Scores> match_scores(Expr expr, const Formula& formula);

std::optional<Scores> match_masked(Expr expr, const Formula& formula) {
  for (const size_t side : {1, 2}) {
    auto scores = match_scores(expr->operands[side], formula);
    if (!scores || as_number(expr->operands[3 - side]).value_or(0) > kLowEnoughToHideScores) {
      continue;
    }
    Exprs choice = expr->operands;
    choice[side] = scores->bias.exists() ? scores->bias : literal(expr.type(), 0);
    scores->bias = call(Fn::kSelect, choice);
    return scores;
  }
  return std::nullopt;
}

std::optional<Scores> match_scores(Expr expr, const Formula& formula) {
  if (const Node* matmul = formula.producer_of(expr, "matmul")) {
    if (matmul->result().shape() == formula.shape()) return Scores{matmul, 1, {}};
  }
  if (is_call(expr, Fn::kSelect)) return match_masked(expr, formula);
  if (expr->kind != ExprKind::kCall || expr->function > Fn::kDiv) return std::nullopt;
  const Fn function = expr->function;
  const bool commutes = function == Fn::kAdd || function == Fn::kMul;
  for (size_t side = 0; side < (commutes ? 2 : 1); ++side) {
    auto scores = match_scores(expr->operands[side], formula);
    if (!scores) continue;
    const Expr other = expr->operands[1 - side];
    if (function == Fn::kMul || function == Fn::kDiv) {
      const auto factor = as_number(other);
      if (!factor) continue;
      scores->scale *= function == Fn::kMul ? *factor : 1 / *factor;
    } else if (!scores->bias.exists()) {
      scores->bias = function == Fn::kAdd ? other : -other;
      return scores;
    }
    if (scores->bias.exists()) scores->bias = call(function, {scores->bias, other});
    return scores;
  }
  return std::nullopt;
}

/// The scores under exp(s - max(s)) / sum(exp(s - max(s))), or null.
Expr match_softmax(Expr expr, Formula& formula) {
  if (!is_call(expr, Fn::kDiv)) return {};
  const Expr weight = expr->operands[0];
  if (!is_call(weight, Fn::kExp) || !is_call(weight->operands[0], Fn::kSub)) return {};
  const Expr scores = weight->operands[0]->operands[0];
  const bool is_softmax = formula.reduced_by(expr->operands[1], "add") == weight &&
                          formula.reduced_by(weight->operands[0]->operands[1], "max") == scores;
  return is_softmax ? scores : Expr();
}

/// The p under where(isnan(p), 0, p), or null.
Expr match_nan_guard(Expr expr) {
  if (!is_call(expr, Fn::kSelect)) return {};
  const Expr weights = expr->operands[2];
  return expr == select(!equal(weights, weights), literal(expr.type(), 0), weights) ? weights
                                                                                    : Expr();
}

/// Moves a constant factor of `operand` into the scale.
Value strip_factor(Value operand, Scores& scores, Formula& formula) {
  if (!pointwise_body(operand).exists()) return operand;
  const Node& node = *operand.producer();
  const Expr body = node.attribute<Expr>("body");
  const DType type = body.type();
  if (node.operands.size() != 2 || node.operands[0].type() != operand.type()) return operand;
  const auto factor = uniform_number(node.operands[1]);
  if (!factor || body != operand_expr(0, type) * operand_expr(1, type)) return operand;
  scores.scale *= *factor;
  formula.cover(node);
  return node.operands[0];
}

/// The bias as a tensor of no more elements than it needs.
Value build_bias(Rewriting& rewriting, Expr bias, const Formula& formula) {
  Values operands;
  std::map<int, int> numbers;
  visit(bias, [&](Expr part) {
    if (part->kind != ExprKind::kOperand) return;
    numbers[part->number] = static_cast<int>(operands.size());
    operands.push_back(rewriting[formula.leaves()[part->number]]);
  });
  Builder& builder = rewriting.builder;
  const Value value = operands.empty()
                          ? scalar(builder, bias)
                          : map(builder, bias.type(), operands, [&](const Exprs& elements) {
                              return replace_operands(bias, [&](int leaf, const Indices&) {
                                return elements[numbers[leaf]];
                              });
                            });
  return with_rank(builder, value, static_cast<int>(formula.shape().size()));
}

}  // namespace

Graph recognize_attention(const Graph& graph, const FusionOptions& options,
                          const std::function<bool(const Node&)>& is_supported) {
  const Users users = find_users(graph.main);
  return rewrite_graph(graph, [&](Rewriting& rewriting, const Node& node) -> std::optional<Values> {
    if (!node.is("matmul") || !is_float(node.result().dtype())) return std::nullopt;
    Formula formula(node.operands[0].shape());
    formula.cover(node);
    const Expr weights = formula.of(node.operands[0]);
    const Expr guarded = match_nan_guard(weights);
    const Expr logits = match_softmax(guarded.exists() ? guarded : weights, formula);
    auto scores = logits.exists() ? match_scores(logits, formula) : std::nullopt;
    if (!scores || scores->matmul->result().dtype() != node.result().dtype()) return std::nullopt;

    if (formula.has_other_readers(node, users)) return std::nullopt;
    formula.cover(*scores->matmul);
    const Value queries = strip_factor(scores->matmul->operands[0], *scores, formula);
    const Value keys = strip_factor(scores->matmul->operands[1], *scores, formula);
    if (options.objection_to(formula.origins()) || !std::isfinite(scores->scale)) {
      return std::nullopt;
    }

    Builder& builder = rewriting.builder;
    builder.set_origin({formula.origins().begin(), formula.origins().end()}, node.results[0].name);
    Values operands{rewriting[queries], swap_last_axes(builder, rewriting[keys]),
                    rewriting[node.operands[1]]};
    if (scores->bias.exists()) operands.push_back(build_bias(rewriting, scores->bias, formula));
    const Attributes attributes{{"scale", literal(DType::kF64, scores->scale)},
                                {"zero_nan_rows", Index(guarded.exists() ? 1 : 0)}};
    Values results = builder.append("attention", operands, attributes);
    if (is_supported(*results[0].producer())) return results;
    builder.set_origin(node.origins, node.results[0].name);
    return builder.append("matmul", rewriting[node.operands], {});
  });
}

}  // namespace tecc
