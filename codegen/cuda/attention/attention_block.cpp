#include "codegen/cuda/attention/attention_block.h"

#include <algorithm>
#include <cmath>

#include "codegen/cuda/attention/softmax.h"
#include "codegen/cuda/intrinsics.h"
#include "codegen/cuda/tiles/epilogue.h"
#include "codegen/cuda/tiles/warpgroup_mma.h"
#include "ir/ops/ops.h"

namespace tecc::cuda {
namespace {

constexpr int kStages = 2;
// A key whose bias lies this far below another's has no weight, whatever its score.
constexpr double kHidingMargin = 1e30;
// With no more tiles of keys, looking for hidden ones would take longer than it could save.
constexpr int64_t kFewTiles = 2;
// No GPU's memory holds so many. The loop can then count in 32 bits.
constexpr int64_t kMostTiles = INT32_MAX - kStages - 1;

Expr number(double value) {
  return literal(DType::kF32, value);
}

bool is_aligned_pair(Expr element, Index side) {
  return element->kind == ExprKind::kLoad && element.type() == DType::kF32 &&
         !mentions(element->indices[0] - side, side) && is_multiple(element->indices[0] - side, 2);
}

struct KeyTiles {
  Index first;
  Index count;
};

class AttentionBlock {
 public:
  AttentionBlock(KernelBuilder& kernel, Ports& ports, const Node& node,
                 const AttentionTiling& tiling, const AttentionSources& sources,
                 const AttentionPlace& place)
      : kernel_(kernel),
        ports_(ports),
        node_(node),
        tiling_(tiling),
        sources_(sources),
        place_(place),
        warpgroup_(make_warpgroup()),
        mixed_(layout().allocate(kernel, "mixed", tiling.width)),
        softmax_(kernel, mixed_, late_scale().value_or(1)) {}

  void build() {
    const DType type = tiling_.instruction->operands;
    const Tile queries =
        Tile::allocate(kernel_, "queries", type, tiling_.queries, tiling_.head_size);
    const Tile keys = Tile::allocate(kernel_, "keys", type, tiling_.keys, tiling_.head_size);
    const Tile values = Tile::allocate(kernel_, "values", type, tiling_.keys, tiling_.width);
    fill(queries, kQueries, place_.first_query);
    const KeyTiles seen = find_seen_tiles();
    const auto first_key = [&](Index step) { return (seen.first + step) * tiling_.keys; };
    const auto fill_stage = [&](Index step) {
      fill(keys, kKeys, first_key(step));
      fill(values, kValues, first_key(step));
    };
    kernel_.pipelined_loop("key_tile", seen.count, kStages, fill_stage,
                           [&](Index step) { attend(queries, keys, values, first_key(step)); });

    const Index rows = query_count() - place_.first_query;
    kernel_.when(softmax_.join(place_.threads, place_.split, rows), [&] { finish(); });
  }

 private:
  Index query_count() const { return node_.result().dim(-2); }
  Index key_count() const { return node_.operands[kKeys].dim(-2); }
  Index key_tiles() const { return ceildiv(key_count(), tiling_.keys); }
  bool has_bias() const { return node_.operands.size() > kBias; }
  Expr scale() const { return cast(DType::kF32, node_.attribute<Expr>("scale")); }

  /// A scale that keeps the order of the scores can wait, and join the exponential's own factor.
  std::optional<double> late_scale() const {
    const std::optional<double> known = as_number(scale());
    return !has_bias() && known > 0 && known <= 1 ? known : std::nullopt;
  }

  std::optional<Warpgroup> make_warpgroup() const {
    if (tiling_.instruction->family != Instruction::Family::kWgmma) return std::nullopt;
    return Warpgroup(kernel_, *tiling_.instruction, place_.threads, 4 * tiling_.warp_queries);
  }

  Accumulators layout() const {
    if (warpgroup_) return warpgroup_->layout();
    return {.rows = tiling_.warp_queries,
            .first_row = place_.threads.warp() * tiling_.warp_queries,
            .lane = place_.threads.lane()};
  }

  Expr bias(Index query, Index key) {
    const Shape& shape = node_.operands[kBias].shape();
    return ports_.in(kBias, broadcast_indices(concatenated(place_.head, {query, key}), shape));
  }

  void fill(const Tile& tile, AttentionOperand operand, Index first_row) {
    const Operand& source = sources_.at(operand);
    const Shape heads = trimmed(node_.operands[operand].shape(), 0, 2);
    const Index head = linearize(broadcast_indices(place_.head, heads), heads);
    const Index rows = count_within(kernel_, {first_row, tile.rows, source.shape[1]});
    fill_tile(kernel_, place_.threads, tile, [&](Index own_row, Index k) {
      return Element{less(own_row, rows) && less(k, source.shape[2]),
                     source.element(head, first_row + own_row, k)};
    });
  }

  /// Rows past the last query are never written, so any bias serves for them.
  Index query_of(Index i) const {
    return min(place_.first_query + mixed_.row(i), query_count() - 1);
  }

  /// A mask of padding is the same for all queries, so a lane reads only one row of it.
  int64_t bias_rows() const { return node_.operands[kBias].dim(-2) == 1 ? 1 : mixed_.own_rows(); }

  /// Keys past the last are masked. Their tile holds zeros, so their scores are finite.
  Accumulators read_biases(Index first_key) {
    const Accumulators biases = mixed_.allocate(kernel_, "biases", tiling_.keys);
    const Index count = count_within(kernel_, {first_key, tiling_.keys, key_count()});
    // Counted from the lane's first column, so that each comparison is with a constant.
    const Index start = biases.column(0);
    const auto exists = [&](Index column) {
      if (always_at_most(column + 1, count)) return boolean(true);
      return less(cast(DType::kI32, column - start), cast(DType::kI32, count - start));
    };
    unrolled(kernel_, "i", bias_rows(), [&](Index i) {
      unrolled(kernel_, "pair", biases.own_columns() / 2, [&](Index pair) {
        const Index column = biases.column(2 * pair);
        const Index own = biases.index(i, 2 * pair);
        const Index side = Index::variable("side", 2);
        const Expr element = bias(query_of(i), first_key + column + side);
        const auto read_one = [&](Expr value) {
          kernel_.loop(side, LoopKind::kUnrolled,
                       [&] { kernel_.store(biases.buffer, own + side, value); });
        };
        if (!is_aligned_pair(element, side) || !is_multiple(key_count(), 2)) {
          return read_one(if_then_else(exists(column + side), element, number(-INFINITY)));
        }
        read_one(number(-INFINITY));
        kernel_.when(exists(column), [&] {
          kernel_.call(intrinsics::load_pair,
                       {address_of(biases.buffer, own),
                        address_of(element->buffer, element->indices[0] - side)});
        });
      });
    });
    return biases;
  }

  /// False in the whole warp where the mask hides the tile from all of its queries, as a causal
  /// mask does above the diagonal. `seen` is what some other key of a row has.
  Expr sees_any_key(const Accumulators& biases, const std::function<Expr(Index i)>& seen) {
    const Buffer* sees = kernel_.allocate("sees", DType::kBool, Scope::kRegister);
    kernel_.store(sees, 0, boolean(false));
    unrolled(kernel_, "i", bias_rows(), [&](Index i) {
      const Buffer* highest = kernel_.allocate("highest", DType::kF32, Scope::kRegister);
      kernel_.store(highest, 0, number(-INFINITY));
      unrolled(kernel_, "j", biases.own_columns(), [&](Index j) {
        kernel_.store(
            highest, 0,
            intrinsics::max_or_nan({load(highest), load(biases.buffer, biases.index(i, j))}));
      });
      const Expr is_hidden = equal(load(highest), number(-INFINITY)) ||
                             less(number(kHidingMargin), seen(i) - load(highest));
      kernel_.store(sees, 0, load(sees) || !is_hidden);
    });
    return intrinsics::in_any_lane({load(sees)});
  }

  /// How many tiles are left without those at one end that are hidden from the whole block.
  Expr count_kept(Expr is_front, const Buffer* seen) {
    const Buffer* kept = kernel_.allocate("kept", DType::kI32, Scope::kRegister);
    kernel_.store(kept, 0, Index(0));
    kernel_.loop("hidden", key_tiles(), [&](Index hidden) {
      kernel_.when(equal(load(kept), integer_literal(DType::kI32, 0)), [&] {
        const Index tile =
            kernel_.let("tile", select(is_front, hidden, key_tiles() - 1 - hidden), key_tiles());
        const Accumulators biases = read_biases(tile * tiling_.keys);
        kernel_.when(sees_any_key(biases, [&](Index i) { return load(seen, i); }),
                     [&] { kernel_.store(kept, 0, key_tiles() - hidden); });
      });
    });
    kernel_.all_reduce(kept, 0, Fn::kMax, LoopKind::kThreadX);
    return load(kept);
  }

  /// Masks leave a query its first key or its own, so the others are judged by those two.
  const Buffer* read_seen_biases() {
    const Buffer* seen = kernel_.allocate("seen", DType::kF32, Scope::kRegister, bias_rows());
    unrolled(kernel_, "i", bias_rows(), [&](Index i) {
      const Index own_key = max(query_of(i) + key_count() - query_count(), 0);
      kernel_.store(seen, i, max(bias(query_of(i), 0), bias(query_of(i), own_key)));
    });
    return seen;
  }

  /// The tiles at either end that the mask hides from the whole block are not even fetched.
  KeyTiles find_seen_tiles() {
    const Expr is_long = less(Index(kFewTiles), key_tiles());
    if (!has_bias() || place_.split.count != 1 || is_long == boolean(false)) {
      return {place_.split.first_of(key_tiles()), place_.split.share_of(key_tiles())};
    }
    const Buffer* first = kernel_.allocate("first", DType::kI32, Scope::kRegister);
    const Buffer* end = kernel_.allocate("end", DType::kI32, Scope::kRegister);
    kernel_.store(first, 0, Index(0));
    kernel_.store(end, 0, key_tiles());
    kernel_.when(is_long, [&] {
      const Buffer* seen = read_seen_biases();
      kernel_.loop("side", 2, [&](Index side) {
        const Expr is_front = equal(side, Index(0));
        const Index kept = kernel_.let("kept_tiles", count_kept(is_front, seen), key_tiles() + 1);
        kernel_.when(is_front, [&] { kernel_.store(first, 0, key_tiles() - kept); });
        kernel_.store(end, 0, kept);
      });
    });
    const Expr count = max(load(end) - load(first), integer_literal(DType::kI32, 0));
    const Index bound = min(key_tiles(), kMostTiles) + 1;
    return {kernel_.let("first_tile", load(first), bound), kernel_.let("steps", count, bound)};
  }

  Accumulators score(const Tile& queries, const Tile& keys) {
    const Accumulators scores = mixed_.allocate(kernel_, "scores", tiling_.keys);
    if (!warpgroup_) {
      multiply_tiles(kernel_, *tiling_.instruction, scores, queries, keys, tiling_.head_size,
                     false);
      return scores;
    }
    warpgroup_->pin(scores.buffer);
    warpgroup_->start_tiles(scores, queries, keys, tiling_.head_size, false);
    warpgroup_->wait(0);
    warpgroup_->pin(scores.buffer);
    return scores;
  }

  void mix(const Accumulators& scores, const Tile& values) {
    softmax_.turn_into_weights(scores);
    if (!warpgroup_) {
      return multiply_accumulators(kernel_, *tiling_.instruction, mixed_, scores, values);
    }
    warpgroup_->start_accumulators(mixed_, scores, values);
    warpgroup_->wait(0);
    warpgroup_->pin(mixed_.buffer);
  }

  void update(const Accumulators& scores, const std::function<Expr(Expr, Index, Index)>& change) {
    scores.for_each(kernel_, [&](Index i, Index j) {
      const Index own = scores.index(i, j);
      kernel_.store(scores.buffer, own, change(load(scores.buffer, own), i, j));
    });
  }

  void attend_unmasked(const Tile& queries, const Tile& keys, const Tile& values, Index first_key) {
    const Accumulators scores = score(queries, keys);
    if (!late_scale()) update(scores, [&](Expr dot, Index, Index) { return dot * scale(); });
    const bool has_ragged_end = !is_multiple(key_count(), tiling_.keys);
    kernel_.when(boolean(has_ragged_end) && less(key_count(), first_key + tiling_.keys), [&] {
      const Index left = kernel_.let("keys_left", key_count() - first_key, tiling_.keys);
      update(scores, [&](Expr dot, Index, Index j) {
        return select(less(scores.column(j), left), dot, number(-INFINITY));
      });
    });
    mix(scores, values);
  }

  void mix_biased(const Accumulators& scores, const Accumulators& biases, const Tile& values) {
    update(scores, [&](Expr dot, Index i, Index j) {
      const Expr own = load(biases.buffer, biases.index(mod(i, bias_rows()), j));
      return tecc::intrinsics::fma({dot, scale(), own});
    });
    mix(scores, values);
  }

  void attend(const Tile& queries, const Tile& keys, const Tile& values, Index first_key) {
    if (!has_bias()) return attend_unmasked(queries, keys, values, first_key);
    if (place_.split.count == 1 || always_at_most(key_tiles(), kFewTiles)) {
      // The scores' fragments and the biases then take turns in the registers.
      const Accumulators scores = score(queries, keys);
      return mix_biased(scores, read_biases(first_key), values);
    }
    // Blocks that share the keys have not left out the hidden tiles beforehand.
    const Accumulators biases = read_biases(first_key);
    kernel_.when(sees_any_key(biases, [&](Index i) { return softmax_.peak(i); }),
                 [&] { mix_biased(score(queries, keys), biases, values); });
  }

  void finish() {
    softmax_.normalize([&](Expr total) {
      return equal(key_count(), Index(0)) ||
             (boolean(node_.integer("zero_nan_rows") != 0) && !less(number(0), total));
    });
    write_results(
        kernel_, place_.threads, mixed_, {place_.first_query, tiling_.queries, query_count()},
        {0, tiling_.width, node_.result().dim(-1)}, [&](Index query, Index column, Expr value) {
          ports_.out(concatenated(place_.head, {query, column}), value);
        });
  }

  KernelBuilder& kernel_;
  Ports& ports_;
  const Node& node_;
  const AttentionTiling& tiling_;
  const AttentionSources& sources_;
  const AttentionPlace& place_;
  std::optional<Warpgroup> warpgroup_;
  Accumulators mixed_;
  RunningSoftmax softmax_;
};

}  // namespace

int64_t AttentionTiling::shared_bytes() const {
  const auto bytes = [&](int64_t length) {
    const DType type = instruction->operands;
    return round_up(length, line_of(type)).value() * byte_size(type);
  };
  constexpr int64_t kAllReduceBytes = 1024;
  return kAllReduceBytes +
         std::max(queries * bytes(head_size) + kStages * keys * (bytes(head_size) + bytes(width)),
                  epilogue_bytes(queries, width));
}

AttentionSources prepare_attention(KernelBuilder& kernel, Ports& ports, const Node& node,
                                   const AttentionTiling& tiling) {
  const bool is_worth_copying =
      !always_at_most(node.result().dim(-2), tiling.queries) && tiling.queries > kFewQueries &&
      !always_at_most(node.operands[kKeys].dim(-2), kFewTiles * tiling.keys);
  AttentionSources sources;
  for (const AttentionOperand operand : {kQueries, kKeys, kValues}) {
    const Value matrix = node.operands[operand];
    const Shape heads = trimmed(matrix.shape(), 0, 2);
    Operand& source = sources.at(operand);
    source = {{product(heads), matrix.dim(-2), matrix.dim(-1)},
              [=, &ports](Index head, Index row, Index k) {
                return ports.in(operand, concatenated(delinearize(head, heads), {row, k}));
              }};
    if (operand == kQueries || !is_worth_copying) continue;
    source = copy_into_chunks(kernel, source, tiling.instruction->operands).value_or(source);
  }
  return sources;
}

void build_attention_block(KernelBuilder& kernel, Ports& ports, const Node& node,
                           const AttentionTiling& tiling, const AttentionSources& sources,
                           const AttentionPlace& place) {
  AttentionBlock(kernel, ports, node, tiling, sources, place).build();
}

}  // namespace tecc::cuda
