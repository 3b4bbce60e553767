// Index-set splitting: where a loop is cut at its guards, such as a concat's or a padding's, no
// piece has to test them.
#pragma once

#include "ir/loop/sweeps.h"

namespace tecc {

/// A stretch of one of a pointwise kernel's variables.
struct Piece {
  Index start;
  Index variable;  ///< counts from `start`
  Sweeps sweeps;
};

/// The values of `variable` at which a comparison, a minimum or a maximum turns, by rising size.
/// Only those count that are known to lie within its extent.
Indices turning_points(const Sweeps& sweeps, Index variable);
/// The pieces between those points, from left to right.
std::vector<Piece> cut_into_pieces(const Sweeps& sweeps, Index variable);

}  // namespace tecc
