#pragma once

#include "ir/graph/model.h"

namespace tecc {

/// Cuts each named output to its last position along an axis. The cut moves up through the nodes
/// that treat positions separately and serve nothing else, so that those compute one position.
Graph keep_last(const Graph& graph, const std::map<std::string, int64_t>& axes);

}  // namespace tecc
