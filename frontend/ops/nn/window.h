// The sliding window of a convolution or pool, from the attributes that they have in common.
#pragma once

#include "frontend/ops/common.h"

namespace tecc {

struct Window : ConvGeometry {
  Shape taps;

  /// With the pads of the attribute `pads` alone.
  static Window of(const OnnxOp& op, const Shape& taps);
  /// Over an image of the given spatial sizes, with the pads that `auto_pad` asks for.
  static Window over(const OnnxOp& op, const Shape& taps, const Shape& image);

  int rank() const { return static_cast<int>(taps.size()); }
  /// How many elements lie between the first tap and the last, with both.
  Index span(int axis) const { return (taps[axis] - 1) * dilations[axis] + 1; }
  /// Shares `total` between the ends of `axis`.
  void share_padding(int axis, Index total, bool odd_one_goes_last);
  /// How many places the window takes. With `rounds_up` the last may reach past the padding.
  Shape places(const Shape& image, bool rounds_up = false) const;
};

/// A list with one entry of at least `least` for each of `count` axes, and `least` by default.
Indices per_axis(const OnnxOp& op, const std::string& name, int count, int64_t least);
std::string auto_pad_of(const OnnxOp& op);

/// The convolution that the op's attributes describe, without a bias. With the zero points of
/// both, it is one of 8-bit integers.
Value convolve(const OnnxOp& op, Value x, Value weights, const Values& zero_points = {});

}  // namespace tecc
