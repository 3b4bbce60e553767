// How the built-in GEMM is cut into blocks, and the schedule that cuts it so.
#pragma once

#include "codegen/common/scheduled_gemm.h"
#include "codegen/cuda/tiles/instructions.h"

namespace tecc::cuda {

struct GemmTiling {
  const Instruction* instruction;
  int64_t block_m;
  int64_t block_n;
  int64_t warp_m;
  int64_t warp_n;
  int64_t stages;
  bool may_split = true;

  /// Tuning files hold this name.
  std::string describe() const;
  Index tiles(const GemmSizes& sizes) const;
  /// The main loop takes a line of K at a time.
  Index steps(const GemmSizes& sizes) const;
  /// An estimate, which serves only to compare tilings.
  double cycles_per_step() const;
  Index splits(const GemmSizes& sizes, Index multiprocessors) const;
  bool operator==(const GemmTiling&) const = default;
};

/// Every tile shape that the target can run with `instruction`.
std::vector<GemmTiling> list_tilings(const Instruction& instruction, const Target& target);

/// The sizes at small and large values of their symbols, or just as they are if they have none.
std::vector<GemmSizes> sample_sizes(const GemmSizes& sizes);

/// Sorts by rising estimate of the time, in which each of the `samples` counts alike.
void rank_tilings(std::vector<GemmTiling>& tilings, const std::vector<GemmSizes>& samples,
                  const Target& target);

/// With many tiles of one warpgroup at the constant `sizes`, blocks are to share a multiprocessor,
/// so that one multiplies while another starts or writes its results. With few, they get more
/// stages.
GemmTiling staged_for(GemmTiling tiling, const GemmSizes& sizes, const Target& target);

/// As a schedule.
KernelPlan plan_tiling(const GemmForm& form, const GemmTiling& tiling, const Target& target);

/// What that schedule would hand to the tile code.
BlockedGemm block_gemm(const GemmForm& form, const GemmTiling& tiling);

}  // namespace tecc::cuda
