// Programmatic dependent launch: with sm_90a, a kernel starts while the one before it still runs.
#pragma once

#include <set>

#include "ir/loop/program.h"

namespace tecc::cuda {

/// What a kernel may do with its parameters before the earlier kernels have ended.
struct EarlyStart {
  /// Those that are not a weight in some launch, so that earlier ones may use them.
  std::set<const Buffer*> dependent;
  /// The weights to fetch into L2 meanwhile.
  std::vector<const Buffer*> prefetched;
};

/// By kernel.
std::vector<EarlyStart> plan_early_starts(const Program& program);

/// Adds the prefetches, and the wait before the first statement that needs the earlier kernels.
Block start_early(Block body, const EarlyStart& start);

}  // namespace tecc::cuda
