// Products in which each token chooses its weights. Tokens that chose the same expert are put
// together in tiles of equal height, so that one batched matmul does the work, and reads only the
// experts that were chosen. No size depends on the choices, so the host need not wait for them.
#pragma once

#include "frontend/onnx_op.h"

namespace tecc {

class ExpertTiles {
 public:
  /// `choices` is [tokens, choices of each]. One that names no expert fails the run.
  ExpertTiles(const OnnxOp& op, Value choices, Index experts);

  /// From [tokens, features] to [tiles, rows, features], with a row for each choice.
  Value deal(Value tokens) const;
  /// Each tile times its expert's part of weights[experts, in, out], plus that of a bias if given.
  Value project(Value tiles, Value weights, Value bias) const;
  /// `products` alone, if `bias` is null.
  Value add_biases(Value products, Value bias) const;
  /// The expert of each tile.
  Value experts() const { return experts_; }
  /// From tiles to [tokens, choices of each, features].
  Value collect(Value tiles) const;

 private:
  Builder& builder_;
  Index expert_count_;
  Index token_count_;
  Value rows_;     // [tokens, choices of each]: where each choice goes, counting through all tiles
  Value tokens_;   // [tiles, rows]
  Value experts_;  // [tiles]
};

}  // namespace tecc
