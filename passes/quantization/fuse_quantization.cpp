#include "passes/quantization/fuse_quantization.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "ir/eval/evaluator.h"
#include "ir/eval/weights.h"
#include "ir/graph/tensor_ops.h"
#include "ir/ops/ops.h"
#include "ir/ops/quantized.h"
#include "passes/graph/rewrite_graph.h"

namespace tecc {
namespace {

// So many products of two differences of bytes fit in an i32.
constexpr int64_t kLongestExactSum = INT32_MAX / (UINT8_MAX * UINT8_MAX);
constexpr int64_t kSmallestBlock = 16;
constexpr int kMostEpilogueNodes = 8;

enum Part : uint8_t { kCodes, kScale, kZeroPoint };

/// A factor that is a dequantize's result, or a view of that.
class Dequantized {
 public:
  static std::optional<Dequantized> of(Value factor) {
    if (!is_produced_by(strip_views(factor), "dequantize")) return std::nullopt;
    return Dequantized(factor);
  }

  const Node& node() const { return *strip_views(factor_).producer(); }
  const WeightFormat& format() const { return WeightFormat::of(node()); }

  bool has_bytes() const {
    return format().bits == 8 && node().operands[kZeroPoint].dtype() == node().operands[0].dtype();
  }

  /// Whether the factor's elements at `at` share a scale and a zero point for all of `variables`.
  bool is_uniform(const Indices& at, const Indices& variables) const {
    return std::ranges::none_of(std::array{kScale, kZeroPoint}, [&](Part part) {
      return mentions_any(address_in(part, at), variables);
    });
  }

  /// The same, along all axes but `except`.
  bool is_uniform(int except = -1) const {
    const Indices at = make_variables(factor_.shape());
    Indices others = at;
    if (except >= 0) others.erase(others.begin() + except);
    std::erase(others, Index(0));
    return is_uniform(at, others);
  }

  /// In the new graph, with the shape of the factor.
  Value spread(Rewriting& rewriting, Part part) const { return spread(rewriting, part, factor_); }

  /// The same, with size 1 along all axes but `except`.
  Value sample(Rewriting& rewriting, Part part, int except = -1) const {
    const Value given = rewriting[node().operands[part]];
    Builder& builder = rewriting.builder;
    if (product(given.shape()) == 1) return reshape(builder, given, Shape(factor_.rank(), 1));
    Value kept = spread(rewriting, part);
    for (int axis = 0; axis < kept.rank(); ++axis) {
      if (axis != except) kept = slice(builder, kept, axis, 0, 1);
    }
    return kept;
  }

 private:
  explicit Dequantized(Value factor) : factor_(factor) {}

  static Indices through_views(Value value, Indices at) {
    for (; is_produced_by(value, "view"); value = value.producer()->operands[0]) {
      at = view_of(*value.producer()).source_indices(at, value.producer()->operands[0].shape());
    }
    return at;
  }

  Index address_in(Part part, const Indices& at) const {
    const Value operand = node().operands[part];
    const Indices place = broadcast_indices(through_views(factor_, at), operand.shape());
    return linearize(through_views(operand, place), strip_views(operand).shape());
  }

  Value spread(Rewriting& rewriting, Part part, Value value) const {
    const Node& producer = *value.producer();
    if (!producer.is("view")) {
      return broadcast_to(rewriting.builder, rewriting[producer.operands[part]], value.shape());
    }
    return rewriting.builder.view(spread(rewriting, part, producer.operands[0]), view_of(producer));
  }

  Value factor_;
};

/// The axis of the second factor along which the result's channels run.
int channel_axis(const Node& node) {
  return node.is("conv") ? 0 : node.operands[1].rank() - 1;
}

Value in_integers(Rewriting& rewriting, const Node& node) {
  Builder& builder = rewriting.builder;
  const Dequantized x = *Dequantized::of(node.operands[0]);
  const Dequantized w = *Dequantized::of(node.operands[1]);
  const int axis = channel_axis(node);
  const Values operands{x.spread(rewriting, kCodes), w.spread(rewriting, kCodes),
                        x.sample(rewriting, kZeroPoint), w.sample(rewriting, kZeroPoint, axis)};
  return builder.append("integer_" + node.op->name, operands, node.attributes)[0];
}

Value scale_totals(Rewriting& rewriting, const Node& node, Value totals) {
  Builder& builder = rewriting.builder;
  const Value x_scale = Dequantized::of(node.operands[0])->sample(rewriting, kScale);
  Value w_scale = Dequantized::of(node.operands[1])->sample(rewriting, kScale, channel_axis(node));
  if (node.is("conv")) {
    Shape by_channel = w_scale.shape();
    std::swap(by_channel[0], by_channel[1]);
    w_scale = reshape(builder, w_scale, by_channel);
  }
  const auto multiply = [](const Exprs& in) {
    return cast(DType::kF32, in[0]) * cast(DType::kF32, in[1]);
  };
  const Value scale = map(builder, DType::kF32, {x_scale, w_scale}, multiply);
  return map(builder, node.result().dtype(), {totals, scale}, multiply);
}

/// The most elements along K that share a scale, or 0 if those are too few.
int64_t block_of(const Dequantized& weight, Value matrix) {
  const int64_t depth = matrix.dim(-2).value();
  if (weight.is_uniform(matrix.rank() - 1)) return depth;
  const auto longest = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(depth)));
  for (int64_t block = longest; block >= kSmallestBlock; block /= 2) {
    const Indices parts = make_variables({ceildiv(depth, block), block, matrix.dim(-1)});
    const Indices at =
        concatenated(Indices(matrix.rank() - 2, 0), {parts[0] * block + parts[1], parts[2]});
    if (weight.is_uniform(at, {parts[1]})) return block;
  }
  return 0;
}

/// Null unless the second factor is one quantised matrix in blocks.
Value with_narrow_weight(Rewriting& rewriting, const Node& node) {
  const Value b = node.operands[1];
  const auto weight = Dequantized::of(b);
  if (!node.is("matmul") || !weight || !is_weight(b) || product(trimmed(b.shape(), 0, 2)) != 1) {
    return {};
  }
  const int64_t block = block_of(*weight, b);
  if (block == 0) return {};

  Builder& builder = rewriting.builder;
  const auto matrix = [&](Part part) {
    return reshape(builder, weight->spread(rewriting, part), {b.dim(-2), b.dim(-1)});
  };
  const auto by_block = [&](Part part) {
    return slice(builder, matrix(part), 0, 0, ceildiv(b.dim(-2), block), block);
  };
  const Value given_zero = weight->node().operands[kZeroPoint];
  const auto common = common_number(given_zero);
  const Value zero_points =
      common ? builder.constant(Tensor::of(given_zero.dtype(), {1, 1}, {*common}))
             : by_block(kZeroPoint);
  Attributes attributes{{"format", std::string(weight->format().name)}, {"block", Index(block)}};
  if (weight->node().attributes.contains(kRoundsActivations)) {
    attributes[kRoundsActivations] = Index(1);
  }
  const Values operands{rewriting[node.operands[0]], matrix(kCodes), by_block(kScale), zero_points};
  return builder.append("quantized_matmul", operands, attributes)[0];
}

bool follows_integers(Value value, int depth) {
  const Node* node = value.producer();
  if (node == nullptr || depth == 0) return false;
  if (is_integer_contraction(*node)) return true;
  return traits_of(*node).is_pointwise && std::ranges::any_of(node->operands, [&](Value operand) {
           return follows_integers(operand, depth - 1);
         });
}

/// An epilogue multiplies by the reciprocal of its scale, which may move a result by one step.
std::optional<Values> requantize(Rewriting& rewriting, const Node& node) {
  const Values operands = rewriting[node.operands];
  const auto reciprocal = static_cast<float>(1 / uniform_number(operands[kScale]).value_or(0));
  if (!std::isnormal(reciprocal) || !follows_integers(operands[0], kMostEpilogueNodes)) {
    return std::nullopt;
  }
  const auto body = [&](const Exprs& in) {
    return round(in[0] * literal(DType::kF32, reciprocal)) + cast(DType::kF32, in[kZeroPoint]);
  };
  return Values{pointwise(rewriting.builder, "quantize", node.result().dtype(), operands, body)};
}

}  // namespace

bool has_quantized_factor(const Node& node) {
  return is_contraction(node) &&
         (Dequantized::of(node.operands[0]) || Dequantized::of(node.operands[1]));
}

std::optional<std::string> why_not_in_integers(const Node& node) {
  if (!node.is("matmul") && !node.is("conv")) return cat(node.op->name, " has no integer form");
  const auto x = Dequantized::of(node.operands[0]);
  const auto w = Dequantized::of(node.operands[1]);
  if (!x) return "the model does not quantise its input";
  if (!w && is_weight(node.operands[1]) && !is_constant(node.operands[1])) {
    return "its weights are rearranged or changed after they are dequantised";
  }
  if (!w) return "its weights are not quantised, or are too few to be kept so";
  if (!x->has_bytes()) return cat("its input is ", x->format().name);
  if (!w->has_bytes()) return cat("its weights are ", w->format().name);
  if (!x->is_uniform()) return "its input has more than one scale";
  if (!w->is_uniform(channel_axis(node))) return "the scale of its weights changes along a sum";
  if (compute_type(node.result().dtype()) != DType::kF32) return "its result is a double";
  const Index terms =
      node.is("conv") ? product(trimmed(node.operands[1].shape(), 1)) : node.operands[0].dim(-1);
  if (terms.upper_bound() > kLongestExactSum) return "its sums might not fit in 32 bits";
  return std::nullopt;
}

Graph fuse_quantization(const Graph& graph, const std::function<bool(const Node&)>& is_supported,
                        const std::function<bool(const Node&)>& is_claimed) {
  return rewrite_graph(graph, [&](Rewriting& rewriting, const Node& node) -> std::optional<Values> {
    if (node.attributes.contains(kPlain) && !is_lazy(node)) return requantize(rewriting, node);
    if (!has_quantized_factor(node) || is_claimed(node)) return std::nullopt;
    if (!why_not_in_integers(node)) {
      const Value totals = in_integers(rewriting, node);
      if (is_supported(*totals.producer())) return Values{scale_totals(rewriting, node, totals)};
    }
    const Value product = with_narrow_weight(rewriting, node);
    if (product && is_supported(*product.producer())) return Values{product};
    return rewriting.builder.append(node.op->name, rewriting[node.operands], node.attributes);
  });
}

}  // namespace tecc
