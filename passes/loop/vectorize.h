#pragma once

#include "ir/loop/kernel.h"
#include "passes/loop/widen.h"

namespace tecc {

/// Replaces each vector loop by a loop over whole vectors of `lanes` elements and a masked tail.
Block vectorize(const Block& block, int lanes, VectorTypes types = VectorTypes::kFloats);

}  // namespace tecc
