#include "codegen/cpu/kernels/gemm_blocking.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "codegen/cpu/tiles/gemm.h"

namespace tecc::cpu {
namespace {

constexpr int64_t kFloatBytes = 4;
// Enough tasks for threads to get even shares.
constexpr int64_t kWantedTasks = 16;
constexpr int64_t kUsualPanels = 4;
constexpr int64_t kLeastWideColumns = 512;

/// A step of K is a whole number of runs, or a run a whole number of steps.
int64_t choose_step(Index k, Index run, int64_t longest) {
  if (!k.constant()) return longest;
  if (run == k) return RowBlocks::even(k, longest, 1).block.value();
  const int64_t part = largest_divisor(run.value(), longest);
  if (part != run && part * 4 >= longest) return part;
  return run.value() * largest_divisor(k.value() / run.value(), longest / run.value());
}

/// Factors on the estimated sizes of a blocking.
struct Stretch {
  double k = 1;
  double rows = 1;
  double panels = 1;
  bool divides_columns = true;  // or else the last block may be narrower
};

int64_t stretched(int64_t size, double factor) {
  return std::max<int64_t>(std::llround(static_cast<double>(size) * factor), 1);
}

GemmBlocking choose_blocking(const GemmSizes& sizes, Index run, bool is_b_packed,
                             const Target& target, Stretch stretch) {
  const TileShape tile = choose_tile(target, sizes.n);
  // Wide tiles read b so slowly, for their work, that its panel may stay in L2.
  const int64_t longest_k =
      std::max<int64_t>(target.l1_bytes * 3 / 4 / kFloatBytes / tile.columns, 384);
  const int64_t step_k = choose_step(sizes.k, run, stretched(longest_k, stretch.k));

  // A b that is not packed would be copied again for each thin block.
  const bool is_b_small = is_b_packed && stays_in_l2(sizes, tile.columns, target);
  const int64_t fitting_rows = target.l2_bytes * 3 / 5 / kFloatBytes / longest_k;
  const int64_t most_m = stretched(is_b_small ? 4 * tile.rows : fitting_rows, stretch.rows);
  const RowBlocks rows = RowBlocks::even(sizes.m, most_m, tile.rows);

  const int64_t panels = ceildiv(typical_value(sizes.n), tile.columns).value();
  const int64_t row_blocks = typical_value(sizes.batch * rows.count());
  const int64_t most_panels =
      std::min<int64_t>(is_b_small ? panels : kUsualPanels, row_blocks * panels / kWantedTasks);
  const int64_t wanted_panels =
      stretched(sizes.n.constant() ? most_panels : kUsualPanels, stretch.panels);
  const int64_t block_panels = sizes.n.constant() && stretch.divides_columns
                                   ? largest_divisor(panels, wanted_panels)
                                   : wanted_panels;
  return {.tile = {tile.rows, tile.columns, step_k},
          .block_m = rows.block,
          .block_n = block_panels * tile.columns,
          .most_m = most_m,
          .streams_b = !is_b_small || row_blocks < kWantedTasks};
}

}  // namespace

std::vector<GemmBlocking> GemmBlocking::candidates(const GemmSizes& sizes, Index run,
                                                   bool is_b_packed, const Target& target) {
  std::vector<Stretch> stretches{{},          {.k = 0.5},      {.k = 2},     {.rows = 0.5},
                                 {.rows = 2}, {.panels = 0.5}, {.panels = 3}};
  // L2 feeds a narrow tile fast enough, so there a long step and few rows save passes over c.
  const TileShape tile = choose_tile(target, sizes.n);
  if (is_b_packed && tile.columns <= kCacheLineFloats &&
      !stays_in_l2(sizes, tile.columns, target)) {
    stretches.insert(stretches.begin(), {.k = 2, .rows = 1.0 / 3});
  }
  // With so little to add up, the result is best written in long runs.
  if (!is_b_packed && always_at_most(sizes.k, kLongestShortK) &&
      always_at_most(kLeastWideColumns, sizes.n)) {
    stretches.insert(stretches.begin(), {.panels = 2, .divides_columns = false});
  }
  std::vector<GemmBlocking> blockings;
  std::set<std::string> seen;
  for (const Stretch stretch : stretches) {
    const GemmBlocking blocking = choose_blocking(sizes, run, is_b_packed, target, stretch);
    if (seen.insert(blocking.describe()).second) blockings.push_back(blocking);
  }
  return blockings;
}

std::string GemmBlocking::describe() const {
  return cat("tile ", tile.m, "x", tile.n, ", block ", block_m.constant().value_or(most_m), "x",
             block_n, ", slab ", tile.k);
}

}  // namespace tecc::cpu
