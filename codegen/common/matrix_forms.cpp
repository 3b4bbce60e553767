#include "codegen/common/matrix_forms.h"

#include "ir/ops/quantized.h"

namespace tecc {

MatmulForm::MatmulForm(const Node& matmul) : node_(&matmul) {
  const Shape& shape = matmul.result().shape();
  int batch_axes = matmul.result().rank() - 2;
  while (batch_axes > 0 && matmul.operands[1].dim(batch_axes - 1) == 1) --batch_axes;
  batch_shape_ = Shape(shape.begin(), shape.begin() + batch_axes);
  row_shape_ = trimmed(shape, batch_axes, 1);
}

GemmSizes MatmulForm::sizes() const {
  return {product(batch_shape_), product(row_shape_), node_->result().dim(-1),
          node_->operands[0].dim(-1)};
}

Indices MatmulForm::result_indices(Index batch, Index row, Index column) const {
  return concatenated(concatenated(delinearize(batch, batch_shape_), delinearize(row, row_shape_)),
                      {column});
}

Indices MatmulForm::a_indices(Index batch, Index row, Index k) const {
  return broadcast_indices(result_indices(batch, row, k), node_->operands[0].shape());
}

Indices MatmulForm::b_indices(Index batch, Index k, Index column) const {
  Indices indices = result_indices(batch, 0, column);
  indices[indices.size() - 2] = k;
  return broadcast_indices(indices, node_->operands[1].shape());
}

ConvForm::ConvForm(const Node& conv)
    : node_(&conv),
      geometry_(ConvGeometry::of(conv)),
      window_(trimmed(conv.operands[1].shape(), 2)),
      pixel_shape_(concatenated({conv.result().dim(0)}, trimmed(conv.result().shape(), 2))) {}

GemmSizes ConvForm::sizes() const {
  return {geometry_.groups, product(pixel_shape_),
          floordiv(node_->result().dim(1), geometry_.groups), product(window_) * channels()};
}

Indices ConvForm::input_indices(Index group, Index row, const Indices& tap, Index channel) const {
  const Indices pixel = delinearize(row, pixel_shape_);
  return concatenated({pixel[0], group * channels() + channel},
                      geometry_.input_position(trimmed(pixel, 1), tap));
}

Expr ConvForm::is_inside(const Indices& input_indices) const {
  Expr inside = boolean(true);
  for (int axis = 0; axis < std::ssize(window_); ++axis) {
    const Index position = input_indices[axis + 2];
    if (!always_at_most(geometry_.pads_before[axis], 0)) {
      inside = inside && less_equal(Index(0), position);
    }
    if (!always_at_most(geometry_.pads_after[axis], 0)) {
      inside = inside && less(position, node_->operands[0].dim(axis + 2));
    }
  }
  return inside;
}

Indices ConvForm::weight_indices(Index group, Index k, Index column) const {
  return concatenated({group * sizes().n + column, mod(k, channels())},
                      delinearize(floordiv(k, channels()), window_));
}

Indices ConvForm::result_indices(Index group, Index row, Index column) const {
  const Indices pixel = delinearize(row, pixel_shape_);
  return concatenated({pixel[0], group * sizes().n + column}, trimmed(pixel, 1));
}

Index quantized_batch(const Node& node) {
  return has_choices(node) ? node.result().dim(0) : 1;
}

Index quantized_rows(const Node& node) {
  return product(trimmed(node.result().shape(), has_choices(node) ? 1 : 0, 1));
}

Index chosen_matrix(KernelBuilder& kernel, Ports& ports, const Node& node, Index member) {
  if (!has_choices(node)) return 0;
  return kernel.let("choice", ports.in(kChoices, {member}), count_choices(node));
}

}  // namespace tecc
