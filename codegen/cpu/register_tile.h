// The innermost matrix product, whose result stays in vector registers.
#pragma once

#include "ir/strategy.h"

namespace tecc::cpu {

struct TileShape {
  int64_t rows;
  int64_t columns;  // a whole number of vectors
};

/// The tile that fills the registers while wasting little on a matrix of `columns`.
TileShape choose_tile(const Target& target, Index columns);

using Element = std::function<Expr(Index row, Index column)>;

/// c = start + a b, for up to a tile's rows and exactly its columns.
struct TileProduct {
  Index rows;
  Index depth;
  Element a;
  Element b;      // contiguous along its columns
  Element start;  // zero if null
  std::function<void(Index row, Index column, Expr value)> store;
  std::function<void(Index k)> each_step;  // may be null; for prefetching
};

/// `row_counts` are the values that `product.rows` can have; each gets a loop of its own.
void multiply_tile(KernelBuilder& kernel, TileShape tile, const std::vector<int64_t>& row_counts,
                   const TileProduct& product);

/// The heights of the tiles that cover `rows`.
std::vector<int64_t> tile_heights(TileShape tile, Index rows);

/// The size of part `number` when `total` is cut into parts of `length`.
Index part_size(Index total, Index length, Index number);

}  // namespace tecc::cpu
