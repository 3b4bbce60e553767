#include "frontend/ops/nn/window.h"

namespace tecc {

Indices per_axis(const OnnxOp& op, const std::string& name, int count, int64_t least) {
  const Integers given = op.integers(name);
  if (!given.empty() && given.size() != count) refuse("'", name, "' needs ", count, " entries");
  Indices entries(count, least);
  for (size_t axis = 0; axis < given.size(); ++axis) {
    if (given[axis] < least || given[axis] > INT32_MAX) refuse("'", name, "' cannot be ", given);
    entries[axis] = given[axis];
  }
  return entries;
}

std::string auto_pad_of(const OnnxOp& op) {
  return op.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""});
}

Window Window::of(const OnnxOp& op, const Shape& taps) {
  const auto rank = static_cast<int>(taps.size());
  const Indices pads =
      auto_pad_of(op) == "VALID" ? Indices(2 * taps.size()) : per_axis(op, "pads", 2 * rank, 0);
  return {{per_axis(op, "strides", rank, 1), per_axis(op, "dilations", rank, 1),
           leading(pads, rank), trimmed(pads, rank), positive(op, "group", 1)},
          taps};
}

Window Window::over(const OnnxOp& op, const Shape& taps, const Shape& image) {
  Window window = of(op, taps);
  const std::string mode = auto_pad_of(op);
  for (int axis = 0; axis < window.rank(); ++axis) {
    const Index size = image.at(axis);
    if (mode.starts_with("SAME")) {
      const Index stride = window.strides[axis];
      const Index reach = (ceildiv(size, stride) - 1) * stride + window.span(axis);
      window.share_padding(axis, max(reach - size, 0), mode == "SAME_UPPER");
      continue;
    }
    const Index slack = op.flag("ceil_mode") ? window.strides[axis] - 1 : 0;
    const Index padded = max(size, 1) + window.pads_before[axis] + window.pads_after[axis];
    require(
        op, less_equal(window.span(axis), padded + slack),
        cat("the input of the ", op.type(), " node '", op.name(), "' is smaller than its window"));
  }
  return window;
}

void Window::share_padding(int axis, Index total, bool odd_one_goes_last) {
  pads_before[axis] = odd_one_goes_last ? floordiv(total, 2) : ceildiv(total, 2);
  pads_after[axis] = total - pads_before[axis];
}

Shape Window::places(const Shape& image, bool rounds_up) const {
  Shape counts;
  for (int axis = 0; axis < rank(); ++axis) {
    const Index travel = image[axis] + pads_before[axis] + pads_after[axis] - span(axis);
    Index count = floordiv(travel, strides[axis]) + 1;
    if (rounds_up) {
      // No window may start in the padding at the end.
      const Index starts = ceildiv(image[axis] + pads_before[axis], strides[axis]);
      count = min(ceildiv(travel, strides[axis]) + 1, starts);
    }
    counts.push_back(max(count, 0));
  }
  return counts;
}

Value convolve(const OnnxOp& op, Value x, Value weights, const Values& zero_points) {
  if (x.rank() < 3 || x.rank() != weights.rank()) refuse("the input and the weights do not match");
  const Shape taps = trimmed(weights.shape(), 2);
  const Indices stated = per_axis(op, "kernel_shape", x.rank() - 2, 1);
  for (size_t axis = 0; axis < taps.size() && !op.integers("kernel_shape").empty(); ++axis) {
    require(op, equal(stated[axis], taps[axis]), "'kernel_shape' is not the shape of the weights");
  }
  const Window window = Window::over(op, taps, trimmed(x.shape(), 2));
  const Value image = require_shape(op, x, replaced(x.shape(), 1, weights.dim(1) * window.groups));
  return add_node(op, zero_points.empty() ? "conv" : "integer_conv",
                  concatenated({image, weights}, zero_points), window.attributes());
}

}  // namespace tecc
