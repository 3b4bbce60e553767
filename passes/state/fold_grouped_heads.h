#pragma once

#include "ir/graph/model.h"

namespace tecc {

/// Where several query heads attend to one head of keys, makes them more queries of one head, so
/// that a block reads those keys once for all of them.
Graph fold_grouped_heads(const Graph& graph);

}  // namespace tecc
