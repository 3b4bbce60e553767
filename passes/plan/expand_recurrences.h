#pragma once

#include "ir/graph/model.h"

namespace tecc {

/// Turns each recurrent layer that `is_supported` declines into loops of matmuls and maps.
Graph expand_recurrences(const Graph& graph, const std::function<bool(const Node&)>& is_supported);

}  // namespace tecc
