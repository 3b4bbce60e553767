// Attention as ONNX Runtime's optimiser fuses it, with padding masks, and its relatives.
#include <algorithm>
#include <cfloat>

#include "frontend/ops/contrib/contrib.h"
#include "frontend/ops/math/activations.h"
#include "frontend/ops/nn/heads.h"
#include "frontend/ops/nn/linear_attention.h"
#include "frontend/ops/shape/slices.h"

namespace tecc {
namespace {

/// `angles` picks [batch, position, pair] from the table of cosines, or from that of sines.
Value rotate_by_tables(const OnnxOp& op, const std::function<Value(Value table)>& angles) {
  accept_only(op, "is_packed_batching", 0);
  if (op.number("scale", 1) != 1) refuse("the attribute 'scale' is not supported");
  const Value cosines = op.input_of_rank(2, 2);
  const Index head_count = op.flag("num_heads")
                               ? positive(op, "num_heads")
                               : floordiv(op.input_of_rank(0, 3, 4).dim(-1), cosines.dim(1) * 2);
  return rotate_input(op, head_count, angles(cosines), angles(op.input_of_rank(3, 2)));
}

Value import_rotary_embedding(const OnnxOp& op) {
  const Value x = op.input_of_rank(0, 3, 4);
  Value positions = op.input(1);
  // A single number is the position of the first token.
  if (positions.rank() < 2) {
    positions = map(op, Fn::kAdd, {as_scalar(op, positions), iota(op, x.dim(-2), 1, 2)});
  }
  return rotate_by_tables(op, [&](Value table) { return gather(op, table, positions, 0); });
}

/// A token has a position in time, in height and in width, and each pair turns by one of them.
Value import_multimodal_rotary_embedding(const OnnxOp& op) {
  const Integers sections = op.integers("mrope_section");
  const auto is_count = [](int64_t count) { return count >= 0 && count <= INT32_MAX; };
  if (sections.size() != 3 || !std::ranges::all_of(sections, is_count)) {
    refuse("'mrope_section' needs three numbers of pairs");
  }
  const bool take_turns = op.flag("mrope_layout");
  if (take_turns) accept_only(op, "mrope_layout", 1);
  const auto is_of_section = [&](Index pair, int k) {
    if (take_turns) return equal(mod(pair, 3), Index(k)) && less(pair, Index(sections[k] * 3));
    return less_equal(Index(k == 1 ? sections[0] : sections[0] + sections[1]), pair);
  };
  const Value given = op.input_of_rank(1, 3);
  const Value positions = require_shape(op, given, replaced(given.shape(), 0, 3));
  return rotate_by_tables(op, [&](Value table) {
    const Index pairs = min(table.dim(1), sections[0] + sections[1] + sections[2]);
    const Value all = gather(op, slice(op, table, 1, 0, pairs), positions, 0);
    const auto element = [&](const Indices& at, const Reader& read) {
      const auto angle = [&](int k) { return read(all, inserted(at, 0, k)); };
      const Expr before_width = select(is_of_section(at[2], 1), angle(1), angle(0));
      return select(is_of_section(at[2], 2), angle(2), before_width);
    };
    return compute(op, {all.dtype(), trimmed(all.shape(), 1)}, element);
  });
}

/// For a mask of each sample's end, which may be followed by their starts or by offsets.
Value is_between_bounds(Builder& builder, Value scores, Value mask) {
  const Index batch = scores.dim(0);
  const Index length = mask.dim(0);
  if (length == batch) return is_before(builder, scores, mask);
  const Expr has_starts = equal(length, batch * 2);
  require(builder, equal(length, batch) || has_starts || equal(length, batch * 3 + 2),
          "an attention mask needs one or two entries for each sample");
  const Value starts =
      compute(builder, {mask.dtype(), {batch}}, [&](const Indices& at, const Reader& read) {
        return if_then_else(has_starts, read(mask, {at[0] + batch}), literal(mask.dtype(), 0));
      });
  const Value before_end = is_before(builder, scores, slice(builder, mask, 0, 0, batch));
  return map(builder, DType::kBool, {before_end, is_before(builder, scores, starts)},
             [](const Exprs& in) { return in[0] && !in[1]; });
}

/// A mask of four axes is a square for all positions that there can be.
Value visible_keys(Builder& builder, Value scores, Value mask, Index past) {
  if (mask.rank() == 1) return is_between_bounds(builder, scores, mask);
  if (mask.rank() == 4) {
    require(builder,
            less_equal(past + scores.dim(2), mask.dim(2)) && less_equal(scores.dim(3), mask.dim(3)),
            "an attention mask has too few positions");
    mask = slice(builder, slice(builder, mask, 2, past, scores.dim(2)), 3, 0, scores.dim(3));
  }
  if (mask.rank() == 2) mask = unsqueeze(builder, mask, 1);
  if (mask.rank() == 3) mask = unsqueeze(builder, mask, 1);
  return map(builder, DType::kBool, {mask},
             [](const Exprs& in) { return less(like(in[0], 0), in[0]); });
}

/// The part of Attention and MultiHeadAttention after their projections and caches, of which `past`
/// keys came. Gives the output and the scores.
Values attend_with_padding(const OnnxOp& op, const Values& qkv, Index past, Value mask,
                           Value bias) {
  const double penalty = op.number("mask_filter_value", -10000);
  Value scores = add_score_bias(op, scaled_scores(op, qkv[0], qkv[1], nonzero_scale(op)), bias);
  const auto show_only = [&](Value is_visible, double otherwise) {
    scores = add_score_bias(op, scores, bias_from(op, is_visible, scores.dtype(), otherwise));
  };
  if (mask) show_only(visible_keys(op, scores, mask, past), penalty);
  if (op.flag("unidirectional")) {
    // The last query sees all keys, also where they come from a longer sequence.
    const Value firsts = unary(op, iota(op, scores.dim(2), 0, 2), [&](Expr query) {
      return select(equal(query, scores.dim(2) - 1), scores.dim(3), past);
    });
    const bool is_self_attention = past + scores.dim(2) == scores.dim(3);
    const Value first = is_self_attention ? scalar(op, past) : firsts;
    show_only(is_in_window(op, scores, first, -1, 0), -FLT_MAX);
  }
  const Value y = weigh_values(op, softmax(op, scores, {3}), qkv[2]);
  return {merge_heads(op, convert(op, y, qkv[0].dtype())), convert(op, scores, qkv[0].dtype())};
}

Values import_attention(const OnnxOp& op) {
  const Value projection = matmul(op, op.input_of_rank(0, 3), op.input_of_rank(1, 2));
  return attend_to_projection(op, add_bias(op, projection, op.optional_input(2)),
                              op.optional_input(3), op.optional_input(4), op.optional_input(5));
}

/// The heads of MultiHeadAttention's inputs, which may be packed together or split already.
Values unpack_heads(const OnnxOp& op) {
  const Index heads = positive(op, "num_heads");
  Values qkv;
  for (int input = 0; qkv.size() < 3; ++input) {
    const Value x = op.input_of_rank(input, 3, 5);
    if (x.rank() != 5) qkv.push_back(x.rank() == 4 ? x : split_heads(op, x, heads));
    for (int64_t k = 0; x.rank() == 5 && k < std::min<int64_t>(x.dim(3).value(), 3); ++k) {
      qkv.push_back(move_axis(op, pick(op, x, 3, k), 2, 1));
    }
  }
  if (!op.has_input(3)) return qkv;
  const auto width = [&](int k) { return heads * qkv[k].dim(3); };
  const Values biases = split(op, op.input_of_rank(3, 1), 0, {width(0), width(1), width(2)});
  for (const int k : {0, 1, 2}) {
    // Keys and values that come as heads are a cache, which has its bias already.
    if (op.has_input(k) && op.input(k).rank() == 4) continue;
    qkv[k] = add_bias(op, qkv[k], reshape(op, biases[k], {heads, 1, qkv[k].dim(3)}));
  }
  return qkv;
}

Values import_multi_head_attention(const OnnxOp& op) {
  Values qkv = unpack_heads(op);
  for (const int k : {1, 2}) qkv[k] = append_to_cache(op, op.optional_input(5 + k), qkv[k]);
  const Index past = op.has_input(6) ? op.input(6).dim(2) : 0;
  const Values results =
      attend_with_padding(op, qkv, past, op.optional_input(4), op.optional_input(5));
  return {results[0], qkv[1], qkv[2], results[1]};
}

Values import_linear_attention(const OnnxOp& op) {
  accept_only(op, "state_window", 0);
  const Index queries = positive(op, "q_num_heads");
  const Index depth = floordiv(op.input_of_rank(0, 3).dim(2), queries);
  const Index keys = floordiv(op.input_of_rank(1, 3).dim(2), depth);
  return linear_attention(op, {queries, keys, positive(op, "kv_num_heads")});
}

Values import_linear_attention_gate(const OnnxOp& op) {
  const Value decay = map(op, op.input(0).dtype(), {op.input(0), op.input(1), op.input(2)},
                          [](const Exprs& in) { return in[2] * softplus(in[0] + in[1]); });
  return {decay, op.has_input(3) ? unary(op, op.input(3), sigmoid) : Value()};
}

Data import_causal_conv(const OnnxOp& op) {
  accept_only(op, "ndim", 1);
  accept_only(op, "state_channels_last", -1);
  for (const char* name : {"channels_last", "input_channel_offset", "input_channels",
                           "state_length", "state_update_capacity", "state_window"}) {
    accept_only(op, name, 0);
  }
  return op.as("CausalConvWithState", 29, {op.datum(0), op.datum(1), op.datum(2), op.datum(3)});
}

}  // namespace

Values attend_to_projection(const OnnxOp& op, Value projection, Value mask, Value past,
                            Value bias) {
  accept_only(op, "do_rotary", 0);
  accept_only(op, "past_present_share_buffer", 0);
  op.ignore("rotary_embedding_dim");
  const Integers sizes = op.integers("qkv_hidden_sizes");
  if (!sizes.empty() && sizes.size() != 3) refuse("'qkv_hidden_sizes' needs three entries");
  Values qkv = split(op, projection, 2,
                     sizes.empty() ? Indices(3, floordiv(projection.dim(2), 3))
                                   : Indices(sizes.begin(), sizes.end()));
  for (Value& part : qkv) part = split_heads(op, part, positive(op, "num_heads"));
  if (past) {
    const Value both = require_shape(op, past, replaced(past.shape(), 0, 2));
    for (const int k : {1, 2}) qkv[k] = append_to_cache(op, pick(op, both, 0, k - 1), qkv[k]);
  }
  const Value y = attend_with_padding(op, qkv, past ? past.dim(3) : 0, mask, bias)[0];
  return {y, op.wants_output(1) ? stack(op, {qkv[1], qkv[2]}, 0) : Value()};
}

Importers contrib_attention_importers() {
  return in_microsoft_domain({
      {"Attention", import_attention},
      {"CausalConvWithState", import_causal_conv},
      {"LinearAttention", import_linear_attention},
      {"LinearAttentionGate", import_linear_attention_gate},
      {"MultiHeadAttention", import_multi_head_attention},
      {"MRotaryEmbedding", import_multimodal_rotary_embedding},
      {"RotaryEmbedding", import_rotary_embedding},
  });
}

}  // namespace tecc
