// Hoists what a pointwise kernel would work out again for each channel or row, such as the places
// and weights of an interpolation.
#pragma once

#include "ir/loop/sweeps.h"

namespace tecc::cpu {

struct Tables {
  /// The variables whose loop may share the tables, outermost first.
  Indices shared;
  /// Where in the tables the innermost variable's entries are.
  Index slot;
  /// The scratch buffers, in the order in which they must be filled.
  std::vector<Output> entries;
  /// The kernel's outputs, which read them.
  std::vector<Output> outputs;
};

/// Tables of `length` entries, if they save enough.
std::optional<Tables> find_tables(const Sweeps& sweeps, Index length);

}  // namespace tecc::cpu
