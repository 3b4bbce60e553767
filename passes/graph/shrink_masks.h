#pragma once

#include "ir/graph/model.h"

namespace tecc {

/// Exporters spread a mask of padding over all queries. Where an attention's bias provably has the
/// same row for each query, it becomes that one row.
Graph shrink_masks(const Graph& graph);

}  // namespace tecc
