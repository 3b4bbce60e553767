#pragma once

#include "ir/graph/model.h"

namespace tecc {

/// Stores the codes of a convolution's lazy weights with the filters last. A GEMM that widens them
/// as it goes can then load them as vectors.
Graph transpose_filters(const Graph& graph);

}  // namespace tecc
