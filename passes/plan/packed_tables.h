#pragma once

#include "passes/plan/fused_graph.h"

namespace tecc {

/// A constant that a kernel packs, as its own operand or through a view.
struct PackedTable {
  Value operand;
  const Packing* packing;

  /// An element of the constant, from its packed copy.
  Expr read(const Buffer* packed, const Place& place) const;
};

/// The large constants that are otherwise only looked up in, as a tied embedding is. The lookups
/// can read the packed copy, so that the library holds just that.
std::map<Value, PackedTable> find_packed_tables(const Graph& graph, const FusedGraph& fused);

}  // namespace tecc
