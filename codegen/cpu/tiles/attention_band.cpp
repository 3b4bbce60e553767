#include "codegen/cpu/tiles/attention_band.h"

#include <cmath>

#include "codegen/cpu/intrinsics.h"
#include "ir/ops/ops.h"

namespace tecc::cpu {
namespace {

// Masked keys at the end are left out in runs of so many.
constexpr int64_t kSkippedKeys = 16;
// A key whose bias lies this far below another's has no weight, whatever its score.
constexpr double kHidingMargin = 1e30;

Expr zero() {
  return literal(DType::kF32, 0);
}

Expr hidden() {
  return literal(DType::kF32, -HUGE_VAL);
}

}  // namespace

AttentionBand::AttentionBand(KernelBuilder& kernel, Ports& ports, const Node& node, int64_t lanes,
                             Sizes sizes)
    : kernel_(kernel),
      ports_(ports),
      node_(node),
      lanes_(lanes),
      head_size_(node.operands[kKeys].dim(-1)),
      score_stride_(conflict_free_stride(sizes.block_keys)),
      mixed_stride_(sizes.mixed_stride) {
  const auto scratch = [&](const char* name, Index size) {
    return kernel_.allocate(name, DType::kF32, Scope::kScratch, size);
  };
  queries_ = scratch("band_queries", head_size_ * sizes.rows);
  scores_ = scratch("scores", score_stride_ * sizes.rows);
  mixed_ = scratch("mixed", mixed_stride_ * sizes.rows);
  const Index rows = in_whole_vectors(sizes.rows);
  peaks_ = scratch("peaks", rows);
  block_peaks_ = scratch("block_peaks", rows);
  shifts_ = scratch("shifts", rows);
  decays_ = scratch("decays", rows);
  totals_ = scratch("totals", rows);
}

void AttentionBand::place(Index head, Index first_query, Index rows) {
  head_ = delinearize(head, trimmed(node_.result().shape(), 0, 2));
  first_query_ = first_query;
  rows_ = rows;
}

Expr AttentionBand::in(Operand operand, Index row, Index column) const {
  return ports_.in(operand, broadcast_indices(concatenated(head_, {row, column}),
                                              node_.operands[operand].shape()));
}

void AttentionBand::set_score(Index row, Index key, Expr value) {
  kernel_.store(scores_, row * score_stride_ + key, value);
}

void AttentionBand::set_mixed(Index row, Index e, Expr value) {
  kernel_.store(mixed_, row * mixed_stride_ + e, value);
}

void AttentionBand::for_each_element(Index columns, const std::function<void(Index, Index)>& body) {
  kernel_.loop("row", rows_, [&](Index row) {
    kernel_.loop("column", columns, LoopKind::kVector, [&](Index column) { body(row, column); });
  });
}

Expr AttentionBand::combined(Fn combiner, Index extent, const std::function<Expr(Index)>& term) {
  const Buffer* total = kernel_.allocate("total", DType::kF32, Scope::kRegister);
  kernel_.store(total, 0, constant_expr(DType::kF32, identity_of(combiner, DType::kF32)));
  kernel_.loop("x", extent, LoopKind::kVector,
               [&](Index x) { kernel_.accumulate(total, 0, combiner, term(x)); });
  return load(total);
}

void AttentionBand::scale_queries() {
  const Expr scale = cast(DType::kF32, node_.attribute<Expr>("scale"));
  for_each_element(head_size_, [&](Index row, Index d) {
    kernel_.store(queries_, row * head_size_ + d, in(kQueries, first_query_ + row, d) * scale);
  });
}

void AttentionBand::clear() {
  for_each_element(mixed_stride_, [&](Index row, Index e) { set_mixed(row, e, zero()); });
  kernel_.loop("row", in_whole_vectors(rows_), LoopKind::kVector, [&](Index row) {
    kernel_.store(peaks_, row, hidden());
    kernel_.store(block_peaks_, row, hidden());
    kernel_.store(totals_, row, zero());
  });
}

// Masks leave a query its first key or its own, so the others are judged by those two.
Index AttentionBand::count_seen_keys(Index first_key, Index count) {
  const Expr are_few = less_equal(count, Index(kSkippedKeys));
  if (are_few == boolean(true)) return count;
  const Index earlier_keys = node_.operands[kKeys].dim(-2) - node_.result().dim(-2);
  const Buffer* end = kernel_.allocate("end", DType::kI64, Scope::kRegister);
  kernel_.store(end, 0, select(are_few, count, Index(0)));
  const Index runs = ceildiv(count, kSkippedKeys);
  kernel_.loop("from_end", runs, [&](Index from_end) {
    const Index run = kernel_.let("run", runs - 1 - from_end, runs);
    const Index length = part_size(count, kSkippedKeys, run);
    kernel_.when(equal(load(end), Index(0)), [&] {
      kernel_.loop("row", rows_, [&](Index row) {
        const Index query = first_query_ + row;
        const Expr highest = combined(Fn::kMax, length, [&](Index key) {
          return in(kBias, query, first_key + run * kSkippedKeys + key);
        });
        const Expr seen = max(in(kBias, query, 0), in(kBias, query, max(query + earlier_keys, 0)));
        const Expr is_hidden =
            equal(highest, hidden()) || less(literal(DType::kF32, kHidingMargin), seen - highest);
        kernel_.when(!is_hidden, [&] { kernel_.store(end, 0, run * kSkippedKeys + length); });
      });
    });
  });
  return kernel_.let("seen", load(end), count + 1);
}

// Adds the bias, and hides what follows the last key in its vector.
void AttentionBand::finish_scores(Index row, Index first_key, Index count) {
  const bool has_bias = node_.operands.size() > kBias;
  const auto biased = [&](Index key) {
    const Expr product = score(row, key);
    return has_bias ? product + in(kBias, first_query_ + row, first_key + key) : product;
  };
  const Index whole = floordiv(count, lanes_) * lanes_;
  kernel_.loop("key", has_bias ? whole : 0, LoopKind::kVector,
               [&](Index key) { set_score(row, key, biased(key)); });
  kernel_.when(less(whole, count), [&] {
    kernel_.loop("lane", lanes_, LoopKind::kVector, [&](Index lane) {
      const Index key = whole + lane;
      set_score(row, key, if_then_else(less(key, count), biased(key), hidden()));
    });
  });
}

Expr AttentionBand::shift_for(Expr peak) {
  return select(equal(peak, hidden()), zero(), peak);
}

// Each step is a loop of its own over the rows, so that no row waits for its peak.
void AttentionBand::raise_peaks(Index first_key, Index count) {
  kernel_.loop("row", rows_, [&](Index row) {
    finish_scores(row, first_key, count);
    const Expr highest =
        combined(Fn::kMax, in_whole_vectors(count), [&](Index key) { return score(row, key); });
    kernel_.store(block_peaks_, row, highest);
  });
  kernel_.loop("row", in_whole_vectors(rows_), LoopKind::kVector, [&](Index row) {
    const Expr raised = max(peak(row), load(block_peaks_, row));
    kernel_.store(shifts_, row, shift_for(raised));
    kernel_.store(decays_, row, intrinsics::exp_for_sum({peak(row) - load(shifts_, row)}));
    kernel_.store(peaks_, row, raised);
  });
}

void AttentionBand::weigh(Index first_key, Index count) {
  raise_peaks(first_key, count);
  kernel_.loop("row", rows_, [&](Index row) {
    const Expr sum = combined(Fn::kAdd, in_whole_vectors(count), [&](Index key) {
      set_score(row, key, intrinsics::exp_for_sum({score(row, key) - load(shifts_, row)}));
      return score(row, key);
    });
    kernel_.store(totals_, row, total(row) * decay(row) + sum);
  });
}

void AttentionBand::write() {
  kernel_.loop("row", rows_, [&](Index row) {
    write_row(row, [&](Index e) { return mixed(row, e); }, total(row));
  });
}

void AttentionBand::write_row(Index row, const std::function<Expr(Index)>& mixed, Expr total) {
  const Expr is_nan_row = boolean(node_.integer("zero_nan_rows") != 0) && !less(zero(), total);
  const Expr is_zero = is_nan_row || equal(node_.operands[kKeys].dim(-2), Index(0));
  kernel_.loop("column", node_.result().dim(-1), LoopKind::kVector, [&](Index e) {
    const Expr value = mixed(e) * (literal(DType::kF32, 1) / total);
    ports_.out(concatenated(head_, {first_query_ + row, e}), if_then_else(is_zero, zero(), value));
  });
}

}  // namespace tecc::cpu
