#pragma once

#include "ir/graph/model.h"

namespace tecc {

/// Where several query heads attend to one head of a state, makes them more queries of one head, so
/// that a block reads the cache once for all of them.
Graph fold_grouped_heads(const Graph& graph);

}  // namespace tecc
