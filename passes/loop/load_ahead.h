// The part of pipelining that keeps registers one step ahead of shared memory.
#pragma once

#include <set>

#include "ir/loop/kernel.h"

namespace tecc {

/// A trip's statements, with each load of registers moved before the work on the load before it.
struct LoadsAhead {
  Block allocations;  // of the registers that `first_load` fills
  Block first_load;
  Block middle;
  /// Reads nothing staged and none of those registers, so it may follow the next `first_load`.
  Block last_work;
};

/// Gives nothing unless `consumer` reads the `staged` buffers only to fill new registers, in two
/// steps or more, at addresses that are the same in every `trip`.
std::optional<LoadsAhead> load_ahead(const Block& consumer, Index trip,
                                     const std::set<const Buffer*>& staged);

}  // namespace tecc
