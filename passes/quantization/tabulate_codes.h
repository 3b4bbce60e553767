#pragma once

#include "ir/graph/model.h"
#include "passes/plan/fusion_options.h"

namespace tecc {

/// Where 8-bit codes are a costly function of other such codes alone, as after a quantised sigmoid
/// or GELU, looks them up in a table of its 256 results.
Graph tabulate_codes(const Graph& graph, const FusionOptions& options);

}  // namespace tecc
