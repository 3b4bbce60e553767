// MoE and QMoE: each token goes through the feed-forward layers that its router scores highest.
#include <cmath>

#include "frontend/ops/contrib/contrib.h"
#include "frontend/ops/math/activations.h"
#include "frontend/ops/nn/experts.h"

namespace tecc {
namespace {

/// For each token, the shares of its experts in the output, and their numbers.
Values route(const OnnxOp& op, Value logits, Value given_shares) {
  accept_only(op, "use_sparse_mixer", 0);
  const Value count = integer_vector(op, {positive(op, "k", 1)});
  const Data best = op.as("TopK", 11, Outputs(Values{logits, count}).data, OnnxAttributes());
  const Value experts = best[1].value;
  const auto of_chosen = [&](Value scores) {
    const OnnxAttributes along_experts{{"axis", int64_t{1}}};
    return standard_op(op, "GatherElements", 13, {scores, experts}, along_experts);
  };
  if (!op.flag("normalize_routing_weights")) {
    return {of_chosen(given_shares ? given_shares : softmax(op, logits, {1})), experts};
  }
  if (!given_shares) return {softmax(op, best[0].value, {1}), experts};
  const Value shares = of_chosen(given_shares);
  const auto normalized = [](const Exprs& in) {
    return select(is_zero(in[1]), in[1], in[0] / in[1]);
  };
  return {map(op, shares.dtype(), {shares, reduce(op, Fn::kAdd, shares, {1})}, normalized),
          experts};
}

/// The activation of the gate, times the linear part if there is one.
Value activate(const OnnxOp& op, const std::string& type, const Values& parts) {
  const double alpha = op.number("activation_alpha", 1);
  const double beta = op.number("activation_beta", 0);
  const double limit = op.number("swiglu_limit", INFINITY);
  const bool limits_afterwards = op.flag("swiglu_limit_after_activation");
  return map(op, parts[0].dtype(), parts, [&](const Exprs& in) {
    Expr gate = in[0];
    if (type == "swiglu") {
      const Expr most = like(gate, limit);
      gate = limits_afterwards ? min(swish(gate, alpha), most) : swish(min(gate, most), alpha);
      return gate * (clamp(in[1], -limit, limit) + beta);
    }
    if (type == "relu") gate = relu(gate);
    if (type == "relu2") gate = relu(gate) * relu(gate);
    if (type == "silu") gate = swish(gate, 1);
    if (type == "gelu" || type == "geglu") gate = gelu_by_tanh(gate);
    return in.size() == 1 ? gate : gate * in[1];
  });
}

/// The gate and the linear part of a fused projection, which take turns or come as two halves.
Values unfuse(Builder& builder, Value both, bool are_halves) {
  const Index width = floordiv(both.dim(2), 2);
  const int axis = are_halves ? 2 : 3;
  const Value pairs = reshape(builder, both, inserted(replaced(both.shape(), 2, width), axis, 2));
  return {pick(builder, pairs, axis, 0), pick(builder, pairs, axis, 1)};
}

/// Multiplies tiles by an expert's layer: 0 is the gate, 1 the last one and 2 the linear part.
using Layers = std::function<Value(const ExpertTiles& tiles, Value rows, int layer)>;

/// If there are `given_shares`, the router's scores only choose the experts.
Value mix_experts(const OnnxOp& op, Value given_shares, bool has_third_layer,
                  const Layers& project) {
  const Value x = op.input_of_rank(0, 2, 3);
  const Value tokens = reshape(op, x, {product(trimmed(x.shape(), 0, 1)), x.dim(-1)});
  const Index experts = op.input_of_rank(2, 3).dim(0);
  const auto per_expert = [&](Value scores) {
    return scores ? widened(op, require_shape(op, scores, {tokens.dim(0), experts})) : scores;
  };
  const Values routes = route(op, per_expert(op.input(1)), per_expert(given_shares));
  const ExpertTiles tiles(op, routes[1], experts);

  const std::string type = op.choice(
      "activation_type", {"relu", "gelu", "silu", "swiglu", "geglu", "relu2", "identity"});
  const bool are_halves = op.integer("swiglu_fusion", 0) == 2;
  const Value rows = tiles.deal(tokens);
  Values parts{project(tiles, rows, 0)};
  if (has_third_layer) {
    parts.push_back(project(tiles, rows, 2));
  } else if (type.ends_with("glu")) {
    parts = unfuse(op, parts[0], are_halves);
  }
  const Value results = tiles.collect(project(tiles, activate(op, type, parts), 1));
  const Value shares = map(op, routes[0].dtype(), {results, unsqueeze(op, routes[0], 2)},
                           [](const Exprs& in) { return in[0] * in[1]; });
  return reshape(op, convert(op, reduce(op, Fn::kAdd, shares, {1}), x.dtype()), x.shape());
}

Value import_moe(const OnnxOp& op) {
  return mix_experts(op, {}, op.has_input(6), [&](const ExpertTiles& tiles, Value rows, int layer) {
    const int input = 2 + 2 * layer;
    // Older files declare the last two axes of the weights swapped, over the same data.
    const Value given = op.input_of_rank(input, 3);
    const Index outputs = floordiv(given.dim(1) * given.dim(2), rows.dim(2));
    const Value weights = reshape(op, given, {given.dim(0), outputs, rows.dim(2)});
    return tiles.project(rows, swap_last_axes(op, weights), op.optional_input(input + 1));
  });
}

/// One of QMoE's layers, without its bias.
Value multiply_by_codes(const OnnxOp& op, const ExpertTiles& tiles, Value rows, int layer) {
  const int bits = bits_attribute(op, cat("fc", layer + 1, "_expert_weight_bits"),
                                  bits_attribute(op, "expert_weight_bits"));
  const Value bytes = op.input_of_rank(2 + 3 * layer, 3);
  const Value scales = op.input_of_rank(3 + 3 * layer, 2, 3);
  const Index experts = op.input(2).dim(0);
  const Index outputs = scales.dim(1);
  const Index depth = rows.dim(2);
  // Files for a GPU leave `weights_prepacked` out too, and have their bytes as [experts, in, out].
  if (bytes.dim(1) != outputs) {
    refuse("the weights have ", bytes.dim(1), " rows for ", outputs,
           " of scales: those that are prepacked for a GPU are not supported");
  }
  const bool has_blocks = scales.rank() == 3 && op.flag("block_size");
  const Index block = has_blocks ? positive(op, "block_size") : depth;
  if (!block.constant()) refuse("the size of an expert must be known when compiling");
  const Index blocks = ceildiv(depth, block);
  const auto side_by_side = [&](Value x, Index length) {
    return swap_last_axes(op, reshape(op, x, {experts * outputs, length}));
  };

  Value zero_points = op.builder().constant(Tensor::of(DType::kU8, {1, 1}, {std::exp2(bits - 1)}));
  if (op.has_input(11 + layer)) {
    const Value packed = op.input_of_rank(11 + layer, 2, 3);
    const Value unpacked = unpack_row(op, packed, bits, packed.rank() == 3 ? blocks : outputs);
    zero_points = side_by_side(unpacked, blocks);
  }
  Attributes attributes = rounding_by_accuracy_level(op);
  attributes.insert({{"format", cat("uint", bits)}, {"block", block}, {"columns", outputs}});
  const Values operands{rows, side_by_side(unpack_row(op, bytes, bits, depth), depth),
                        side_by_side(scales, blocks), zero_points, tiles.experts()};
  return add_node(op, "quantized_matmul", operands, attributes);
}

Value import_quantized_moe(const OnnxOp& op) {
  op.choice("quant_type", {"int"});
  if (op.flag("weights_prepacked")) accept_only(op, "weights_prepacked", -1);
  for (const char* name : {"block_size", "fc3_expert_weight_bits"}) op.ignore(name);
  const auto project = [&](const ExpertTiles& tiles, Value rows, int layer) {
    return tiles.add_biases(multiply_by_codes(op, tiles, rows, layer),
                            op.optional_input(4 + 3 * layer));
  };
  return mix_experts(op, op.optional_input(14), op.has_input(8), project);
}

}  // namespace

Importers mixture_of_experts_importers() {
  return in_microsoft_domain({{"MoE", import_moe}, {"QMoE", import_quantized_moe}});
}

}  // namespace tecc
