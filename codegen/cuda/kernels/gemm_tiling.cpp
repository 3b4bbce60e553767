#include "codegen/cuda/kernels/gemm_tiling.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <ranges>
#include <span>

#include "codegen/cuda/accesses.h"
#include "codegen/cuda/tiles/epilogue.h"
#include "codegen/cuda/tiles/gemm.h"
#include "codegen/cuda/tiles/warpgroup_mma.h"

namespace tecc::cuda {
namespace {

struct TileShape {
  int64_t rows;
  int64_t columns;
  int64_t warp_rows;
  int64_t warp_columns;
};

constexpr auto kShapes = std::to_array<TileShape>({
    {128, 128, 64, 64},
    {128, 64, 64, 32},
    {64, 128, 32, 64},
    {64, 64, 32, 32},
    {128, 32, 32, 32},
    {64, 32, 32, 16},
    {32, 64, 16, 32},
    {128, 16, 32, 16},
    {32, 32, 16, 16},
    {16, 64, 16, 16},
});

// For wgmma. A warp has a quarter of its warpgroup's rows.
constexpr auto kWarpgroupShapes = std::to_array<TileShape>({
    {128, 256, 16, 256},
    {256, 128, 32, 128},
    {128, 192, 16, 192},
    {128, 128, 16, 128},
    {256, 64, 32, 64},
    {128, 64, 16, 64},
    {64, 128, 16, 128},
    {64, 64, 16, 64},
    {64, 32, 16, 32},
});

constexpr int64_t kLineBytes = kChunksPerLine * kChunkBytes;
constexpr int64_t kMostSplits = 8;
// Small tiles finish a step sooner, so they need more stages to cover a load's latency.
constexpr int64_t kSmallStageBytes = 12 << 10;

// One wave of small blocks is as fast as its loads are early. Two kernels' blocks must fit side by
// side, or the second cannot start early.
constexpr int64_t kDeepPipelineBytes = 96 << 10;

// A multiprocessor's costs, in cycles. They are fitted to the times of ResNet-50's and BERT's
// layers in each tiling, at batches of 1 and 32 on an H200.
constexpr double kBytesPerCycle = 150;
constexpr double kOverlapLoss = 0.6;    // of the shorter of a step's loads and its arithmetic
constexpr double kLowBlockLoss = 1.25;  // where blocks of one wgmma's height share its tensor cores
constexpr double kCyclesPerResult = 0.12;
// A block waits for these, while others on its multiprocessor may work.
constexpr double kBlockLatency = 2000;
constexpr double kStepLatency = 155;
constexpr double kResultLatency = 5;  // for each of a thread's
constexpr double kJoinLatency = 3800;
constexpr double kJoinCyclesPerResult = 0.05;
constexpr int64_t kRegistersBesideSums = 60;

/// How many accumulators a multiprocessor takes through a line of K in a cycle.
double accumulators_per_cycle(const Instruction& instruction) {
  constexpr double kScalarMultiplyAdds = 96;
  if (instruction.family == Instruction::Family::kWgmma) return instruction.is_tf32() ? 30 : 60;
  if (instruction.on_tensor_cores()) return instruction.is_3xtf32() ? 5 : 25;
  return kScalarMultiplyAdds / static_cast<double>(line_of(instruction.operands));
}

double number(Index size) {
  return static_cast<double>(size.value());
}

int64_t stage_bytes_of(const GemmTiling& tiling) {
  return (tiling.block_m + tiling.block_n) * kLineBytes;
}

int64_t count_threads(const GemmTiling& tiling) {
  if (fits_one_warpgroup(*tiling.instruction, tiling.block_m, tiling.block_n)) {
    return kWarpgroupSize;
  }
  return kWarpSize * (tiling.block_m / tiling.warp_m) * (tiling.block_n / tiling.warp_n);
}

/// How many of its blocks a multiprocessor holds.
int64_t count_resident(const GemmTiling& tiling, int64_t steps, const Target& target) {
  const int64_t threads = count_threads(tiling);
  const int64_t copies = tiling.instruction->is_3xtf32() ? 2 : 1;
  const int64_t sums = copies * tiling.block_m * tiling.block_n / threads;
  const int64_t bytes = std::max(std::min(tiling.stages, steps) * stage_bytes_of(tiling),
                                 epilogue_bytes(tiling.block_m, tiling.block_n));
  const int sm = sm_of(typical_arch(target));
  return std::max<int64_t>(resident_blocks(sm, threads, sums + kRegistersBesideSums, bytes), 1);
}

void schedule_gemm(Schedule& schedule, const GemmTiling& tiling) {
  const Stage out = schedule.output();
  const auto [row_block, row] = out.split(out.axis(1), tiling.block_m);
  const auto [column_block, column] = out.split(out.axis(2), tiling.block_n);
  out.reorder({row_block, column_block, row, column});
  out.bind(out.fuse({row_block, column_block}), GpuAxis::kBlockX);
  if (schedule.node().result().dim(0) != 1) out.bind(out.axis(0), GpuAxis::kBlockY);
  const Stage::Tile warp_tile{tiling.warp_m, tiling.warp_n, line_of(tiling.instruction->operands)};
  const Loop step = out.tensorize(row, column, warp_tile, std::string(tiling.instruction->name));
  out.pipeline(step, static_cast<int>(tiling.stages));
  if (tiling.may_split) out.split_k(step, kMostSplits);
  schedule.pack(1);
}

double estimate_cycles(const GemmTiling& tiling, const GemmSizes& sizes, const Target& target) {
  const int64_t multiprocessors = typical_multiprocessors(target);
  const Index splits = tiling.splits(sizes, multiprocessors);
  const Index steps = ceildiv(tiling.steps(sizes), splits);
  const Index blocks = ceildiv(tiling.tiles(sizes) * splits, multiprocessors);
  const Index waves = ceildiv(blocks, count_resident(tiling, steps.value(), target));

  const double results = number(tiling.block_m * tiling.block_n);
  const bool is_low = tiling.instruction->family == Instruction::Family::kWgmma &&
                      tiling.block_m == kWgmmaRows && blocks != 1;
  const double step = tiling.cycles_per_step() * (is_low ? kLowBlockLoss : 1);
  const double working = number(steps) * step + results * kCyclesPerResult;
  const double waiting = kBlockLatency + number(steps) * kStepLatency +
                         results / number(count_threads(tiling)) * kResultLatency;
  const double joining =
      splits == 1 ? 0 : kJoinLatency + number(splits) * results * kJoinCyclesPerResult;
  // Plain multiply-adds are exact on more numbers, so 3xTF32 must save more than a block's latency.
  const double handicap = tiling.instruction->is_3xtf32() ? kBlockLatency : 0;
  return number(blocks) * working + number(waves) * waiting + joining + handicap;
}

}  // namespace

std::string GemmTiling::describe() const {
  return cat(config_word(*instruction), ", tiles of ", block_m, "x", block_n, ", ", stages,
             " stages", may_split ? "" : ", depth not split");
}

Index GemmTiling::tiles(const GemmSizes& sizes) const {
  return sizes.batch * ceildiv(sizes.m, block_m) * ceildiv(sizes.n, block_n);
}

Index GemmTiling::steps(const GemmSizes& sizes) const {
  return ceildiv(sizes.k, line_of(instruction->operands));
}

double GemmTiling::cycles_per_step() const {
  double multiplying = number(block_m * block_n) / accumulators_per_cycle(*instruction);
  if (instruction->family != Instruction::Family::kWgmma) {
    // Each warp reads its own operands from shared memory, a line in a cycle.
    const int64_t warps = count_threads(*this) / kWarpSize;
    multiplying = std::max(multiplying, number(warps * (warp_m + warp_n)));
  }
  const double loading = number(stage_bytes_of(*this)) / kBytesPerCycle;
  return std::max(multiplying, loading) + kOverlapLoss * std::min(multiplying, loading);
}

Index GemmTiling::splits(const GemmSizes& sizes, Index multiprocessors) const {
  return count_splits(tiles(sizes), steps(sizes), may_split ? kMostSplits : 1, multiprocessors);
}

std::vector<GemmTiling> list_tilings(const Instruction& instruction, const Target& target) {
  const bool is_wgmma = instruction.family == Instruction::Family::kWgmma;
  const auto shapes = is_wgmma ? std::span<const TileShape>(kWarpgroupShapes) : kShapes;
  const bool needs_more_registers = instruction.is_3xtf32() || !instruction.on_tensor_cores();
  const int64_t limit = shared_bytes_limit(target);
  std::vector<GemmTiling> tilings;
  for (auto [rows, columns, warp_rows, warp_columns] : shapes) {
    if (needs_more_registers && warp_rows * warp_columns > 64 * 32) warp_columns /= 2;
    const int64_t stage_bytes = (rows + columns) * kLineBytes;
    const int64_t wanted = is_wgmma || stage_bytes <= kSmallStageBytes ? 4 : 3;
    const int64_t stages = std::min(wanted, limit / stage_bytes);
    if (stages < 2 || epilogue_bytes(rows, columns) > limit) continue;
    tilings.push_back({&instruction, rows, columns, warp_rows, warp_columns, stages});
  }
  return tilings;
}

std::vector<GemmSizes> sample_sizes(const GemmSizes& sizes) {
  constexpr int64_t kLargestSymbol = 4096;
  constexpr int64_t kEnoughResults = int64_t{1} << 24;
  std::vector<GemmSizes> samples;
  for (int64_t symbols = 1; symbols <= kLargestSymbol; symbols *= 2) {
    const auto at = [&](Index size) { return std::max<int64_t>(value_near(size, symbols), 1); };
    const GemmSizes sample{at(sizes.batch), at(sizes.m), at(sizes.n), at(sizes.k)};
    if (samples.empty() || samples.back() != sample) samples.push_back(sample);
    if ((sample.batch * sample.m * sample.n).value() >= kEnoughResults) break;
  }
  return samples;
}

void rank_tilings(std::vector<GemmTiling>& tilings, const std::vector<GemmSizes>& samples,
                  const Target& target) {
  std::multimap<double, GemmTiling> ranked;
  for (const GemmTiling& tiling : tilings) {
    double score = 0;
    for (const GemmSizes& sample : samples) {
      score += std::log(estimate_cycles(staged_for(tiling, sample, target), sample, target));
    }
    ranked.emplace(score, tiling);
  }
  std::ranges::copy(std::views::values(ranked), tilings.begin());
}

GemmTiling staged_for(GemmTiling tiling, const GemmSizes& sizes, const Target& target) {
  if (!fits_one_warpgroup(*tiling.instruction, tiling.block_m, tiling.block_n)) return tiling;
  const int64_t stage_bytes = stage_bytes_of(tiling);
  if (tiling.tiles(sizes).value() <= typical_multiprocessors(target)) {
    tiling.stages = std::max(tiling.stages, kDeepPipelineBytes / stage_bytes);
    return tiling;
  }
  const int64_t blocks = tiling.block_n > tiling.block_m ? 3 : 2;
  tiling.stages = std::min(tiling.stages, shared_bytes_limit(target) / blocks / stage_bytes);
  return tiling;
}

BlockedGemm block_gemm(const GemmForm& form, const GemmTiling& tiling) {
  return {.sizes = form.sizes,
          .run = form.run,
          .stored_type = form.node->result().dtype(),
          .block_m = tiling.block_m,
          .block_n = tiling.block_n,
          .tile = {tiling.warp_m, tiling.warp_n, line_of(tiling.instruction->operands)},
          .instruction = std::string(tiling.instruction->name),
          .stages = static_cast<int>(tiling.stages),
          .most_splits = tiling.may_split ? kMostSplits : 1,
          .is_b_packed = form.is_b_packable};
}

KernelPlan plan_tiling(const GemmForm& form, const GemmTiling& tiling, const Target& target) {
  const auto decide = [&](Schedule& schedule) { schedule_gemm(schedule, tiling); };
  KernelPlan plan = plan_gemm(form, target, decide, tensorize);
  plan.config = tiling.describe();
  return plan;
}

}  // namespace tecc::cuda
