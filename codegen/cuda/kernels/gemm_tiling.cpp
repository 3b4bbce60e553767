#include "codegen/cuda/kernels/gemm_tiling.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <ranges>
#include <span>

#include "codegen/cuda/accesses.h"
#include "codegen/cuda/tiles/epilogue.h"
#include "codegen/cuda/tiles/gemm.h"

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
});

constexpr int64_t kLineBytes = kChunksPerLine * kChunkBytes;
constexpr int64_t kMostSplits = 8;
// Small tiles finish a step sooner, so they need more stages to cover a load's latency.
constexpr int64_t kSmallStageBytes = 12 << 10;

// A rough multiprocessor, from data sheets rather than from measurements.
constexpr double kBytesPerCycle = 32;
constexpr double kLatencyCycles = 1000;

/// How many accumulators a multiprocessor takes through a line of K in a cycle.
double accumulators_per_cycle(const Instruction& instruction) {
  constexpr double kScalarMultiplyAdds = 96;
  if (instruction.family == Instruction::Family::kWgmma) return 56;
  if (instruction.on_tensor_cores()) return instruction.is_3xtf32() ? 6 : 32;
  return kScalarMultiplyAdds / static_cast<double>(line_of(instruction.operands));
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

double estimate_cycles(const GemmTiling& tiling, const GemmSizes& sizes, int64_t multiprocessors) {
  const auto number = [](Index size) { return static_cast<double>(size.value()); };
  const double accumulators = number(tiling.block_m * tiling.block_n);
  const double moving_results = accumulators * sizeof(float) / kBytesPerCycle;

  const double splits = number(tiling.splits(sizes, multiprocessors));
  const double waves = std::ceil(number(tiling.tiles(sizes)) * splits / number(multiprocessors));
  const double steps = std::ceil(number(tiling.steps(sizes)) / splits);
  const double joining = splits == 1 ? 0 : 2 * kLatencyCycles + (splits + 1) * moving_results;
  // Plain multiply-adds are exact on more numbers, so 3xTF32 must save more than a launch's
  // latency.
  const double starting = (tiling.instruction->is_3xtf32() ? 4 : 1) * kLatencyCycles;
  return starting + waves * (steps * tiling.cycles_per_step() + moving_results) + joining;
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
  const double multiplying =
      static_cast<double>(block_m * block_n) / accumulators_per_cycle(*instruction);
  const double loading = static_cast<double>((block_m + block_n) * kLineBytes) / kBytesPerCycle;
  return std::max(multiplying, loading) + std::min(multiplying, loading) / 4;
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
      score += std::log(estimate_cycles(tiling, sample, typical_multiprocessors(target)));
    }
    ranked.emplace(score, tiling);
  }
  std::ranges::copy(std::views::values(ranked), tilings.begin());
}

GemmTiling leaving_room(GemmTiling tiling, const GemmSizes& sizes, const Target& target) {
  if (!fits_one_warpgroup(*tiling.instruction, tiling.block_m, tiling.block_n) ||
      tiling.tiles(sizes).value() <= typical_multiprocessors(target)) {
    return tiling;
  }
  const int64_t stage_bytes = (tiling.block_m + tiling.block_n) * kLineBytes;
  const int64_t all_bytes = shared_bytes_limit(cuda_target({"sm_90a"}, {}));
  tiling.stages = std::min(tiling.stages, all_bytes / 2 / stage_bytes);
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
