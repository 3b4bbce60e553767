// A warpgroup's part of a GEMM, on Hopper: four warps issue each wgmma together.
#pragma once

#include "codegen/cuda/tiles/warp_mma.h"

namespace tecc::cuda {

inline constexpr int64_t kWarpgroupSize = 4 * kWarpSize;
inline constexpr int64_t kWgmmaRows = 64;

/// Whether the prelude has a wgmma of so many columns.
inline bool is_wgmma_width(int64_t columns) {
  return columns == 32 || columns == 64 || columns == 128 || columns == 192 || columns == 256;
}

class Warpgroup {
 public:
  /// The block's warpgroups have `rows` each, one below another.
  Warpgroup(KernelBuilder& kernel, const Instruction& instruction, const ThreadBlock& threads,
            int64_t rows);

  /// That of a warp's accumulators, which has 16 of each 64 rows.
  const Accumulators& layout() const { return layout_; }

  /// Starts c[row, column] += a[row, k] * b[column, k], for k below `k_count` rounded up to a step.
  /// Unless `adds`, c starts at zero. A b of tf32 must be rounded already.
  void start_tiles(const Accumulators& c, const Tile& a, const Tile& b, int64_t k_count,
                   bool adds = true) const;
  /// Starts c[row, column] += a[row, k] * b[k, column], where a is the result of an earlier GEMM.
  void start_accumulators(const Accumulators& c, const Accumulators& a, const Tile& b) const;

  /// Waits for all but so many of the latest starts.
  void wait(int64_t pending) const;
  /// Must stand between the wait for `c` and its next use, and between a change and the next start.
  void pin(const Buffer* registers) const;

 private:
  void start_fragments(const Accumulators& c, const std::vector<Fragments>& a, const Tile& b,
                       const std::function<Index(int64_t k)>& b_address) const;

  KernelBuilder& kernel_;
  const Instruction& instruction_;
  Index first_row_;
  Accumulators layout_;
};

}  // namespace tecc::cuda
