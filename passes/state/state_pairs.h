#pragma once

#include "ir/graph/model.h"

namespace tecc {

/// An output that the library feeds to an input in the next step, each by its number.
struct StatePair {
  size_t output;
  size_t input;
};

/// Each request is OUTPUT=INPUT, or "auto" for all that the exporters' names suggest. Gives them
/// in the order of the inputs, and refuses a pair whose tensors cannot be the same.
std::vector<StatePair> find_state_pairs(const Graph& graph,
                                        const std::vector<std::string>& requests);

}  // namespace tecc
