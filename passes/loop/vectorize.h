#pragma once

#include "ir/loop/kernel.h"
#include "passes/loop/widen.h"

namespace tecc {

/// Replaces each vector loop by a loop over whole vectors of `lanes` elements and a masked tail.
/// A long reduction of cheap terms keeps `partial_totals` vectors, so that no step waits for the
/// last.
Block vectorize(const Block& block, int lanes, VectorTypes types = VectorTypes::kFloats,
                int partial_totals = 1);

}  // namespace tecc
