// recurrent(inputs..., weights, states..., extras...) backwards gates states step: a layer such as
// an LSTM, in one or more directions.
//
// Each direction has an input [steps, batch, gates * hidden]. The weights are [directions,
// gates * hidden, hidden], and multiply the first state. The initial states are [directions, batch,
// hidden], and the extras broadcast to that. The results are the output at each time, [steps,
// directions, batch, hidden], and the last states.
#pragma once

#include "ir/graph/builder.h"
#include "ir/ops/traits.h"

namespace tecc {

/// What a step knows of one hidden unit of one sample.
struct StepOperands {
  Exprs inputs;    ///< by gate
  Exprs products;  ///< by gate
  Expr time;
  Exprs others;  ///< the states, and then the extras

  /// Placeholders, in which a node's steps are written.
  static StepOperands of(int gates, const Values& states_and_extras);
  Exprs flat() const;
};

/// What it makes of them.
struct StepResults {
  Expr output;
  Exprs states;
  /// If it exists, the last gate's weights multiply this and not the state, as in a GRU.
  Expr gated;
};

/// The operands and attributes of a recurrent node.
struct Recurrence {
  Values inputs;
  Value weights;
  Values states;
  Values extras;
  int gates;
  Indices backwards;  ///< by direction, 1 if it starts at the last time
  std::vector<StepResults> steps;

  static Recurrence of(const Values& operands, const Attributes& attributes);
  Values operands() const;
  Attributes attributes() const;

  int directions() const { return static_cast<int>(inputs.size()); }
  Index length() const { return inputs[0].dim(0); }
  Index batch() const { return inputs[0].dim(1); }
  Index hidden() const { return weights.dim(2); }
  bool is_gated() const { return steps[0].gated.exists(); }
};

/// The same results from a loop of matmuls and maps for each direction. If `before_product` is
/// given, the first state goes through it on its way to the weights.
Values add_as_loops(Builder& builder, const Recurrence& recurrence,
                    const std::function<Value(Value)>& before_product = nullptr);

OpDef recurrent_op();

}  // namespace tecc
