#pragma once

#include "passes/state/state_pairs.h"

namespace tecc {

/// Takes the pairs out of the signature, and makes each a state. An output that extends its input
/// does so in place, one that is its input is left alone, and any other is copied.
///
/// That is decided in each branch of an `if`. There an empty constant also leaves the state alone,
/// which is how a merged decoder says so of its cross-attention's cache.
Graph keep_state(const Graph& graph, const std::vector<StatePair>& pairs);

/// The meaning of a step: the graph as it is, less the pairs' outputs, and with their inputs last.
Graph as_one_step(Graph graph, const std::vector<StatePair>& pairs);

}  // namespace tecc
