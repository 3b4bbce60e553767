#pragma once

#include "ir/graph/model.h"

namespace tecc::cpu {

/// Turns a convolution that is so dilated that it mostly reads padding into a sum of pointwise
/// ones, one for each tap, over just the part of the image that this tap reaches.
Graph skip_padding(const Graph& graph);

}  // namespace tecc::cpu
