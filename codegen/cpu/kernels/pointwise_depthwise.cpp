// A pointwise convolution, an activation and a depthwise convolution in one kernel.
//
// A task is a band of lines for a tile's width of channels. It keeps only the lines that one window
// spans, in a ring that fits the L1 cache, so the wide tensor between the two is never stored.
#include <algorithm>

#include "codegen/cpu/kernels/kernels.h"
#include "codegen/cpu/tiles/direct_line.h"
#include "codegen/cpu/tiles/gemm.h"
#include "codegen/cpu/tiles/register_tile.h"
#include "ir/eval/evaluator.h"
#include "ir/ops/ops.h"

namespace tecc::cpu {
namespace {

constexpr int kPointwiseWeights = 1;
constexpr int kDepthwiseWeights = 2;
// A band computes the lines at its ends again, so a short one wastes much.
constexpr int64_t kLeastBandLines = 14;

struct Layout {
  DirectConv depthwise;
  int64_t input_channels;  // of the pointwise convolution
  TileShape tile;
  RowBlocks bands;

  Index panels() const { return ceildiv(depthwise.filters(), tile.columns); }
};

class PairBuilder {
 public:
  PairBuilder(KernelBuilder& kernel, Ports& ports, const Node& node, const Layout& layout)
      : kernel_(kernel),
        ports_(ports),
        node_(node),
        layout_(layout),
        conv_(layout.depthwise),
        width_(conv_.input[3]),
        span_(((conv_.weights[2] - 1) * conv_.geometry.dilations[0] + 1).value()),
        between_(node.attribute<Expr>("between")) {}

  void build() {
    input_ = [&](const Indices& at) { return ports_.in(0, at); };
    const Indices at = make_variables(node_.operands[0].shape());
    if (!is_contiguous_load(input_(at), at[1])) {
      input_ = copy_with_padding(kernel_, input_, node_.operands[0].shape(), {0, 0}, {0, 0});
    }
    ring_ = kernel_.allocate("lines", DType::kF32, Scope::kScratch,
                             span_ * width_ * layout_.tile.columns);
    const Shape tasks{conv_.result[0], layout_.bands.count(), layout_.panels()};
    kernel_.loop("task", product(tasks), LoopKind::kParallel, [&](Index task) {
      const Indices place = delinearize(task, tasks);
      image_ = place[0];
      const RowBlocks::Block band = layout_.bands.open(kernel_, place[1]);
      panel_ = kernel_.let("panel", place[2], layout_.panels());
      channels_ = part_size(conv_.filters(), layout_.tile.columns, panel_);
      kernel_.loop("line", band.rows, [&](Index line) {
        fill_ring(band.first + line, min(line, 1));
        convolve(band.first + line);
      });
    });
  }

 private:
  Index in_ring(Index y, Index x, Index column) const {
    return (mod(y, span_) * width_ + x) * layout_.tile.columns + column;
  }

  /// Computes the lines under the result's line `y`, but for those that the line before it left.
  void fill_ring(Index y, Index has_line_before) {
    const Index stride = conv_.geometry.strides[0];
    const Index top = y * stride - conv_.geometry.pads_before[0];
    const Index kept = has_line_before * max(span_ - stride, 0);
    kernel_.loop("new_line", span_ - kept, [&](Index step) {
      const Index line = top + kept + step;
      kernel_.when(in_range(line, conv_.input[2]),
                   [&] { expand_line(kernel_.let("y", line, conv_.input[2])); });
    });
  }

  Expr activate(Expr sum, Index column) {
    return replace_operands(between_, [&](int operand, const Indices&) {
      if (operand == 0) return sum;
      const Indices at{0, panel_ * layout_.tile.columns + column, 0, 0};
      return ports_.in(operand, broadcast_indices(at, node_.operands[operand].shape()));
    });
  }

  void expand_line(Index y) {
    const bool activates_in_registers = cost_of(between_) <= kMostInlinedEpilogueCost;
    PanelGemm gemm{{width_, width_}, width_, layout_.input_channels};
    gemm.a = [&](Index x, Index k) { return input_({image_, k, y, x}); };
    gemm.b = [&](Index k, Index column) {
      return ports_.in(kPointwiseWeights, {panel_, k, column});
    };
    gemm.store = [&](Index x, Index column, Expr sum) {
      if (!activates_in_registers) return kernel_.store(ring_, in_ring(y, x, column), sum);
      kernel_.when(less(panel_ * layout_.tile.columns + column, Index(conv_.filters())),
                   [&] { kernel_.store(ring_, in_ring(y, x, column), activate(sum, column)); });
    };
    multiply_panel(kernel_, layout_.tile, gemm);
    if (activates_in_registers) return;
    kernel_.loop("vector", floordiv(channels_, conv_.lanes), [&](Index vector) {
      kernel_.loop("x", width_, [&](Index x) {
        kernel_.loop("lane", conv_.lanes, LoopKind::kVector, [&](Index lane) {
          const Index column = vector * conv_.lanes + lane;
          const Index address = in_ring(y, x, column);
          kernel_.store(ring_, address, activate(load(ring_, address), column));
        });
      });
    });
  }

  void convolve(Index y) {
    DirectOperands operands;
    operands.input = [&](const Indices& at) {
      return load(ring_, in_ring(at[2], at[3], at[1] - panel_ * layout_.tile.columns));
    };
    operands.weights = [&](const Indices& at) { return ports_.in(kDepthwiseWeights, at); };
    operands.store = [&](const Indices& at, Expr value) { ports_.out(at, value); };
    const IndexRange vectors{panel_ * (layout_.tile.columns / conv_.lanes),
                             floordiv(channels_, conv_.lanes)};
    convolve_line(kernel_, conv_, operands, {image_, y}, {0, conv_.result[3]}, vectors);
  }

  KernelBuilder& kernel_;
  Ports& ports_;
  const Node& node_;
  const Layout& layout_;
  const DirectConv& conv_;
  Index width_;
  int64_t span_;
  Expr between_;
  ConvInput input_;
  const Buffer* ring_ = nullptr;

  // The task in hand.
  Index image_;
  Index panel_;
  Index channels_;
};

Packing pack_pointwise_weights(const Layout& layout, DType type) {
  const Indices axes =
      make_variables({layout.panels(), layout.input_channels, layout.tile.columns});
  const Index filter = axes[0] * layout.tile.columns + axes[2];
  return {
      type, axes,
      if_then_else(less(filter, Index(layout.depthwise.filters())),
                   operand_expr(0, DType::kF32, {filter, axes[1], 0, 0}), literal(DType::kF32, 0))};
}

/// The input of a band is read once for each panel, so it should stay in L2.
RowBlocks choose_bands(const DirectConv& conv, int64_t input_channels, const Target& target) {
  const int64_t line_bytes =
      typical_value(conv.input[3] * conv.geometry.strides[0]) * input_channels * 4;
  const int64_t lines = target.l2_bytes / 3 / std::max<int64_t>(line_bytes, 1);
  return RowBlocks::even(conv.result[2], std::max(lines, kLeastBandLines), 1);
}

}  // namespace

std::vector<KernelPlan> plan_pointwise_depthwise(const Node& node, const Target& target) {
  const Value x = node.operands[0];
  const Value weights = node.operands[kDepthwiseWeights];
  if (compute_type(x.dtype()) != DType::kF32 || x.rank() != 4 || !is_constant(weights) ||
      !is_constant(node.operands[kPointwiseWeights]) || x.dim(1).value() < 2) {
    return {};
  }
  const Shape middle{x.dim(0), weights.dim(0), x.dim(2), x.dim(3)};
  const DirectConv conv{ConvGeometry::of(node), middle, weights.shape(), node.result().shape(),
                        target.lanes};
  // What stays in L2 anyway is faster as two kernels, whose threads each keep to their own lines.
  const int64_t image_bytes = typical_value(product(trimmed(middle, 1))) * 4;
  if (!conv.fits_lanes() || conv.filters() % target.lanes != 0 || image_bytes <= target.l2_bytes) {
    return {};
  }
  const int64_t input_channels = x.dim(1).value();
  const Layout layout{conv, input_channels, choose_tile(target, conv.filters()),
                      choose_bands(conv, input_channels, target)};
  KernelPlan plan{cat("tile ", layout.tile.rows, "x", layout.tile.columns)};
  plan.inputs[0].takes_expression = true;
  plan.inputs[kPointwiseWeights].packing = pack_pointwise_weights(layout, x.dtype());
  plan.inputs[kDepthwiseWeights].packing = conv.pack_weights(weights);
  plan.result_order = channels_last(4);
  plan.build = [&node, layout](KernelBuilder& kernel, Ports& ports) {
    PairBuilder(kernel, ports, node, layout).build();
  };
  return {plan};
}

}  // namespace tecc::cpu
