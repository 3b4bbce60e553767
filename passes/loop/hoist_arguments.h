// Leaves to the host what differs between launches that are otherwise alike, so that they share a
// kernel.
#pragma once

#include "ir/loop/program.h"

namespace tecc {

/// Takes what all addresses in a tensor have in common out of them, and gives it. Each offset is a
/// multiple of 16 bytes, so that a tensor still starts where a vector may.
BufferOffsets hoist_offsets(Block& body);

/// Puts symbols in place of the long formulas in the tensors' sizes, and gives what they stand for.
Substitution hoist_long_sizes(Block& body);

}  // namespace tecc
