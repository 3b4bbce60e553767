#pragma once

#include "tecc/index.h"

namespace tecc {

/// Whether `a > b` at one of a few sample points. A proof leaves all its steps in memory for good,
/// and most that are tried cannot succeed, which this finds out without making any index.
bool exceeds_somewhere(Index a, Index b);

}  // namespace tecc
