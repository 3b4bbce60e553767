// GroupQueryAttention: a decoder's attention, over a cache in which each sample has its own length.
#include <cmath>

#include "frontend/ops/contrib/contrib.h"
#include "frontend/ops/nn/heads.h"
#include "frontend/ops/nn/normalization.h"
#include "frontend/ops/shape/slices.h"

namespace tecc {
namespace {

enum Input : uint8_t {
  kPastKey = 3,
  kPastValue,
  kLastPositions,
  kTotalLength,
  kCosines,
  kSines,
  kPositions,
  kBias,
  kSinks,
  kQueryNorm = 14,
  kKeyNorm,
  kQueryCounts,
};

Values grouped_heads(const OnnxOp& op) {
  const Index heads = positive(op, "num_heads");
  const Index groups = positive(op, "kv_num_heads");
  if (!op.has_input(1)) {
    return split(op, split_heads(op, op.input(0), heads + groups * 2), 1, {heads, groups, groups});
  }
  return {split_heads(op, op.input(0), heads), split_heads(op, op.input(1), groups),
          split_heads(op, op.input(2), groups)};
}

/// Softmax with one more key, of the given score for each head, whose weight is dropped.
Value softmax_with_sink(Builder& builder, Value scores, Value sinks) {
  const Value column =
      broadcast_to(builder, along_axis(builder, sinks, 1, 4), replaced(scores.shape(), 3, 1));
  return slice(builder, softmax(builder, concat(builder, {scores, column}, 3), {3}), 3, 0,
               scores.dim(3));
}

class GroupQueryAttention {
 public:
  explicit GroupQueryAttention(const OnnxOp& op)
      : op_(op),
        qkv_(grouped_heads(op)),
        count_(qkv_[0].dim(2)),
        total_(integer_of(op, op.input(kTotalLength), "total_sequence_length", 0)),
        is_prompt_(boolean(!op.has_input(kQueryCounts)) && equal(count_, total_)),
        ends_(unary(op, per_sample(kLastPositions), [](Expr last) { return last + 1; })),
        firsts_(first_positions()) {}

  Values import() {
    refuse_other_caches();
    const Index fresh = qkv_[1].dim(2);
    require(op_, equal(fresh, count_) || is_zero(fresh),
            "there must be as many new keys as queries, or none");
    normalize_heads(0, kQueryNorm, "q_norm_epsilon");
    normalize_heads(1, kKeyNorm, "k_norm_epsilon");
    rotate();
    return op_.flag("sliding_window_cache") ? with_sliding_cache() : with_whole_cache();
  }

 private:
  Values with_whole_cache() const {
    const Value keys = present(kPastKey, qkv_[1]);
    const Value values = present(kPastValue, qkv_[2]);
    return {attend(slice(op_, keys, 2, 0, total_), slice(op_, values, 2, 0, total_)), keys, values};
  }

  /// The cache has only the latest positions, from row 0 on. When it is full, it drops all that
  /// have left the window. One that is shorter than the window, as a fresh state is, grows to that.
  Values with_sliding_cache() {
    if (op_.has_input(kBias)) refuse("a bias is not supported with 'sliding_window_cache'");
    require(op_, equal(qkv_[1].dim(2), count_), "a sliding cache needs a new key for each query");
    const Index window = positive(op_, "local_window_size");
    const Index capacity = max(room(), window);
    const auto dropped = [&](Expr length) {
      const Expr step = capacity - window + 1;
      return max(length - window, Index(0)) / step * step;
    };
    const Value before = unary(op_, firsts_, dropped);
    const Value slide = map(op_, Fn::kSub, {unary(op_, ends_, dropped), before});
    // From here on, positions count the rows of the past.
    firsts_ = map(op_, Fn::kSub, {firsts_, before});
    ends_ = map(op_, Fn::kSub, {ends_, before});
    total_ = room() + count_;
    const Value keys = present(kPastKey, qkv_[1]);
    const Value values = present(kPastValue, qkv_[2]);
    return {attend(keys, values), rows_from(keys, slide, capacity),
            rows_from(values, slide, capacity)};
  }

  /// Each sample's rows from its entry of `starts` on, and then zeros, `count` in all.
  Value rows_from(Value cache, Value starts, Index count) const {
    const TensorType type{cache.dtype(), replaced(cache.shape(), 2, count)};
    return compute(op_, type, [&](const Indices& at, const Reader& read) {
      const Expr row = read(starts, {at[0]}) + at[2];
      const Expr kept =
          with_index(row, cache.dim(2), [&](Index k) { return read(cache, replaced(at, 2, k)); });
      return if_then_else(in_range(row, cache.dim(2)), kept, like(kept, 0));
    });
  }

  Value attend(Value keys, Value values) const {
    return merge_heads(op_, convert(op_, weigh_values(op_, weigh(keys), values), qkv_[0].dtype()));
  }

  /// The rows of the past, which need not all be in use.
  Index room() const { return op_.has_input(kPastKey) ? op_.input_of_rank(kPastKey, 4).dim(2) : 0; }

  Value per_sample(Input input) const {
    return convert(op_, reshape(op_, op_.input(input), {qkv_[0].dim(0)}), DType::kI64);
  }

  /// A prompt starts at 0, however it is padded. Later tokens end each sample's sequence.
  Value first_positions() const {
    const Value counts =
        op_.has_input(kQueryCounts) ? per_sample(kQueryCounts) : scalar(op_, count_);
    return map(op_, DType::kI64, {ends_, counts},
               [&](const Exprs& in) { return select(is_prompt_, Index(0), in[0] - in[1]); });
  }

  void refuse_other_caches() const {
    accept_only(op_, "qk_output", 0);
    op_.choice("k_quant_type", {"NONE"});
    op_.choice("v_quant_type", {"NONE"});
    op_.ignore("kv_cache_bit_width");
  }

  void normalize_heads(int which, Input weights, const std::string& own_epsilon) {
    const double epsilon = op_.number(own_epsilon, op_.number("qk_norm_epsilon", 1e-6));
    if (!op_.has_input(weights)) return;
    qkv_[which] = normalize(op_, qkv_[which], {3}, epsilon, op_.input(weights), {}, false).result;
  }

  /// Of a prompt's `position_ids` only the first counts, and the rest follow it.
  Value rotary_positions() const {
    if (!op_.has_input(kPositions)) {
      return map(op_, Fn::kAdd, {unsqueeze(op_, firsts_, 1), iota(op_, count_)});
    }
    const Value given = require_shape(op_, op_.input(kPositions), {qkv_[0].dim(0), count_});
    return compute(op_, given.type(), [&](const Indices& at, const Reader& read) {
      return select(is_prompt_, read(given, {0, 0}) + cast(given.dtype(), at[1]), read(given, at));
    });
  }

  void rotate() {
    const bool are_neighbours = op_.flag("rotary_interleaved");
    for (const int input : {kCosines, kSines, kPositions}) op_.ignore(input);
    if (!op_.flag("do_rotary")) return;
    const Value positions = rotary_positions();
    for (const int k : {0, 1}) {
      const Value own = slice(op_, positions, 1, 0, qkv_[k].dim(2));
      const auto table = [&](int input) {
        return gather(op_, op_.input_of_rank(input, 2), own, 0);
      };
      qkv_[k] = rotate_heads(op_, qkv_[k], table(kCosines), table(kSines), are_neighbours);
    }
  }

  /// Each sample's part of the past, then `x`, then zeros. With no new positions the op reads
  /// another layer's cache, which has the queries' own keys already.
  Value present(Input input, Value x) const {
    const Index room = op_.has_input(input) ? op_.input_of_rank(input, 4).dim(2) : 0;
    const Shape shape = replaced(x.shape(), 2, room);
    const Value past = op_.has_input(input) ? require_shape(op_, op_.input(input), shape)
                                            : zeros(op_, x.dtype(), shape);
    if (past.dtype() != x.dtype()) refuse("a quantised cache is not supported");
    const Index fresh = x.dim(2);
    const Value lengths = map(op_, DType::kI64, {ends_, firsts_}, [&](const Exprs& in) {
      const Expr is_valid = is_prompt_ || in_range(in[0], total_ + 1);
      return select(is_valid, select(is_zero(fresh), in[0], in[1]), Index(-1));
    });
    return add_node(
        op_, "append", {past, x, require_shape(op_, lengths, {x.dim(0)})},
        {{"axis", Index(2)}, {"size", max(total_, room)}, {"message", index_message(op_)}});
  }

  Value weigh(Value keys) const {
    Value scores = soft_cap(op_, scaled_scores(op_, qkv_[0], keys, nonzero_scale(op_)));
    scores = add_score_bias(op_, scores, op_.optional_input(kBias));
    const bool is_local = op_.integer("local_window_size", -1) >= 0;
    const int64_t left = is_local ? positive(op_, "local_window_size") - 1 : -1;
    const int64_t right = op_.integer("causal", 1) != 0 ? 0 : -1;
    const Value near = is_in_window(op_, scores, along_axis(op_, firsts_, 0, 4), left, right);
    // A query that is padding sees padding too, as it might otherwise see nothing.
    const Values operands{near, is_before(op_, scores, ends_), iota(op_, count_, 0, 2),
                          along_axis(op_, map(op_, Fn::kSub, {ends_, firsts_}), 0, 4)};
    const Value is_visible = map(op_, DType::kBool, operands, [&](const Exprs& in) {
      return in[0] && (in[1] || (boolean(is_local) && less_equal(in[3], in[2])));
    });
    scores = add_score_bias(op_, scores, bias_from(op_, is_visible, scores.dtype(), -INFINITY));
    Value sinks = op_.integer("smooth_softmax", 0) == 1 ? zeros(op_, scores.dtype(), {}) : Value();
    if (op_.has_input(kSinks)) sinks = convert(op_, op_.input(kSinks), scores.dtype());
    return sinks ? softmax_with_sink(op_, scores, sinks) : softmax(op_, scores, {3});
  }

  const OnnxOp& op_;
  Values qkv_;
  Index count_;  // of queries
  Index total_;
  Expr is_prompt_;
  Value ends_;    // by sample, the length of its sequence
  Value firsts_;  // and the position of its first query
};

}  // namespace

Importers group_query_attention_importers() {
  return in_microsoft_domain(
      {{"GroupQueryAttention", [](const OnnxOp& op) { return GroupQueryAttention(op).import(); }}});
}

}  // namespace tecc
