#pragma once

#include "ir/loop/kernel.h"

namespace tecc::cpu {

/// Works out the scalars that are the same throughout a vector loop before it. A C compiler leaves
/// those with a branch or a call where they are.
Block hoist_invariants(const Block& block);

}  // namespace tecc::cpu
