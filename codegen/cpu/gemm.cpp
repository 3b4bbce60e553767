#include "codegen/cpu/gemm.h"

#include <algorithm>

namespace tecc::cpu {
namespace {

constexpr int64_t kFloatBytes = 4;
constexpr int64_t kCacheLineFloats = 16;
// Enough tasks for threads to get even shares.
constexpr int64_t kWantedTasks = 16;

/// The largest divisor of `total` up to `most`.
int64_t largest_divisor(int64_t total, int64_t most) {
  int64_t divisor = std::clamp<int64_t>(most, 1, std::max<int64_t>(total, 1));
  while (total % divisor != 0) --divisor;
  return divisor;
}

/// The length of equal parts of `total`, each at most about `most` and a multiple of `unit`.
Index even_part(Index total, int64_t most, int64_t unit) {
  return max(ceildiv(total, max(ceildiv(total, most), 1) * unit), 1) * unit;
}

Shape packed_shape(const GemmSizes& sizes, const GemmBlocking& blocking) {
  const Index column_blocks = ceildiv(sizes.columns, blocking.block_panels * blocking.tile.columns);
  return {sizes.batch,           column_blocks,       ceildiv(sizes.depth, blocking.slab_depth),
          blocking.block_panels, blocking.slab_depth, blocking.tile.columns};
}

class GemmBuilder {
 public:
  GemmBuilder(KernelBuilder& kernel, const GemmSizes& sizes, const GemmBlocking& blocking,
              const GemmOperands& operands)
      : kernel_(kernel),
        sizes_(sizes),
        blocking_(blocking),
        tile_(blocking.tile),
        operands_(operands),
        block_columns_(blocking.block_panels * tile_.columns) {}

  void build() {
    allocate();
    const Index row_blocks = ceildiv(sizes_.rows, blocking_.block_rows);
    const Index column_blocks = ceildiv(sizes_.columns, block_columns_);
    kernel_.loop(
        "task", sizes_.batch * row_blocks * column_blocks, LoopKind::kParallel, [&](Index task) {
          const Indices place = delinearize(task, {sizes_.batch, row_blocks, column_blocks});
          batch_ = place[0];
          // Variables, because the algebra proves more about them than about the divisions.
          const Index row_block =
              row_blocks == 1 ? 0 : kernel_.let("row_block", place[1], row_blocks);
          column_block_ =
              column_blocks == 1 ? 0 : kernel_.let("column_block", place[2], column_blocks);
          first_row_ = row_block * blocking_.block_rows;
          rows_ = part_size(sizes_.rows, blocking_.block_rows, row_block);
          columns_ = part_size(sizes_.columns, block_columns_, column_block_);
          if (operands_.copy_row) copy_rows(floordiv(task, column_blocks));
          multiply_block();
          finish_block();
        });
  }

 private:
  void allocate() {
    sums_ = kernel_.allocate("block_sums", DType::kF32, Scope::kScratch,
                             blocking_.block_rows * block_columns_);
    if (!operands_.packed_b) {
      b_panel_ = kernel_.allocate("b_panel", DType::kF32, Scope::kScratch,
                                  blocking_.slab_depth * tile_.columns);
    }
    if (!operands_.copy_row) return;
    // An odd number of cache lines, so that rows fall into different sets of the cache.
    a_stride_ = (ceildiv(sizes_.depth, 2 * kCacheLineFloats) * 2 + 1) * kCacheLineFloats;
    a_block_ =
        kernel_.allocate("a_block", DType::kF32, Scope::kScratch, blocking_.block_rows * a_stride_);
    copied_block_ = kernel_.allocate("copied_block", DType::kI64, Scope::kRegister);
    kernel_.store(copied_block_, 0, Index(-1));
  }

  /// A thread's tasks are consecutive, so most find their rows copied already.
  void copy_rows(Index block) {
    kernel_.when(!equal(load(copied_block_), block), [&] {
      kernel_.store(copied_block_, 0, block);
      kernel_.loop("row", rows_, [&](Index row) {
        operands_.copy_row(batch_, first_row_ + row, a_block_, row * a_stride_);
      });
    });
  }

  void copy_panel(Index first_k, Index depth, Index panel) {
    const Index first_column = column_block_ * block_columns_ + panel * tile_.columns;
    const Index columns = is_multiple(sizes_.columns, tile_.columns)
                              ? tile_.columns
                              : min(tile_.columns, sizes_.columns - first_column);
    kernel_.loop("k", depth, [&](Index k) {
      kernel_.when(less(columns, Index(tile_.columns)), [&] {
        kernel_.loop("column", tile_.columns, LoopKind::kVector, [&](Index column) {
          kernel_.store(b_panel_, k * tile_.columns + column, literal(DType::kF32, 0));
        });
      });
      kernel_.loop("column", columns, LoopKind::kVector, [&](Index column) {
        kernel_.store(b_panel_, k * tile_.columns + column,
                      operands_.b(batch_, first_k + k, first_column + column));
      });
    });
  }

  void multiply_block() {
    // A depth of zero still takes one slab, which gives the zeros.
    const Index slabs = max(ceildiv(sizes_.depth, blocking_.slab_depth), 1);
    kernel_.loop("slab", slabs, [&](Index slab) {
      const Index depth =
          sizes_.depth == 0 ? 0 : part_size(sizes_.depth, blocking_.slab_depth, slab);
      kernel_.loop("panel", ceildiv(columns_, tile_.columns), [&](Index panel) {
        if (!operands_.packed_b) copy_panel(slab * blocking_.slab_depth, depth, panel);
        kernel_.loop("tile", ceildiv(rows_, tile_.rows),
                     [&](Index tile) { multiply_tile_at(slab, depth, panel, tile); });
      });
    });
  }

  void multiply_tile_at(Index slab, Index depth, Index panel, Index tile) {
    const Index first_row = tile * tile_.rows;
    const Index first_k = slab * blocking_.slab_depth;
    const auto sum_at = [&](Index row, Index column) {
      return (first_row + row) * block_columns_ + panel * tile_.columns + column;
    };
    const auto packed_at = [&](Index k, Index column) {
      return operands_.packed_b({batch_, column_block_, slab, panel, k, column});
    };

    TileProduct product{min(tile_.rows, rows_ - first_row), depth};
    product.a = [&](Index row, Index k) {
      if (a_block_ != nullptr) return load(a_block_, (first_row + row) * a_stride_ + first_k + k);
      return operands_.a(batch_, first_row_ + first_row + row, first_k + k);
    };
    product.b = [&](Index k, Index column) {
      return operands_.packed_b ? packed_at(k, column) : load(b_panel_, k * tile_.columns + column);
    };
    product.start = [&](Index row, Index column) {
      return if_then_else(less(Index(0), slab), load(sums_, sum_at(row, column)),
                          literal(DType::kF32, 0));
    };
    product.store = [&](Index row, Index column, Expr value) {
      kernel_.store(sums_, sum_at(row, column), value);
    };
    if (operands_.packed_b)
      product.each_step = [&](Index k) { prefetch_next_panel(packed_at(0, 0), tile, k); };
    multiply_tile(kernel_, tile_, tile_heights(tile_, sizes_.rows), product);
  }

  /// Weights come from main memory. The first tiles of a panel each fetch a share of the next.
  void prefetch_next_panel(Expr panel_start, Index tile, Index k) {
    if (panel_start->kind != ExprKind::kLoad) return;
    constexpr int64_t kShares = 4;
    const int64_t step = tile_.columns / kShares;
    const Index next_panel = panel_start->indices[0] + blocking_.slab_depth * tile_.columns;
    const Index share = mod(tile, kShares) * blocking_.slab_depth * step;
    kernel_.call("prefetch", {address_of(panel_start->buffer, next_panel + share + k * step)});
  }

  void finish_block() {
    kernel_.loop("row", rows_, [&](Index row) {
      kernel_.loop("column", columns_, LoopKind::kVector, [&](Index column) {
        operands_.store(batch_, first_row_ + row, column_block_ * block_columns_ + column,
                        load(sums_, row * block_columns_ + column));
      });
    });
  }

  KernelBuilder& kernel_;
  const GemmSizes& sizes_;
  const GemmBlocking& blocking_;
  TileShape tile_;
  const GemmOperands& operands_;
  int64_t block_columns_;

  const Buffer* sums_ = nullptr;
  const Buffer* a_block_ = nullptr;
  const Buffer* b_panel_ = nullptr;
  const Buffer* copied_block_ = nullptr;
  Index a_stride_;

  // The task in hand.
  Index batch_;
  Index column_block_;
  Index first_row_;
  Index rows_;
  Index columns_;
};

}  // namespace

GemmBlocking GemmBlocking::choose(const GemmSizes& sizes, const Target& target) {
  GemmBlocking blocking{choose_tile(target, sizes.columns)};
  const TileShape tile = blocking.tile;
  // Wide tiles read b so slowly, for their work, that its panel may stay in L2.
  const int64_t deepest =
      std::max<int64_t>(target.l1_bytes * 3 / 4 / kFloatBytes / tile.columns, 384);
  blocking.slab_depth =
      sizes.depth.constant() ? even_part(sizes.depth, deepest, 1).value() : deepest;

  const int64_t panels = ceildiv(typical_value(sizes.columns), tile.columns).value();
  const int64_t b_bytes = typical_value(sizes.depth) * panels * tile.columns * kFloatBytes;
  // A small b stays in L2, so thin blocks of whole rows can stream through memory in order.
  const bool is_b_small = sizes.columns.constant() && b_bytes <= target.l2_bytes / 2;
  const int64_t most_rows =
      is_b_small ? 4 * tile.rows : target.l2_bytes * 3 / 5 / kFloatBytes / deepest;
  blocking.block_rows = even_part(sizes.rows, most_rows, tile.rows);

  const int64_t row_blocks = typical_value(sizes.batch * ceildiv(sizes.rows, blocking.block_rows));
  const int64_t most_panels =
      std::min<int64_t>(is_b_small ? panels : 4, row_blocks * panels / kWantedTasks);
  blocking.block_panels = sizes.columns.constant() ? largest_divisor(panels, most_panels) : 4;
  return blocking;
}

std::string GemmBlocking::describe() const {
  return cat("tile ", tile.rows, "x", tile.columns, ", ", block_panels, " panels a block, depth ",
             slab_depth, " a slab");
}

Packing pack_for_gemm(const GemmSizes& sizes, const GemmBlocking& blocking, const BatchElement& b) {
  const Indices axes = make_variables(packed_shape(sizes, blocking));
  const Index k = axes[2] * blocking.slab_depth + axes[4];
  const Index column =
      (axes[1] * blocking.block_panels + axes[3]) * blocking.tile.columns + axes[5];
  const Expr is_inside = less(k, sizes.depth) && less(column, sizes.columns);
  return {DType::kF32, axes,
          if_then_else(is_inside, b(axes[0], k, column), literal(DType::kF32, 0))};
}

void build_gemm(KernelBuilder& kernel, const GemmSizes& sizes, const GemmBlocking& blocking,
                const GemmOperands& operands) {
  GemmBuilder(kernel, sizes, blocking, operands).build();
}

bool is_contiguous_load(Expr element, Index variable) {
  return element->kind == ExprKind::kLoad && stride_of(element->indices[0], variable) == Index(1);
}

}  // namespace tecc::cpu
