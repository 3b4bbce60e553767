// A convolution as a GEMM whose K has each tap's channels padded to whole chunks.
#pragma once

#include "codegen/common/matrix_forms.h"
#include "codegen/common/scheduled_gemm.h"

namespace tecc::cuda {

class PaddedConv {
 public:
  using Input = std::function<Expr(const Indices&)>;

  /// `type` is that of the instruction's operands.
  PaddedConv(const Node& node, DType type);

  const ConvForm& form() const { return form_; }
  GemmSizes sizes() const;

  /// False for the channels and taps that were added.
  Expr has_weight(Index k) const { return is_channel(channel_of(k)) && is_tap(tap_of(k)); }
  Indices weight_indices(Index group, Index k, Index column) const;

  /// The GEMM's a, with `padding` around the input and zeros in added channels. May add a launch.
  BatchElement windows(KernelBuilder& kernel, const Input& input, Expr padding) const;

 private:
  Index channel_of(Index k) const;
  Indices tap_of(Index k) const;
  Shape padded_window() const;
  Expr is_channel(Index channel) const;
  Expr is_tap(const Indices& tap) const;
  Expr is_inside(Index row, const Indices& tap) const;
  bool can_copy(const Input& input) const;
  BatchElement rearrange(KernelBuilder& kernel, const Input& input, Expr padding) const;

  const Node* node_;
  ConvForm form_;
  DType type_;
  bool has_window_;
  Index channels_;
  Shape window_;
};

}  // namespace tecc::cuda
