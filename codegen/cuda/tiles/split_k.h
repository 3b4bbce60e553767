// Split-K: several blocks share one tile's reduction. Each writes its accumulators out, and the
// last to arrive combines them in a fixed order, in the same launch, so every run gives the same
// bits.
#pragma once

#include "codegen/cuda/tiles/warp_mma.h"

namespace tecc::cuda {

/// How many of `blocks` there are for each of the `tiles`. It is 0 if they are too few.
Index count_sharers(Index blocks, Index tiles);

/// A block's place among those of its tile.
struct Split {
  Index tile;
  Index count;
  Index own;
  int64_t most_blocks;  // of a launch in which `count` is above 1

  /// The block's share of `steps`, which may be empty.
  Index first_of(Index steps) const { return own * ceildiv(steps, count); }
  Index share_of(Index steps) const;
};

/// Every block's copy of some accumulators, in global memory. Rows from `rows` on are left out, as
/// most may be.
class PartialSums {
 public:
  PartialSums(KernelBuilder& kernel, const ThreadBlock& threads, const Split& split,
              const Accumulators& c, Index rows);

  void write() const;
  /// Gives `body(i, j, value)` each of the lane's accumulators as the block `part` wrote it.
  void read(Index part, const std::function<void(Index, Index, Expr)>& body) const;
  /// Adds every block's accumulators to the lane's own.
  void add_all() const;

 private:
  /// Gives each fragment's number, and the place of the lane's four accumulators.
  void for_each_fragment(Index part, const std::function<void(Index, Index)>& body) const;

  KernelBuilder& kernel_;
  ThreadBlock threads_;
  Split split_;
  Accumulators c_;
  Index rows_;
  const Buffer* parts_;
};

/// Where a tile has several blocks, each runs `write`, and then the last runs `combine`.
/// Gives whether this block holds the whole result.
Expr join_splits(KernelBuilder& kernel, const Split& split, const KernelBuilder::Body& write,
                 const KernelBuilder::Body& combine);

}  // namespace tecc::cuda
