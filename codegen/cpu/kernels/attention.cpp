// Attention, a band of queries against a block of keys at a time, so that the scores never leave
// the cache. The softmax is a running one: when a block raises a row's peak, what the earlier
// blocks gave is scaled down to match.
#include <algorithm>
#include <cmath>

#include "codegen/cpu/intrinsics.h"
#include "codegen/cpu/kernels/kernels.h"
#include "codegen/cpu/tiles/register_tile.h"
#include "ir/ops/ops.h"

namespace tecc::cpu {
namespace {

constexpr int64_t kBandTiles = 8;
constexpr int64_t kMostBlockKeys = 384;
// For this few queries, as in decoding, packing the keys and values would not pay.
constexpr int64_t kMostUnpackedQueries = 8;

constexpr int64_t kMixedVectors = 8;
constexpr int64_t kMostUnrolledVectors = 16;
// Masked keys at the end are left out in runs of so many.
constexpr int64_t kSkippedKeys = 16;
// A key whose bias lies this far below another's has no weight, whatever its score.
constexpr double kHidingMargin = 1e30;

constexpr int kQueries = 0;
constexpr int kKeys = 1;
constexpr int kValues = 2;
constexpr int kBias = 3;

Expr zero() {
  return literal(DType::kF32, 0);
}

Expr hidden() {
  return literal(DType::kF32, -HUGE_VAL);
}

class AttentionBuilder {
 public:
  AttentionBuilder(KernelBuilder& kernel, Ports& ports, const Node& node, const Target& target)
      : kernel_(kernel),
        ports_(ports),
        node_(node),
        lanes_(target.lanes),
        keys_(node.operands[kKeys].dim(-2)),
        head_size_(node.operands[kKeys].dim(-1)),
        width_(node.result().dim(-1)),
        score_tile_(choose_tile(target, keys_)),
        value_tile_(choose_tile(target, width_)),
        bands_{node.result().dim(-2), kBandTiles * score_tile_.rows},
        block_panels_(kMostBlockKeys / score_tile_.columns),
        block_keys_(block_panels_ * score_tile_.columns),
        key_panels_(ceildiv(keys_, score_tile_.columns)),
        value_panels_(ceildiv(width_, value_tile_.columns)),
        score_stride_(conflict_free_stride(block_keys_)),
        mixed_stride_(value_panels_ * value_tile_.columns) {}

  void build() {
    allocate();
    const PreparedOnce once(kernel_);
    const Shape head_shape = trimmed(node_.result().shape(), 0, 2);
    const Index bands = bands_.count();
    const Expr packs = less(Index(kMostUnpackedQueries), bands_.total);
    kernel_.loop("task", product(head_shape) * bands, LoopKind::kParallel, [&](Index task) {
      const Index head = kernel_.let("head", floordiv(task, bands), product(head_shape));
      const Index band = kernel_.let("band", mod(task, bands), bands);
      head_ = delinearize(head, head_shape);
      first_query_ = band * bands_.block;
      rows_ = bands_.size(band);
      start_band();
      kernel_.when(packs, [&] { once(head, [&] { pack_head(); }); });
      const Index seen = count_seen_keys();
      kernel_.loop("block", ceildiv(seen, block_keys_), [&](Index block) {
        block_ = block;
        first_key_ = block * block_keys_;
        key_count_ = part_size(seen, block_keys_, block);
        kernel_.when(packs, [&] { score_packed(); }, [&] { score_in_place(); });
        raise_peaks();
        exponentiate();
        kernel_.when(packs, [&] { mix_packed(); }, [&] { mix_in_place(); });
      });
      store_band();
    });
  }

 private:
  Expr in(int operand, Index row, Index column) {
    return ports_.in(operand, broadcast_indices(concatenated(head_, {row, column}),
                                                node_.operands[operand].shape()));
  }

  /// Over each row of the band, and within it over a vector loop.
  void for_each_element(Index columns, const std::function<void(Index row, Index column)>& body) {
    kernel_.loop("row", rows_, [&](Index row) {
      kernel_.loop("column", columns, LoopKind::kVector, [&](Index column) { body(row, column); });
    });
  }

  /// Partial vectors are slow to store and load again, so loops run on to the end of the last.
  Index in_whole_vectors(Index count) const { return ceildiv(count, lanes_) * lanes_; }

  void allocate() {
    const auto scratch = [&](const char* name, Index size) {
      return kernel_.allocate(name, DType::kF32, Scope::kScratch, size);
    };
    packed_keys_ = scratch("key_panels", key_panels_ * head_size_ * score_tile_.columns);
    packed_values_ = scratch("value_panels", keys_ * mixed_stride_);
    queries_ = scratch("band_queries", head_size_ * bands_.block);
    scores_ = scratch("scores", score_stride_ * bands_.block);
    mixed_ = scratch("mixed", mixed_stride_ * bands_.block);
    const Index rows = in_whole_vectors(bands_.block);
    peaks_ = scratch("peaks", rows);
    block_peaks_ = scratch("block_peaks", rows);
    shifts_ = scratch("shifts", rows);
    decays_ = scratch("decays", rows);
    totals_ = scratch("totals", rows);
  }

  void start_band() {
    const Expr scale = cast(DType::kF32, node_.attribute<Expr>("scale"));
    for_each_element(head_size_, [&](Index row, Index d) {
      kernel_.store(queries_, row * head_size_ + d, in(kQueries, first_query_ + row, d) * scale);
    });
    for_each_element(mixed_stride_, [&](Index row, Index e) {
      kernel_.store(mixed_, row * mixed_stride_ + e, zero());
    });
    kernel_.loop("row", in_whole_vectors(rows_), LoopKind::kVector, [&](Index row) {
      kernel_.store(peaks_, row, hidden());
      kernel_.store(block_peaks_, row, hidden());
      kernel_.store(totals_, row, zero());
    });
  }

  /// Lays out a matrix as panels of a tile's width, with zeros past its last column.
  void pack(const Buffer* block, Index rows, Index columns, int64_t width, const Element& element) {
    kernel_.loop("panel", ceildiv(columns, width), [&](Index panel) {
      fill_panel(kernel_, block, panel * rows * width, rows, part_size(columns, width, panel),
                 width,
                 [&](Index row, Index column) { return element(row, panel * width + column); });
    });
  }

  void pack_head() {
    pack(packed_keys_, head_size_, keys_, score_tile_.columns,
         [&](Index d, Index key) { return in(kKeys, key, d); });
    pack(packed_values_, keys_, width_, value_tile_.columns,
         [&](Index key, Index e) { return in(kValues, key, e); });
  }

  Index score_at(Index row, Index key) const { return row * score_stride_ + key; }

  void score_packed() {
    const int64_t width = score_tile_.columns;
    kernel_.loop("panel", ceildiv(key_count_, width), [&](Index panel) {
      PanelGemm gemm{bands_, rows_, head_size_};
      gemm.a = [&](Index row, Index d) { return load(queries_, row * head_size_ + d); };
      gemm.b = [&](Index d, Index column) {
        return load(packed_keys_,
                    ((block_ * block_panels_ + panel) * head_size_ + d) * width + column);
      };
      gemm.store = [&](Index row, Index column, Expr value) {
        kernel_.store(scores_, score_at(row, panel * width + column), value);
      };
      multiply_panel(kernel_, score_tile_, gemm);
    });
  }

  void mix_packed() {
    const int64_t width = value_tile_.columns;
    kernel_.loop("panel", value_panels_, [&](Index panel) {
      const auto mixed_at = [&](Index row, Index column) {
        return row * mixed_stride_ + panel * width + column;
      };
      PanelGemm gemm{bands_, rows_, key_count_};
      gemm.a = [&](Index row, Index key) { return load(scores_, score_at(row, key)); };
      gemm.b = [&](Index key, Index column) {
        return load(packed_values_, (panel * keys_ + first_key_ + key) * width + column);
      };
      gemm.start = [&](Index row, Index column) {
        return load(mixed_, mixed_at(row, column)) * load(decays_, row);
      };
      gemm.store = [&](Index row, Index column, Expr value) {
        kernel_.store(mixed_, mixed_at(row, column), value);
      };
      multiply_panel(kernel_, value_tile_, gemm);
    });
  }

  /// `term` combined over a vector loop.
  Expr combined(Fn combiner, Index extent, const std::function<Expr(Index)>& term) {
    const Buffer* total = kernel_.allocate("total", DType::kF32, Scope::kRegister);
    kernel_.store(total, 0, constant_expr(DType::kF32, identity_of(combiner, DType::kF32)));
    kernel_.loop("x", extent, LoopKind::kVector,
                 [&](Index x) { kernel_.accumulate(total, 0, combiner, term(x)); });
    return load(total);
  }

  /// The keys up to the last that the mask shows to any query of the band. Masks leave a query its
  /// first key or its own, so the others are judged by those two.
  Index count_seen_keys() {
    const bool is_by_query = node_.operands.size() > kBias && node_.operands[kBias].dim(-2) != 1;
    if (!is_by_query || always_at_most(bands_.total, bands_.block.lower_bound())) return keys_;
    const Buffer* end = kernel_.allocate("end", DType::kI64, Scope::kRegister);
    kernel_.store(end, 0, Index(0));
    const Index runs = ceildiv(keys_, kSkippedKeys);
    kernel_.loop("from_end", runs, [&](Index from_end) {
      const Index run = kernel_.let("run", runs - 1 - from_end, runs);
      const Index count = part_size(keys_, kSkippedKeys, run);
      kernel_.when(equal(load(end), Index(0)), [&] {
        kernel_.loop("row", rows_, [&](Index row) {
          const Index query = first_query_ + row;
          const Expr highest = combined(Fn::kMax, count, [&](Index key) {
            return in(kBias, query, run * kSkippedKeys + key);
          });
          const Expr seen =
              max(in(kBias, query, 0), in(kBias, query, max(query + keys_ - bands_.total, 0)));
          const Expr is_hidden =
              equal(highest, hidden()) || less(literal(DType::kF32, kHidingMargin), seen - highest);
          kernel_.when(!is_hidden, [&] { kernel_.store(end, 0, run * kSkippedKeys + count); });
        });
      });
    });
    return kernel_.let("seen", load(end), keys_ + 1);
  }

  /// Vector by vector. For a head of a usual size they are spelled out, so sums stay in registers.
  void for_each_in_head(Index count, const std::function<void(Index)>& body) {
    const bool is_short = count.constant() && count.value() <= kMostUnrolledVectors * lanes_;
    const LoopKind kind = is_short ? LoopKind::kUnrolled : LoopKind::kSerial;
    kernel_.loop("vector", ceildiv(count, lanes_), kind, [&](Index vector) {
      kernel_.loop("lane", part_size(count, lanes_, vector), LoopKind::kVector,
                   [&](Index lane) { body(vector * lanes_ + lane); });
    });
  }

  void score_in_place() {
    kernel_.loop("key", key_count_, [&](Index key) {
      // Memory delivers keys and values faster side by side than one after the other.
      for_each_in_head(width_, [&](Index e) {
        kernel_.store(packed_values_, key * mixed_stride_ + e, in(kValues, first_key_ + key, e));
      });
      kernel_.loop("row", rows_, [&](Index row) {
        const Buffer* sums = kernel_.allocate("sums", DType::kF32, Scope::kRegister, lanes_);
        for_each_in_head(lanes_, [&](Index lane) { kernel_.store(sums, lane, zero()); });
        for_each_in_head(head_size_, [&](Index d) {
          kernel_.multiply_add(sums, mod(d, lanes_), load(queries_, row * head_size_ + d),
                               in(kKeys, first_key_ + key, d));
        });
        const Expr score = combined(Fn::kAdd, lanes_, [&](Index lane) { return load(sums, lane); });
        kernel_.store(scores_, score_at(row, key), score);
      });
    });
  }

  /// A row's sums stay in registers, as far as they fit.
  void mix_in_place() {
    const int64_t width = std::clamp(width_.upper_bound(), int64_t{1}, kMixedVectors * lanes_);
    kernel_.loop("row", rows_, [&](Index row) {
      kernel_.loop("part", ceildiv(width_, width), [&](Index part) {
        const Index first = row * mixed_stride_ + part * width;
        const auto for_each_sum = [&](const std::function<void(Index)>& body) {
          for_each_in_head(part_size(width_, width, part), body);
        };
        const Buffer* sums =
            kernel_.allocate("sums", DType::kF32, Scope::kRegister, in_whole_vectors(width));
        for_each_sum(
            [&](Index e) { kernel_.store(sums, e, load(mixed_, first + e) * load(decays_, row)); });
        kernel_.loop("key", key_count_, [&](Index key) {
          for_each_sum([&](Index e) {
            kernel_.multiply_add(sums, e, load(scores_, score_at(row, key)),
                                 load(packed_values_, key * mixed_stride_ + part * width + e));
          });
        });
        for_each_sum([&](Index e) { kernel_.store(mixed_, first + e, load(sums, e)); });
      });
    });
  }

  /// Adds the bias, and hides what follows the last key in its vector.
  void finish_scores(Index row) {
    const bool has_bias = node_.operands.size() > kBias;
    const auto score = [&](Index key) {
      const Expr product = load(scores_, score_at(row, key));
      return has_bias ? product + in(kBias, first_query_ + row, first_key_ + key) : product;
    };
    const Index whole = floordiv(key_count_, lanes_) * lanes_;
    kernel_.loop("key", has_bias ? whole : 0, LoopKind::kVector,
                 [&](Index key) { kernel_.store(scores_, score_at(row, key), score(key)); });
    kernel_.when(less(whole, key_count_), [&] {
      kernel_.loop("lane", lanes_, LoopKind::kVector, [&](Index lane) {
        const Index key = whole + lane;
        kernel_.store(scores_, score_at(row, key),
                      if_then_else(less(key, key_count_), score(key), hidden()));
      });
    });
  }

  /// Each step is a loop of its own over the rows, so that no row waits for its peak.
  void raise_peaks() {
    kernel_.loop("row", rows_, [&](Index row) {
      finish_scores(row);
      const Expr peak = combined(Fn::kMax, in_whole_vectors(key_count_),
                                 [&](Index key) { return load(scores_, score_at(row, key)); });
      kernel_.store(block_peaks_, row, peak);
    });
    kernel_.loop("row", in_whole_vectors(rows_), LoopKind::kVector, [&](Index row) {
      const Expr peak = max(load(peaks_, row), load(block_peaks_, row));
      // While all keys are hidden, their weights are zero and not NaN.
      kernel_.store(shifts_, row, select(equal(peak, hidden()), zero(), peak));
      kernel_.store(decays_, row,
                    intrinsics::exp_for_sum({load(peaks_, row) - load(shifts_, row)}));
      kernel_.store(peaks_, row, peak);
    });
  }

  /// Turns scores into weights that are yet to be divided by their total.
  void exponentiate() {
    kernel_.loop("row", rows_, [&](Index row) {
      const Expr total = combined(Fn::kAdd, in_whole_vectors(key_count_), [&](Index key) {
        const Index address = score_at(row, key);
        kernel_.store(scores_, address,
                      intrinsics::exp_for_sum({load(scores_, address) - load(shifts_, row)}));
        return load(scores_, address);
      });
      kernel_.store(totals_, row, load(totals_, row) * load(decays_, row) + total);
    });
  }

  void store_band() {
    for_each_element(width_, [&](Index row, Index e) {
      const Expr total = load(totals_, row);
      const Expr is_nan_row = boolean(node_.integer("zero_nan_rows") != 0) && !less(zero(), total);
      const Expr value = load(mixed_, row * mixed_stride_ + e) * (literal(DType::kF32, 1) / total);
      ports_.out(concatenated(head_, {first_query_ + row, e}),
                 if_then_else(is_nan_row || equal(keys_, Index(0)), zero(), value));
    });
  }

  KernelBuilder& kernel_;
  Ports& ports_;
  const Node& node_;
  int64_t lanes_;
  Index keys_;
  Index head_size_;
  Index width_;
  TileShape score_tile_;
  TileShape value_tile_;
  RowBlocks bands_;
  int64_t block_panels_;
  int64_t block_keys_;
  Index key_panels_;
  Index value_panels_;
  Index score_stride_;
  Index mixed_stride_;

  const Buffer* packed_keys_ = nullptr;
  const Buffer* packed_values_ = nullptr;
  const Buffer* queries_ = nullptr;
  const Buffer* scores_ = nullptr;
  const Buffer* mixed_ = nullptr;
  // For each row of the band.
  const Buffer* peaks_ = nullptr;
  const Buffer* block_peaks_ = nullptr;
  const Buffer* shifts_ = nullptr;  // what is taken off the scores
  const Buffer* decays_ = nullptr;  // the factor on what earlier blocks gave
  const Buffer* totals_ = nullptr;

  // The task and the block in hand.
  Indices head_;
  Index first_query_;
  Index rows_;
  Index block_;
  Index first_key_;
  Index key_count_;
};

}  // namespace

std::vector<KernelPlan> plan_attention(const Node& node, const Target& target) {
  if (compute_type(node.result().dtype()) != DType::kF32) return {};
  KernelPlan plan;
  for (const int operand : {kQueries, kKeys, kValues}) plan.inputs[operand].takes_expression = true;
  plan.build = [&node, target](KernelBuilder& kernel, Ports& ports) {
    AttentionBuilder(kernel, ports, node, target).build();
  };
  return {plan};
}

}  // namespace tecc::cpu
