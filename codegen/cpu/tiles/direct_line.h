// One line of a convolution that is too narrow for a GEMM. Lanes are output channels,
// and a run of neighbouring pixels shares its loads of weights and inputs.
#pragma once

#include "codegen/cpu/tiles/padded_input.h"
#include "ir/ops/ops.h"

namespace tecc::cpu {

/// The sizes of a convolution with constant weights.
struct DirectConv {
  ConvGeometry geometry;
  Shape input;
  Shape weights;
  Shape result;
  int64_t lanes;

  Shape window() const { return trimmed(weights, 2); }
  int64_t filters() const { return weights[0].value(); }
  int64_t group_channels() const { return weights[1].value(); }
  int64_t group_filters() const { return filters() / geometry.groups.value(); }
  bool is_depthwise() const { return group_channels() == 1 && group_filters() == 1; }
  /// Whether each vector of filters reads its inputs with a few loads.
  bool fits_lanes() const;

  int64_t vectors() const { return ceildiv(filters(), lanes).value(); }
  /// The last vector overlaps the one before it, which is faster than leaving lanes out.
  Index first_filter(Index vector) const;
  Packing pack_weights(Value given) const;
};

struct DirectOperands {
  ConvInput input;
  /// Whether `input` gives zeros in the padding.
  bool is_padded = false;
  /// The weights as `pack_weights` laid them out.
  std::function<Expr(const Indices&)> weights;
  std::function<void(const Indices&, Expr value)> store;
};

struct IndexRange {
  Index first;
  Index count;
};

/// `line` is the image, and then the result's position along all spatial axes but the last.
/// `pixels` is the whole line, or starts at a multiple of kWholeRuns.
void convolve_line(KernelBuilder& kernel, const DirectConv& conv, const DirectOperands& operands,
                   const Indices& line, IndexRange pixels, IndexRange vectors);

/// A number of pixels that runs of every length divide.
inline constexpr int64_t kWholeRuns = 840;

}  // namespace tecc::cpu
