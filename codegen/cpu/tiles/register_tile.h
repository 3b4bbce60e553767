// The microkernel of a GEMM, whose result stays in vector registers.
#pragma once

#include "ir/schedule/strategy.h"

namespace tecc::cpu {

inline constexpr int64_t kCacheLineFloats = 16;
/// An epilogue of no more than a bias, a residual and a clip is worth a copy for each register.
inline constexpr int64_t kMostInlinedEpilogueCost = 12;

/// So few rows wait for memory, and widen half floats in registers for free.
inline constexpr int64_t kMostNarrowRows = 2;

struct TileShape {
  int64_t rows;
  int64_t columns;  // a whole number of vectors
};

/// How many elements a cache line holds.
int64_t cache_line_of(DType type);

/// The tile that fills the registers while wasting little on a matrix of `columns`.
TileShape choose_tile(const Target& target, Index columns);

/// `total` rows cut into blocks, all but the last of `block` rows.
struct RowBlocks {
  Index total;
  Index block;

  /// Blocks of equal size, each at most about `most` rows and a multiple of `unit`.
  static RowBlocks even(Index total, int64_t most, int64_t unit);
  Index count() const { return ceildiv(total, block); }
  Index size(Index number) const;

  struct Block {
    Index first;
    Index rows;
  };
  /// Block `number`, with variables in place of long expressions.
  Block open(KernelBuilder& kernel, Index number) const;
};

/// A register tile among those of its block.
struct TilePlace {
  int64_t height;
  Index first_row;
  Index number;
  Index count;
};

/// Cuts the `rows` of one of `blocks` into tiles. `body` is built once for each height.
void for_each_tile(KernelBuilder& kernel, const RowBlocks& blocks, Index rows, int64_t tallest,
                   const std::function<void(const TilePlace&)>& body);

/// In one of the `steps` over a panel, each of which reads `width` elements from the load `panel`
/// on: fetches the tile's share of the panel that follows in memory.
void prefetch_next_panel(KernelBuilder& kernel, const TilePlace& place, Expr panel, int64_t width,
                         Index steps, Index step);

/// Fetches `count` elements that lie a page beyond `first`, which is a load or its cast. The
/// hardware's own fetching stops at the end of each page.
void prefetch_next_page(KernelBuilder& kernel, Expr first, int64_t count);

using Element = std::function<Expr(Index row, Index column)>;

/// Copies a matrix to `start` in `buffer`, as a panel of `width` with zeros past its `columns`.
void fill_panel(KernelBuilder& kernel, const Buffer* buffer, Index start, Index rows, Index columns,
                int64_t width, const Element& element);

/// c = start + a b, for a block's rows and a panel of exactly a tile's columns.
struct PanelGemm {
  RowBlocks blocks;
  Index rows;  // of the block in hand
  Index k;
  Element a;
  Element b;  // contiguous along its columns
  std::function<void(Index row, Index column, Expr value)> store;
  Element start;  // zero if null
  /// If not 0, K is walked in runs of this length, within which a is contiguous.
  int64_t run = 0;
  /// Whether b is followed in memory by the panel that is needed next, from far away.
  bool prefetches = false;
  /// Whether a short tile reads b in order, and not as two halves side by side.
  bool reads_one_stream = false;
  /// If b is a widened copy: its source, which tiles of up to kMostNarrowRows read in its place.
  Element narrow_b;
  /// If not null, it runs before each tile.
  std::function<void(const TilePlace&)> prepare;
};

void multiply_panel(KernelBuilder& kernel, TileShape tile, const PanelGemm& gemm);

/// The size of part `number` when `total` is cut into parts of `length`.
Index part_size(Index total, Index length, Index number);
/// The largest divisor of `total` up to `most`.
int64_t largest_divisor(int64_t total, int64_t most);
/// At least `floats`, in an odd number of cache lines: rows that far apart share no cache set.
Index conflict_free_stride(Index floats);

/// Runs `prepare` unless the thread's last task had the same `key`. A thread's tasks are mostly
/// consecutive, so what several need is mostly made once.
class PreparedOnce {
 public:
  /// Outside the parallel loop.
  explicit PreparedOnce(KernelBuilder& kernel);
  void operator()(Index key, const KernelBuilder::Body& prepare) const;

 private:
  KernelBuilder* kernel_;
  const Buffer* last_key_;
};

}  // namespace tecc::cpu
