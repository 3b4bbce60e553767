// From loops over blocks and threads to a launch, and to the statements that one thread runs.
#pragma once

#include "ir/loop/kernel.h"

namespace tecc::cuda {

struct BoundKernel {
  Indices grid;   // x, y and z, in terms of symbols
  Indices block;  // constants
  Block body;     // with no parallel or bound loops, and no all-reduces
};

/// The launch is as wide along each axis as the widest loop that is bound to it.
///
/// - Loops that share an axis, nested or not, have one value in each thread.
/// - A narrower loop and a condition on a thread's index guard the statements inside them one by
///   one where need be, so that all threads reach each barrier and all-reduce.
/// - Outside the loops of an axis, only its first thread or block writes to memory.
BoundKernel bind_threads(const Block& body);

}  // namespace tecc::cuda
