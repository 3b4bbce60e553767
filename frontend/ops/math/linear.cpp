// Products of matrices.
#include "frontend/ops/math/linear.h"

#include "frontend/ops/common.h"
#include "frontend/ops/nn/experts.h"

namespace tecc {
namespace {

Value import_matmul(const OnnxOp& op) {
  return multiply_matrices(op, op.input(0), op.input(1));
}

Value import_gemm(const OnnxOp& op) {
  const Value a = op.opset() < 29 ? op.input_of_rank(0, 2) : op.input(0);
  const Value b = op.input_of_rank(1, 2);
  const Value left = op.flag("transA") && a.rank() > 1 ? swap_last_axes(op, a) : a;
  const Value right = op.flag("transB") ? swap_last_axes(op, b) : b;
  const Value product = scaled(op, multiply_matrices(op, left, right), op.number("alpha"));
  if (!op.has_input(2) || op.number("beta") == 0) return product;
  const Value addend = scaled(op, op.input(2), op.number("beta"));
  return add_bias(op, product, broadcast_along(op, addend, product.shape()));
}

Value import_grouped_matmul(const OnnxOp& op) {
  const Value x = op.input_of_rank(0, 2);
  const Value given = op.input_of_rank(1, 3);
  const Value weights = op.flag("transB") ? swap_last_axes(op, given) : given;
  const Value choices = require_shape(op, op.input(2), {x.dim(0), op.input_of_rank(2, 2).dim(1)});
  const ExpertTiles tiles(op, choices, weights.dim(0));
  return tiles.collect(tiles.project(tiles.deal(x), weights, op.optional_input(3)));
}

}  // namespace

Value multiply_matrices(Builder& builder, Value a, Value b) {
  if (a.rank() == 0 || b.rank() == 0) refuse("a scalar is no matrix");
  const Value product = matmul(builder, a.rank() == 1 ? unsqueeze(builder, a, 0) : a,
                               b.rank() == 1 ? unsqueeze(builder, b, 1) : b);
  Shape shape = product.shape();
  if (a.rank() == 1) shape = erased(shape, product.rank() - 2);
  if (b.rank() == 1) shape.pop_back();
  return reshape(builder, product, shape);
}

Importers linear_importers() {
  return {
      {"Gemm", import_gemm}, {"GroupedMatMul", import_grouped_matmul}, {"MatMul", import_matmul}};
}

}  // namespace tecc
