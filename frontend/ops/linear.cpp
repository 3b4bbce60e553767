// Products of matrices.
#include "frontend/ops/linear.h"

#include "frontend/ops/common.h"

namespace tecc {
namespace {

Value import_matmul(const OnnxOp& op) {
  return multiply_matrices(op, op.input(0), op.input(1));
}

Value import_gemm(const OnnxOp& op) {
  const auto factor = [&](int input, const std::string& transposes) {
    const Value matrix = op.input_of_rank(input, 2);
    return op.flag(transposes) ? swap_last_axes(op, matrix) : matrix;
  };
  const Value product =
      scaled(op, matmul(op, factor(0, "transA"), factor(1, "transB")), op.number("alpha"));
  if (!op.has_input(2) || op.number("beta") == 0) return product;
  const Value addend = scaled(op, op.input(2), op.number("beta"));
  return add_bias(op, product, broadcast_along(op, addend, product.shape()));
}

Value import_fused_matmul(const OnnxOp& op) {
  const auto factor = [&](int input, const std::string& letter) {
    Value x = op.input(input);
    const bool moves_batch = op.flag("transBatch" + letter);
    const bool transposes = op.flag("trans" + letter);
    if (x.rank() < 2) return x;
    if (moves_batch) x = move_axis(op, x, 0, x.rank() - 2);
    return transposes ? swap_last_axes(op, x) : x;
  };
  return scaled(op, multiply_matrices(op, factor(0, "A"), factor(1, "B")), op.number("alpha", 1));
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
  return {{"Gemm", import_gemm},
          {"MatMul", import_matmul},
          {"FusedMatMul", import_fused_matmul, kMicrosoft}};
}

}  // namespace tecc
