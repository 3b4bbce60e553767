// What pointwise and row kernels share: loops that are cut into runs, and tasks over them.
#pragma once

#include "codegen/cpu/tiles/register_tile.h"
#include "ir/loop/sweeps.h"

namespace tecc::cpu {

inline constexpr int64_t kRunElements = 2048;
/// As `cost_of` counts: about an exponential.
inline constexpr int64_t kLeastCostlyTerm = 14;

/// A variable cut into runs of at most `length`.
struct Runs {
  Index variable;
  Index length;

  Index count() const { return ceildiv(variable.extent(), length); }
  Index first(Index run) const { return run * length; }
  Index size(Index run) const { return part_size(variable.extent(), length, run); }
};

/// One run where the extent is known to be short, so that the loop over runs disappears.
Runs runs_of(Index variable, int64_t longest);

/// A parallel loop over `leading` and the runs. The body gets the run and where it is.
void for_each_task(KernelBuilder& kernel, const Indices& leading, Index runs,
                   const std::function<void(Index, const Substitution&)>& body);

void store_all(KernelBuilder& kernel, const std::vector<Output>& outputs, const Substitution& at);

}  // namespace tecc::cpu
