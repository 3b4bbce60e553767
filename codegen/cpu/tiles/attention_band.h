// A band of queries that meets its keys a block at a time, so that the scores never leave the
// cache. The softmax is a running one: when a block raises a row's peak, what the earlier blocks
// gave is scaled down to match.
#pragma once

#include "codegen/cpu/tiles/register_tile.h"

namespace tecc::cpu {

class AttentionBand {
 public:
  enum Operand : uint8_t { kQueries, kKeys, kValues, kBias };

  struct Sizes {
    Index rows;
    int64_t block_keys;
    Index mixed_stride;  // at least the width of a value
  };

  /// Outside the parallel loop.
  AttentionBand(KernelBuilder& kernel, Ports& ports, const Node& node, int64_t lanes, Sizes sizes);

  /// Makes these the queries in hand. `head` counts over all leading axes.
  void place(Index head, Index first_query, Index rows);
  void scale_queries();
  /// Forgets all keys so far.
  void clear();

  /// How many of `count` keys there are up to the last that the mask shows to any query.
  Index count_seen_keys(Index first_key, Index count);
  /// Turns a block's scores into weights that are yet to be divided by their total.
  void weigh(Index first_key, Index count);
  /// Writes the result for the keys so far.
  void write();
  /// Writes a row of the result, from its weighted sum of values and the total of its weights.
  void write_row(Index row, const std::function<Expr(Index e)>& mixed, Expr total);

  Expr in(Operand operand, Index row, Index column) const;
  Expr query(Index row, Index d) const { return load(queries_, row * head_size_ + d); }
  Expr score(Index row, Index key) const { return load(scores_, row * score_stride_ + key); }
  Expr mixed(Index row, Index e) const { return load(mixed_, row * mixed_stride_ + e); }
  Expr peak(Index row) const { return load(peaks_, row); }
  Expr total(Index row) const { return load(totals_, row); }
  /// The factor on what the blocks before the last weighed one gave.
  Expr decay(Index row) const { return load(decays_, row); }
  void set_score(Index row, Index key, Expr value);
  void set_mixed(Index row, Index e, Expr value);

  /// Over each row of the band, and within it over a vector loop.
  void for_each_element(Index columns, const std::function<void(Index row, Index column)>& body);
  /// `term` combined over a vector loop.
  Expr combined(Fn combiner, Index extent, const std::function<Expr(Index)>& term);

  /// What is taken off the scores. While all keys are hidden, their weights are zero and not NaN.
  static Expr shift_for(Expr peak);

 private:
  /// Partial vectors are slow to store and load again, so loops run on to the end of the last.
  Index in_whole_vectors(Index count) const { return ceildiv(count, lanes_) * lanes_; }
  void finish_scores(Index row, Index first_key, Index count);
  void raise_peaks(Index first_key, Index count);

  KernelBuilder& kernel_;
  Ports& ports_;
  const Node& node_;
  int64_t lanes_;
  Index head_size_;
  Index score_stride_;
  Index mixed_stride_;

  const Buffer* queries_;
  const Buffer* scores_;
  const Buffer* mixed_;
  // For each row.
  const Buffer* peaks_;
  const Buffer* block_peaks_;
  const Buffer* shifts_;
  const Buffer* decays_;
  const Buffer* totals_;

  Indices head_;
  Index first_query_;
  Index rows_;
};

}  // namespace tecc::cpu
