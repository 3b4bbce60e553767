#pragma once

#include "ir/graph/model.h"

namespace tecc {

/// Has the host work out the branches and sizes that follow from integer inputs of one element, so
/// that it need not wait for a kernel.
Graph read_inputs_on_host(const Graph& graph);

}  // namespace tecc
