// Matmul and convolution seen as batches of plain GEMMs, for any target's kernels.
#pragma once

#include "ir/ops/ops.h"
#include "ir/schedule/tile_code.h"

namespace tecc {

/// Where b is the same for all matrices of a stack, the stack counts as rows of one GEMM.
class MatmulForm {
 public:
  explicit MatmulForm(const Node& matmul);

  GemmSizes sizes() const;
  Indices a_indices(Index batch, Index row, Index k) const;
  Indices b_indices(Index batch, Index k, Index column) const;
  Indices result_indices(Index batch, Index row, Index column) const;

 private:
  const Node* node_;
  Shape batch_shape_;  // the leading axes of the result
  Shape row_shape_;    // the rest but the last
};

/// Groups are the batch, output pixels the rows, and a window's taps and then channels K.
class ConvForm {
 public:
  explicit ConvForm(const Node& conv);

  GemmSizes sizes() const;
  const ConvGeometry& geometry() const { return geometry_; }
  const Shape& window() const { return window_; }
  /// In one group.
  Index channels() const { return node_->operands[1].dim(1); }

  Indices input_indices(Index group, Index row, const Indices& tap, Index channel) const;
  /// Whether those indices are in the input, rather than in its padding.
  Expr is_inside(const Indices& input_indices) const;
  Indices weight_indices(Index group, Index k, Index column) const;
  Indices result_indices(Index group, Index row, Index column) const;

 private:
  const Node* node_;
  ConvGeometry geometry_;
  Shape window_;
  Shape pixel_shape_;  // the image, then the result's spatial axes
};

/// A quantized_matmul has a batch only if each of its members chooses a matrix of the weight.
Index quantized_batch(const Node& node);
/// The rows of each member.
Index quantized_rows(const Node& node);
/// Which matrix of its weight a member of that batch takes.
Index chosen_matrix(KernelBuilder& kernel, Ports& ports, const Node& node, Index member);

}  // namespace tecc
