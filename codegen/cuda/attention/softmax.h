// The running softmax of attention, on scores that lie in accumulators.
#pragma once

#include "codegen/cuda/tiles/split_k.h"

namespace tecc::cuda {

class RunningSoftmax {
 public:
  /// `mixed` are the sums of weighted values. A score's weight is exp(`sharpness` * score), which
  /// must be positive.
  RunningSoftmax(KernelBuilder& kernel, const Accumulators& mixed, double sharpness);

  /// The greatest score so far of the lane's row `i`.
  Expr peak(Index i) const { return load(rows_.buffer, rows_.index(i, kPeak)); }

  /// Raises each row's maximum, and shrinks what was summed under the old one.
  void turn_into_weights(const Accumulators& scores) const;
  /// Combines the blocks that shared the keys. Gives whether this one holds the whole result.
  Expr join(const ThreadBlock& threads, const Split& split, Index rows) const;
  /// Divides by the totals. `is_zero` says of a row's total whether the row gets zeros instead.
  void normalize(const std::function<Expr(Expr)>& is_zero) const;

 private:
  static constexpr int64_t kPeak = 0;
  static constexpr int64_t kTotal = 1;  // of the lane's own columns, until the end

  void start() const;
  Expr keep(const std::string& name, Expr value) const;
  Expr weight(Expr score, Expr shift) const;
  /// Makes `new_peak` the row's, and gives what is now taken off its scores.
  Expr raise_peak(Index i, Expr new_peak) const;
  void update_row(const Accumulators& c, Index i, const std::function<Expr(Expr)>& change) const;
  /// Over the four lanes that share a row.
  Expr combine_in_row(Expr value, Expr (*combiner)(Expr, Expr)) const;

  KernelBuilder& kernel_;
  Accumulators mixed_;
  Accumulators rows_;  // a lane's two columns are kPeak and kTotal
  double sharpness_;
};

}  // namespace tecc::cuda
