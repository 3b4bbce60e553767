#include "codegen/cpu/tiles/gemm.h"

#include <algorithm>
#include <array>

#include "codegen/common/instruction.h"
#include "codegen/cpu/intrinsics.h"
#include "codegen/cpu/tiles/register_tile.h"

namespace tecc::cpu {
namespace {

// A row's shape is that of one lane.
constexpr std::array kInstructions{
    Instruction{"fma.f32", Instruction::Family::kFma, 1, 1, 1, DType::kF32, DType::kF32,
                Precision::kFp32},
};

// A shorter run is not worth a loop of its own.
constexpr int64_t kLeastCopiedRun = 8;
constexpr int64_t kWidestTile = 4;  // in vectors

/// All that follows from a schedule's decisions.
struct Blocking {
  GemmSizes sizes;
  RowBlocks rows;
  int64_t block_n;
  TileShape tile;
  int64_t step_k;
  int64_t run;       // as in PanelGemm
  bool has_short_k;  // so that one short step gives whole vectors of the result
  bool prefetches;
  bool reads_one_stream;
};

class BlockBuilder {
 public:
  BlockBuilder(KernelBuilder& kernel, const Blocking& blocking, GemmBlock block)
      : kernel_(kernel),
        blocking_(blocking),
        sizes_(blocking.sizes),
        tile_(blocking.tile),
        block_(std::move(block)),
        a_stride_(conflict_free_stride(sizes_.k)) {
    const auto scratch = [&](const char* name, Index size) {
      return kernel.allocate(name, DType::kF32, Scope::kScratch, size);
    };
    if (!finishes_in_registers())
      c_block_ = scratch("c_block", blocking.rows.block * blocking.block_n);
    if (!block_.packed_b || widens_panels())
      b_panel_ = scratch("b_panel", blocking.step_k * tile_.columns);
    if (can_read_in_place()) return;
    a_block_ = scratch("a_block", blocking.rows.block * a_stride_);
    once_.emplace(kernel);
  }

  void build() {
    rows_ = blocking_.rows.open(kernel_, block_.row_block);
    // A variable, because the algebra proves more about it than about a division.
    const Index column_blocks = ceildiv(sizes_.n, blocking_.block_n);
    column_block_ =
        column_blocks == 1 ? 0 : kernel_.let("column_block", block_.column_block, column_blocks);
    columns_ = part_size(sizes_.n, blocking_.block_n, column_block_);
    if (once_)
      (*once_)(block_.batch* blocking_.rows.count() + block_.row_block, [&] { copy_rows(); });
    multiply_block();
    if (c_block_ != nullptr) finish_block();
  }

 private:
  /// Widening takes the units that multiply, so it is done once for all rows.
  bool widens_panels() const {
    return block_.packed_b && is_call(block_.packed_b(Indices(5)), Fn::kCast) &&
           blocking_.rows.total.upper_bound() > kMostNarrowRows;
  }

  bool can_read_in_place() const {
    const Index run = blocking_.run == 0 ? sizes_.k : blocking_.run;
    const Indices at = make_variables({sizes_.m, blocking_.run == 0 ? 1 : floordiv(sizes_.k, run)});
    const Index k = Index::variable("k", run);
    return is_contiguous_load(block_.a(at[0], at[1] * run + k), k);
  }

  Block epilogue_at(const Indices& at) {
    return kernel_.collect([&] { block_.store(at[0], at[1], operand_expr(0, DType::kF32)); });
  }

  bool finishes_in_registers() {
    if (!blocking_.has_short_k) return false;
    const Indices at = make_variables({sizes_.m, sizes_.n});
    const Block epilogue = epilogue_at(at);
    return epilogue.size() == 1 && stride_of(epilogue[0].index, at[1]) == Index(1) &&
           cost_of(epilogue[0].value) <= kMostInlinedEpilogueCost;
  }

  void copy_rows() {
    const auto copy = [&](Index first_k, Index count) {
      kernel_.loop("row", rows_.rows, [&](Index row) {
        kernel_.loop("k", count, LoopKind::kVector, [&](Index k) {
          kernel_.store(a_block_, row * a_stride_ + first_k + k,
                        block_.a(rows_.first + row, first_k + k));
        });
      });
    };
    if (blocking_.run < kLeastCopiedRun) return copy(0, sizes_.k);
    kernel_.loop("run", floordiv(sizes_.k, blocking_.run),
                 [&](Index run) { copy(run * blocking_.run, blocking_.run); });
  }

  void copy_panel(Index first_k, Index count, Index panel) {
    const Index number = column_block_ * (blocking_.block_n / tile_.columns) + panel;
    fill_panel(kernel_, b_panel_, 0, count, part_size(sizes_.n, tile_.columns, number),
               tile_.columns, [&](Index k, Index column) {
                 return block_.b(first_k + k, number * tile_.columns + column);
               });
  }

  void multiply_block() {
    // A K of zero still takes one step, which gives the zeros.
    kernel_.loop("step", max(ceildiv(sizes_.k, blocking_.step_k), 1), [&](Index step) {
      const Index count = part_size(sizes_.k, blocking_.step_k, step);
      kernel_.loop("panel", ceildiv(columns_, tile_.columns), [&](Index panel) {
        if (!block_.packed_b) copy_panel(step * blocking_.step_k, count, panel);
        if (widens_panels()) {
          kernel_.when(less(Index(kMostNarrowRows), rows_.rows), [&] {
            fill_panel(kernel_, b_panel_, 0, count, tile_.columns, tile_.columns,
                       packed_panel(step, panel));
          });
        }
        multiply_panel(kernel_, tile_, panel_gemm(step, count, panel));
      });
    });
  }

  Element packed_panel(Index step, Index panel) const {
    return [=, this](Index k, Index column) {
      return block_.packed_b({column_block_, step, panel, k, column});
    };
  }

  /// After a short K, the epilogue would spend much of the time waiting for the result's memory.
  void prefetch_results(const TilePlace& place, Index panel) {
    const Indices at = make_variables({sizes_.m, sizes_.n});
    const Index first_column = column_block_ * blocking_.block_n + panel * tile_.columns;
    for (const Stmt& store : epilogue_at(at)) {
      if (store.kind != StmtKind::kStore || stride_of(store.index, at[1]) != Index(1)) continue;
      kernel_.loop("row", place.height, [&](Index row) {
        for (int64_t column = 0; column < tile_.columns; column += kCacheLineFloats) {
          const Substitution line{{at[0], rows_.first + place.first_row + row},
                                  {at[1], first_column + column}};
          kernel_.call(intrinsics::prefetch,
                       {address_of(store.buffer, substitute(store.index, line))});
        }
      });
    }
  }

  PanelGemm panel_gemm(Index step, Index count, Index panel) {
    const Index first_k = step * blocking_.step_k;
    const auto in_block = [=, this](Index row, Index column) {
      return row * blocking_.block_n + panel * tile_.columns + column;
    };
    PanelGemm gemm{blocking_.rows, rows_.rows, count};
    gemm.a = [=, this](Index row, Index k) {
      if (a_block_ != nullptr) return load(a_block_, row * a_stride_ + first_k + k);
      return block_.a(rows_.first + row, first_k + k);
    };
    const Element copied_b = [this](Index k, Index column) {
      return load(b_panel_, k * tile_.columns + column);
    };
    gemm.b = b_panel_ != nullptr ? copied_b : packed_panel(step, panel);
    if (widens_panels()) gemm.narrow_b = packed_panel(step, panel);
    gemm.run = blocking_.run;
    gemm.prefetches = block_.packed_b && blocking_.prefetches;
    gemm.reads_one_stream = blocking_.reads_one_stream;
    if (c_block_ == nullptr) {
      gemm.store = [=, this](Index row, Index column, Expr value) {
        const Index place = column_block_ * blocking_.block_n + panel * tile_.columns + column;
        kernel_.when(less(place, sizes_.n), [&] { block_.store(rows_.first + row, place, value); });
      };
      return gemm;
    }
    if (always_at_most(sizes_.k, kLongestShortK) && sizes_.m != 1 && sizes_.n != 1) {
      gemm.prepare = [=, this](const TilePlace& place) { prefetch_results(place, panel); };
    }
    gemm.start = [=, this](Index row, Index column) {
      return if_then_else(less(Index(0), step), load(c_block_, in_block(row, column)),
                          literal(DType::kF32, 0));
    };
    gemm.store = [=, this](Index row, Index column, Expr value) {
      kernel_.store(c_block_, in_block(row, column), value);
    };
    return gemm;
  }

  void finish_block() {
    kernel_.loop("row", rows_.rows, [&](Index row) {
      kernel_.loop("column", columns_, LoopKind::kVector, [&](Index column) {
        block_.store(rows_.first + row, column_block_ * blocking_.block_n + column,
                     load(c_block_, row * blocking_.block_n + column));
      });
    });
  }

  KernelBuilder& kernel_;
  const Blocking& blocking_;
  GemmSizes sizes_;
  TileShape tile_;
  GemmBlock block_;
  Index a_stride_;
  const Buffer* c_block_ = nullptr;
  const Buffer* a_block_ = nullptr;
  const Buffer* b_panel_ = nullptr;
  std::optional<PreparedOnce> once_;

  Index column_block_;
  RowBlocks::Block rows_;
  Index columns_;
};

class CpuTileCode : public TileCode {
 public:
  explicit CpuTileCode(const Blocking& blocking) : blocking_(blocking) {}

  InputPort port() const override { return {.takes_expression = true}; }

  Packing pack(const MatrixElement& b) const override {
    const GemmSizes& sizes = blocking_.sizes;
    const int64_t width = blocking_.tile.columns;
    const int64_t panels = blocking_.block_n / width;
    const int64_t step_k = blocking_.step_k;
    const Indices axes = make_variables(
        {ceildiv(sizes.n, blocking_.block_n), ceildiv(sizes.k, step_k), panels, step_k, width});
    const Index k = axes[1] * step_k + axes[3];
    const Index column = (axes[0] * panels + axes[2]) * width + axes[4];
    const Expr is_inside = less(k, sizes.k) && less(column, sizes.n);
    const auto indices_of = [=](const Indices& at) {
      const Index row = at[at.size() - 2];
      const Index panel = floordiv(at.back(), width);
      return Indices{floordiv(panel, panels), floordiv(row, step_k), mod(panel, panels),
                     mod(row, step_k), mod(at.back(), width)};
    };
    return {DType::kF32, axes, if_then_else(is_inside, b(k, column), literal(DType::kF32, 0)),
            indices_of};
  }

  KernelBuilder::Body prepare(KernelBuilder& kernel, const GemmBlock& block) const override {
    return
        [builder = std::make_shared<BlockBuilder>(kernel, blocking_, block)] { builder->build(); };
  }

 private:
  Blocking blocking_;
};

/// The length of the runs that each step of K consists of, or 0 if they do not line up.
int64_t run_within_step(const BlockedGemm& gemm) {
  if (gemm.run == gemm.sizes.k || !gemm.run.constant()) return 0;
  const int64_t run = gemm.run.value();
  if (gemm.tile.k % run == 0) return run;
  return run % gemm.tile.k == 0 ? gemm.tile.k : 0;
}

void check_tile(const BlockedGemm& gemm, const Target& target) {
  const auto [m, n, k] = gemm.tile;
  if (n % target.lanes != 0 || n > kWidestTile * target.lanes || gemm.block_n % n != 0) {
    refuse("a tile's ", n, " columns must be 1 to ", kWidestTile, " vectors of ", target.lanes,
           ", and divide the block's ", gemm.block_n);
  }
  if ((m + 1) * (n / target.lanes) + 1 > target.vector_registers) {
    refuse("a tile of ", m, "x", n, " and its operands do not fit in ", target.vector_registers,
           " vector registers");
  }
}

}  // namespace

std::unique_ptr<TileCode> tensorize(const BlockedGemm& gemm, const Target& target) {
  choose_instruction(kInstructions, gemm.instruction, gemm.stored_type, target);
  check_tile(gemm, target);
  const GemmSizes& sizes = gemm.sizes;
  const bool has_short_k = gemm.is_b_packed && stays_in_l2(sizes, gemm.tile.n, target) &&
                           is_multiple(sizes.n, target.lanes) &&
                           always_at_most(sizes.k, std::min(gemm.tile.k, kLongestShortK));
  // Memory feeds Zen 5 fastest in one stream, and Zen 3, which has no AVX-512, in two.
  const bool reads_one_stream = target.lanes == kCacheLineFloats;
  return std::make_unique<CpuTileCode>(Blocking{.sizes = sizes,
                                                .rows = {sizes.m, gemm.block_m},
                                                .block_n = gemm.block_n,
                                                .tile = {gemm.tile.m, gemm.tile.n},
                                                .step_k = gemm.tile.k,
                                                .run = run_within_step(gemm),
                                                .has_short_k = has_short_k,
                                                .prefetches = gemm.stages > 1,
                                                .reads_one_stream = reads_one_stream});
}

bool stays_in_l2(const GemmSizes& sizes, int64_t tile_n, const Target& target) {
  if (!sizes.n.constant()) return false;
  const Index padded_n = ceildiv(sizes.n, tile_n) * tile_n;
  return typical_value(sizes.k * padded_n) * byte_size(DType::kF32) <= target.l2_bytes / 2;
}

bool is_contiguous_load(Expr element, Index variable) {
  return element->kind == ExprKind::kLoad && stride_of(element->indices[0], variable) == Index(1);
}

}  // namespace tecc::cpu
