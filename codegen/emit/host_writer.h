#pragma once

#include "codegen/backend.h"
#include "codegen/emit/expr_writer.h"

namespace tecc {

/// The symbols in the inputs' shapes, in order of first appearance.
Indices input_symbols(const Graph& graph);

/// What all functions of the host file share: the inputs' symbols, and checks on symbols.
class HostWriter : public ExprWriter {
 public:
  HostWriter(Code& code, const Graph& graph, const std::string& symbols);

  bool depends_only_on_inputs(Index size) const;
  /// The positions that the growing states need for this step.
  Index state_room() const { return room_; }

  /// The launch's arithmetic and its bytes, as in a `tecc_cost`. Of a growing state it counts the
  /// positions in use, and none for an append, which touches only its new rows.
  Indices cost(const Launch& launch) const;
  /// Then only the run can work out the launch's cost.
  bool has_sizes_from_data(const Launch& launch) const;
  std::string cost_text(const Launch& launch);

  void write_check(Expr condition, const std::string& message);
  void write_requirement(const Node& node);

 private:
  FaultTable no_faults_;
  Indices known_;
  Index room_ = 0;
};

}  // namespace tecc
