#include "codegen/cuda/tiles/gemm.h"

#include <algorithm>

#include "codegen/cuda/tiles/epilogue.h"
#include "codegen/cuda/tiles/operand_copies.h"
#include "codegen/cuda/tiles/split_k.h"
#include "codegen/cuda/tiles/warpgroup_mma.h"
#include "ir/loop/program.h"

namespace tecc::cuda {
namespace {

constexpr int64_t kLeastStepsPerSplit = 4;
constexpr int64_t kShortLoop = 4;  // in steps
// Half of a thread's registers.
constexpr int64_t kMostAccumulators = 128;

/// All that follows from a schedule's decisions.
struct Blocking {
  GemmSizes sizes;
  const Instruction* instruction;
  int64_t block_m;
  int64_t block_n;
  Stage::Tile warp_tile;  // whose k is in whole lines
  int stages;
  int64_t most_splits;
  TileDecoder decoder;

  DType type() const { return instruction->operands; }
  DType b_type() const { return type() == DType::kU8 ? DType::kI8 : type(); }
  Index row_blocks() const { return ceildiv(sizes.m, block_m); }
  Index column_blocks() const { return ceildiv(sizes.n, block_n); }
  Index tiles() const { return sizes.batch * row_blocks() * column_blocks(); }
  Index steps() const { return ceildiv(sizes.k, warp_tile.k); }
  Index splits() const {
    return count_splits(tiles(), steps(), most_splits, gpu_multiprocessors());
  }
  int64_t threads() const { return kWarpSize * (block_m / warp_tile.m) * (block_n / warp_tile.n); }
  bool is_wgmma() const { return instruction->family == Instruction::Family::kWgmma; }
  /// Whether wgmma takes b as its 64 rows, and a as its columns.
  bool is_transposed() const { return is_wgmma() && warp_tile.n != block_n; }
};

/// To the nearest, with ties away from zero, as the GPU does it.
Expr round_to_tf32(Expr value) {
  const Expr bits = bitcast(DType::kU32, value) + integer_literal(DType::kU32, 0x1000);
  const Expr cut = bitwise_and(bits, integer_literal(DType::kU32, 0xffffe000));
  return select(equal(value, value), bitcast(DType::kF32, cut), value);
}

/// The operands as the block reads them.
struct Sources {
  std::optional<Operand> a_copy;
  std::optional<Operand> b_copy;
};

class BlockBuilder {
 public:
  BlockBuilder(KernelBuilder& kernel, const Blocking& blocking, const GemmBlock& block,
               const Sources& sources)
      : kernel_(kernel),
        blocking_(blocking),
        sizes_(blocking.sizes),
        block_(block),
        sources_(sources),
        threads_{block.thread} {
    const Index row_block = kernel.let("tile_row", block.row_block, blocking.row_blocks());
    const Index column_block =
        kernel.let("tile_column", block.column_block, blocking.column_blocks());
    rows_ = {row_block * blocking.block_m, blocking.block_m, sizes_.m};
    columns_ = {column_block * blocking.block_n, blocking.block_n, sizes_.n};
    row_count_ = count_within(kernel, rows_);
    column_count_ = count_within(kernel, columns_);
  }

  void build() {
    if (blocking_.is_wgmma()) {
      multiply_in_warpgroups();
    } else {
      multiply_in_warps();
    }
    kernel_.when(add_up_splits(), [&] { write(); });
  }

 private:
  void write() {
    if (!blocking_.is_transposed()) {
      return write_results(kernel_, threads_, c_, rows_, columns_, block_.store);
    }
    write_results(kernel_, threads_, c_, columns_, rows_,
                  [&](Index column, Index row, Expr value) { block_.store(row, column, value); });
  }

  int64_t k_count() const { return std::min(blocking_.warp_tile.k, sizes_.k.upper_bound()); }

  void multiply_in_warps() {
    const auto [m, n, k] = blocking_.warp_tile;
    const int64_t warps_across = blocking_.block_n / n;
    const Accumulators layout{.rows = m,
                              .first_row = floordiv(threads_.warp(), warps_across) * m,
                              .first_column = mod(threads_.warp(), warps_across) * n,
                              .lane = threads_.lane(),
                              .type = blocking_.instruction->accumulators};
    c_ = layout.allocate(kernel_, "c", n);
    if (blocking_.decoder) return multiply_encoded();
    main_loop([&](const Tile& a, const Tile& b) {
      multiply_tiles(kernel_, *blocking_.instruction, c_, a, b, k_count(),
                     block_.packed_b != nullptr);
    });
  }

  void multiply_encoded() {
    const Tile a = allocate_tile("a_tiles", blocking_.type(), blocking_.block_m);
    const EncodedTile b =
        blocking_.decoder(threads_, block_.batch, columns_, blocking_.warp_tile.k);
    const auto fill = [&](Index k_tile) {
      fill_a(a, k_tile);
      b.fill(k_tile);
    };
    for_each_step(fill, [&] {
      multiply_elements(kernel_, *blocking_.instruction, c_, a, b.element, k_count());
    });
  }

  /// A step's wgmma runs on into the next, if a stage can be spared and it reads no registers.
  void multiply_in_warpgroups() {
    const bool is_transposed = blocking_.is_transposed();
    const auto [m, n, k] = blocking_.warp_tile;
    const Warpgroup group(kernel_, *blocking_.instruction, threads_, 4 * (is_transposed ? n : m));
    const bool overlaps = blocking_.stages > 3 && !blocking_.instruction->is_tf32();
    c_ = group.layout().allocate(kernel_, "c", is_transposed ? m : n);
    group.pin(c_.buffer);
    main_loop([&](const Tile& a, const Tile& b) {
      group.start_tiles(c_, is_transposed ? b : a, is_transposed ? a : b, k_count());
      group.wait(overlaps ? 1 : 0);
    });
    group.pin(c_.buffer);
  }

  Tile allocate_tile(const std::string& name, DType type, int64_t rows) {
    return Tile::allocate(kernel_, name, type, rows, blocking_.warp_tile.k);
  }

  void for_each_step(const std::function<void(Index k_tile)>& fill,
                     const KernelBuilder::Body& multiply) {
    const Index steps = blocking_.steps();
    const Index first = split().first_of(steps);
    kernel_.pipelined_loop(
        "step", split().share_of(steps), blocking_.stages,
        [&](Index step) { fill(kernel_.let("k_tile", first + step, steps)); },
        [&](Index) { multiply(); });
  }

  void main_loop(const std::function<void(const Tile&, const Tile&)>& multiply) {
    const Tile a = allocate_tile("a_tiles", blocking_.type(), blocking_.block_m);
    const Tile b = allocate_tile("b_tiles", blocking_.b_type(), blocking_.block_n);
    const auto fill = [&](Index k_tile) {
      fill_a(a, k_tile);
      fill_b(b, k_tile);
    };
    for_each_step(fill, [&] { multiply(a, b); });
  }

  void fill_rows(const Tile& tile, const Operand& operand, Index first, Index count, Index k_tile) {
    fill_tile(kernel_, threads_, tile, [&](Index own_row, Index own_k) {
      const Index k = k_tile * tile.length + own_k;
      return within(operand.element(block_.batch, first + own_row, k),
                    less(own_row, count) && less(k, operand.shape[2]));
    });
  }

  void fill_a(const Tile& a, Index k_tile) {
    const Operand plain{{1, sizes_.m, sizes_.k},
                        [&](Index, Index row, Index k) { return block_.a(row, k); }};
    fill_rows(a, sources_.a_copy.value_or(plain), rows_.first, row_count_, k_tile);
  }

  void fill_b(const Tile& b, Index k_tile) {
    if (block_.packed_b) {
      return fill_tile(kernel_, threads_, b, [&](Index own_column, Index own_k) {
        return Element{less(own_column, column_count_),
                       block_.packed_b({k_tile, columns_.first + own_column, own_k})};
      });
    }
    const Operand plain{{1, sizes_.n, sizes_.k},
                        [&](Index, Index column, Index k) { return block_.b(k, column); }};
    fill_rows(b, sources_.b_copy.value_or(plain), columns_.first, column_count_, k_tile);
  }

  Split split() const {
    const Index tile = linearize({block_.batch, block_.row_block, block_.column_block},
                                 {sizes_.batch, blocking_.row_blocks(), blocking_.column_blocks()});
    const Index blocks = blocking_.tiles() * blocking_.splits();
    return {tile, blocking_.splits(), block_.split,
            std::min(gpu_multiprocessors().upper_bound(), blocks.upper_bound())};
  }

  /// Gives whether this block holds the whole sums.
  Expr add_up_splits() {
    if (blocking_.splits() == 1) return boolean(true);
    const Index rows = blocking_.is_transposed() ? column_count_ : row_count_;
    const PartialSums parts(kernel_, threads_, split(), c_, rows);
    const auto write = [&] {
      parts.write();
      c_.clear(kernel_);
    };
    return join_splits(kernel_, split(), write, [&] { parts.add_all(); });
  }

  KernelBuilder& kernel_;
  const Blocking& blocking_;
  const GemmSizes& sizes_;
  const GemmBlock& block_;
  const Sources& sources_;
  ThreadBlock threads_;
  Span rows_{};
  Span columns_{};
  Index row_count_;
  Index column_count_;
  Accumulators c_{};
};

class CudaTileCode : public TileCode {
 public:
  explicit CudaTileCode(Blocking blocking) : blocking_(std::move(blocking)) {}

  InputPort port() const override { return {.is_rounded = byte_size(blocking_.type()) == 2}; }
  int64_t threads() const override { return blocking_.threads(); }
  Index splits() const override { return blocking_.splits(); }

  /// Each step of a block copies one contiguous piece, rounded and padded. It is the same for
  /// every tile, so that all variants share it.
  Packing pack(const MatrixElement& b) const override {
    const GemmSizes& sizes = blocking_.sizes;
    const int64_t step_k = blocking_.warp_tile.k;
    const Indices axes = make_variables({blocking_.steps(), sizes.n, step_k});
    const Index k = axes[0] * step_k + axes[2];
    const Expr given = b(k, axes[1]);
    const Expr element = if_then_else(less(k, sizes.k), given, literal(given.type(), 0));
    return {blocking_.b_type(), axes,
            blocking_.instruction->is_tf32() ? round_to_tf32(element) : element};
  }

  KernelBuilder::Body prepare(KernelBuilder& kernel, const GemmBlock& block) const override {
    return [this, &kernel, block, sources = copy_operands(kernel, block)] {
      BlockBuilder(kernel, blocking_, block, sources).build();
    };
  }

 private:
  /// Loads through registers stall the main loop, so a launch that copies an operand first pays
  /// where that loop is long and several blocks read each element.
  Sources copy_operands(KernelBuilder& kernel, const GemmBlock& block) const {
    const auto [batch, m, n, k] = blocking_.sizes;
    Sources sources;
    if (!kernel.is_between_launches() || always_at_most(blocking_.steps(), kShortLoop)) {
      return sources;
    }
    if (blocking_.column_blocks() != 1) {
      sources.a_copy = copy_into_chunks(kernel, {{batch, m, k}, block.any_a}, blocking_.type());
    }
    if (!block.packed_b && !blocking_.decoder && blocking_.row_blocks() != 1) {
      const auto transposed = [&](Index matrix, Index column, Index term) {
        return block.any_b(matrix, term, column);
      };
      sources.b_copy = copy_into_chunks(kernel, {{batch, n, k}, transposed}, blocking_.b_type());
    }
    return sources;
  }

  Blocking blocking_;
};

int64_t count_accumulators(const Instruction& instruction, const Stage::Tile& warp_tile) {
  return warp_tile.m * warp_tile.n / kWarpSize * (instruction.is_3xtf32() ? 2 : 1);
}

/// wgmma needs a tf32 b that is rounded already.
bool suits_wgmma(const BlockedGemm& gemm, const Instruction& instruction) {
  const int64_t rows = gemm.block_m.value();
  return (rows == kWgmmaRows || rows == 2 * kWgmmaRows || rows == 4 * kWgmmaRows) &&
         is_wgmma_width(gemm.block_n) &&
         rows * gemm.block_n <= 2 * kWarpgroupSize * kMostAccumulators &&
         (gemm.is_b_packed || !instruction.is_tf32());
}

/// The one that the schedule names, or else the fastest that its tiles allow.
const Instruction& choose_for(const BlockedGemm& gemm, const Target& target) {
  using enum Instruction::Family;
  const Instruction& first = instruction_for(gemm.stored_type, target, gemm.instruction);
  if (first.family == kWgmma && !suits_wgmma(gemm, first)) {
    refuse(first.name,
           " needs a block of 64, 128 or 256 rows and 32, 64, 128, 192 or 256 columns, ",
           "with at most 32,768 elements, and for tf32 a packed operand");
  }
  if (!gemm.instruction.empty()) return first;
  const Instruction* wgmma = counterpart(first, kWgmma, target);
  if (wgmma != nullptr && suits_wgmma(gemm, *wgmma)) return *wgmma;
  const bool is_too_large =
      first.is_3xtf32() && count_accumulators(first, gemm.tile) > kMostAccumulators;
  return is_too_large ? *counterpart(first, kFma, target) : first;
}

/// With wgmma, as few warpgroups as can hold the block share out its rows, whatever the schedule's
/// tile. An instruction is 64 rows by up to 256 columns, so a narrow block is turned over.
Stage::Tile warp_tile_for(const BlockedGemm& gemm, const Instruction& instruction) {
  const int64_t k = round_up(gemm.tile.k, line_of(instruction.operands)).value();
  if (instruction.family != Instruction::Family::kWgmma) return {gemm.tile.m, gemm.tile.n, k};
  const int64_t rows = gemm.block_m.value();
  if (!fits_one_warpgroup(instruction, rows, gemm.block_n)) {
    return {std::max(rows / 2, kWgmmaRows) / 4, gemm.block_n, k};
  }
  if (gemm.block_n == kWgmmaRows && rows > kWgmmaRows) return {rows, gemm.block_n / 4, k};
  return {rows / 4, gemm.block_n, k};
}

void check(const Blocking& blocking, const Target& target) {
  const auto [m, n, k] = blocking.warp_tile;
  if (m % 16 != 0 || n % 16 != 0 || blocking.block_m % m != 0 || blocking.block_n % n != 0) {
    refuse("a warp's tile of ", m, "x", n, " must be in multiples of 16, and divide the block's ",
           blocking.block_m, "x", blocking.block_n);
  }
  const int64_t accumulators = count_accumulators(*blocking.instruction, blocking.warp_tile);
  if (accumulators > kMostAccumulators || blocking.threads() > kMostThreads) {
    refuse("it takes ", blocking.threads(), " threads of ", accumulators,
           " accumulators; the most are ", kMostThreads, " and ", kMostAccumulators);
  }
  const int64_t stage_bytes =
      (blocking.block_m + blocking.block_n) * k * byte_size(blocking.type());
  const int64_t bytes =
      std::max(blocking.stages * stage_bytes, epilogue_bytes(blocking.block_m, blocking.block_n));
  if (bytes > shared_bytes_limit(target)) {
    refuse("it takes ", bytes, " bytes of shared memory, and a block has ",
           shared_bytes_limit(target));
  }
}

}  // namespace

std::unique_ptr<TileCode> tensorize(const BlockedGemm& gemm, const Target& target) {
  return tensorize_encoded(gemm, target, nullptr);
}

std::unique_ptr<TileCode> tensorize_encoded(const BlockedGemm& gemm, const Target& target,
                                            TileDecoder decoder) {
  if (!gemm.block_m.constant()) refuse("a block needs a constant height, and not ", gemm.block_m);
  const Instruction& instruction = choose_for(gemm, target);
  const Blocking blocking{.sizes = gemm.sizes,
                          .instruction = &instruction,
                          .block_m = gemm.block_m.value(),
                          .block_n = gemm.block_n,
                          .warp_tile = warp_tile_for(gemm, instruction),
                          .stages = std::max(gemm.stages, 2),
                          .most_splits = gemm.most_splits,
                          .decoder = std::move(decoder)};
  check(blocking, target);
  return std::make_unique<CudaTileCode>(blocking);
}

bool fits_one_warpgroup(const Instruction& instruction, int64_t rows, int64_t columns) {
  // tf32 also holds its rounded a in registers.
  return instruction.family == Instruction::Family::kWgmma && !instruction.is_tf32() &&
         rows * columns <= kWarpgroupSize * kMostAccumulators;
}

Index count_splits(Index tiles, Index steps, int64_t most, Index multiprocessors) {
  const Index room = count_sharers(multiprocessors, tiles);
  const Index useful = min(floordiv(steps, kLeastStepsPerSplit), most);
  return most == 1 ? 1 : max(min(room, useful), 1);
}

}  // namespace tecc::cuda
