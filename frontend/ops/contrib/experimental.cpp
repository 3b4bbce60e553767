// The experimental ops that ONNX dropped. Models that were converted from Core ML start with them.
#include "frontend/ops/common.h"
#include "frontend/ops/shape/slices.h"

namespace tecc {
namespace {

Value float_input(const OnnxOp& op, int least_rank, int most_rank) {
  const Value x = op.input_of_rank(0, least_rank, most_rank);
  if (!is_float(x.dtype())) refuse("the op is not defined on ", x.dtype());
  return x;
}

Value import_affine(const OnnxOp& op) {
  const double alpha = op.number("alpha", 1);
  const double beta = op.number("beta", 0);
  return unary(op, float_input(op, 0, INT32_MAX), [&](Expr x) { return x * alpha + beta; });
}

Value import_image_scaler(const OnnxOp& op) {
  const Value image = scaled(op, float_input(op, 4, 4), op.number("scale", 1));
  const std::vector<double> numbers = op.numbers("bias");
  if (numbers.empty()) return image;
  const Value bias =
      op.builder().constant(Tensor::of(image.dtype(), {std::ssize(numbers)}, numbers));
  return add_bias(op, image, along_axis(op, require_shape(op, bias, {image.dim(1)}), 1, 4));
}

/// `border` is left, top, right and bottom. `scale` is the height and width that are kept.
Value import_crop(const OnnxOp& op) {
  const Integers border = op.integers("border");
  const Integers kept = op.integers("scale");
  if (border.size() != 4 || (!kept.empty() && kept.size() != 2)) {
    refuse("'border' needs four entries, and 'scale' two or none");
  }
  Value image = op.input_of_rank(0, 4);
  for (const int axis : {2, 3}) {
    const Index first = border[3 - axis];
    const Index count = kept.empty() ? image.dim(axis) - first - border[5 - axis] : kept[axis - 2];
    require(op,
            less_equal(Index(0), min(first, count)) && less_equal(first + count, image.dim(axis)),
            cat("the Crop node '", op.name(), "' reaches outside its image"));
    image = slice(op, image, axis, first, max(count, 0));
  }
  return image;
}

}  // namespace

Importers experimental_importers() {
  return {{"Affine", import_affine}, {"Crop", import_crop}, {"ImageScaler", import_image_scaler}};
}

}  // namespace tecc
