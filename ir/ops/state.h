// The ops of a model that keeps a state.
//
//   append(past, rows, lengths) axis size message
//       For each sample, the first `lengths` positions of its past, then the rows, then zeros.
//   append_in_place(buffer, rows[, lengths]) axis first message
//       The buffer, with the rows written at `first`, or at each sample's length. A sample that
//       then ends before `first` plus the rows gets zeros in the rest of those.
//   commit_state(x) state shape
//       If the step succeeds, the state is x: in place if x is an append_in_place, and else a copy.
#pragma once

#include "ir/graph/model.h"
#include "ir/ops/traits.h"

namespace tecc {

/// A symbol of the run: the positions that a growing state's buffer has room for.
Index state_capacity();

inline bool is_in_place(Value value) {
  return is_produced_by(value, "append_in_place");
}

/// Whether the node, or one in its regions, is a commit_state.
bool commits_state(const Node& node);

/// Of a state: its parameter, and the operands of its commits.
Values values_of_state(const Graph& graph, size_t state);

/// The inputs' symbols that change from token to token, such as the length of the cache.
Indices running_symbols(const Graph& graph);

std::vector<Op> state_ops();

}  // namespace tecc
