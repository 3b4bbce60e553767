// Depthwise convolutions, those with narrow groups, and those that read an image's few channels.
#include "codegen/cpu/intrinsics.h"
#include "codegen/cpu/kernels/kernels.h"
#include "codegen/cpu/tiles/direct_line.h"
#include "codegen/cpu/tiles/gemm.h"
#include "codegen/cpu/tiles/register_tile.h"
#include "ir/eval/weights.h"
#include "ir/ops/quantized.h"

namespace tecc::cpu {
namespace {

constexpr int64_t kMostImageChannels = 4;
// From this many terms in a sum, the GEMM makes up for copying its input.
constexpr int64_t kLeastGemmK = 64;
// Floats add up so many products of bytes exactly.
constexpr int64_t kMostExactTerms = (1 << 24) / (UINT8_MAX * UINT8_MAX);
// Vectors of filters in one task, where a signal has too few lines to share out.
constexpr int64_t kVectorsOfSignalTask = 4;

bool suits(const DirectConv& conv) {
  if (!conv.fits_lanes()) return false;
  if (conv.geometry.groups != 1) return conv.group_filters() <= conv.lanes;
  // Each load of the input must serve more than one pixel.
  const bool windows_overlap = conv.geometry.dilations.back() == 1 &&
                               conv.weights.back().value() > conv.geometry.strides.back().value();
  return conv.group_channels() <= kMostImageChannels && windows_overlap &&
         product(trimmed(conv.weights, 1)).value() < kLeastGemmK;
}

/// A depthwise convolution loads vectors of channels. The others load single elements, and each
/// several times, so it pays to widen those first.
bool can_read_in_place(const DirectConv& conv, Ports& ports, DType input) {
  const Indices at = make_variables(conv.input);
  if (!conv.is_depthwise()) return input == DType::kF32;
  return at[1] == 0 || is_contiguous_load(ports.in(0, at), at[1]);
}

/// Integers are multiplied as floats, less their zero points.
void connect_integers(DirectOperands& operands, Ports& ports, const Node& node,
                      const DirectConv& conv) {
  const auto real = [](Expr code) { return cast(DType::kF32, code); };
  const Indices origin(conv.input.size(), 0);
  operands.input = [=, &ports](const Indices& at) {
    return real(ports.in(0, at)) - real(ports.in(2, origin));
  };
  const std::optional<double> common = common_number(node.operands[3]);
  operands.weights = [=, &ports, &node](const Indices& at) {
    if (common) return real(ports.in(1, at)) - literal(DType::kF32, *common);
    Indices filter = origin;
    filter[0] = conv.first_filter(at[0]) + at.back();
    const Expr zero_point = ports.in(3, broadcast_indices(filter, node.operands[3].shape()));
    return real(ports.in(1, at)) - real(zero_point);
  };
  operands.store = [&](const Indices& at, Expr value) {
    ports.out(at, intrinsics::exact_integer({value}));
  };
}

void build(KernelBuilder& kernel, Ports& ports, const Node& node, const DirectConv& conv) {
  DirectOperands operands;
  operands.input = [&](const Indices& at) { return ports.in(0, at); };
  operands.weights = [&](const Indices& at) { return ports.in(1, at); };
  operands.store = [&](const Indices& at, Expr value) { ports.out(at, value); };
  if (is_integer_contraction(node)) connect_integers(operands, ports, node, conv);
  operands.is_padded = !can_read_in_place(conv, ports, node.operands[0].dtype());
  if (operands.is_padded) {
    operands.input = copy_with_padding(kernel, operands.input, conv.input,
                                       conv.geometry.pads_before, conv.geometry.pads_after);
  }

  const Shape lines = concatenated({conv.result[0]}, trimmed(conv.result, 2, 1));
  const Index width = conv.result.back();
  const bool is_signal = lines.size() == 1;
  const Index task_pixels = is_signal ? kWholeRuns : width;
  const int64_t task_vectors =
      is_signal ? largest_divisor(conv.vectors(), kVectorsOfSignalTask) : conv.vectors();
  const Shape tasks = concatenated(
      lines, {is_signal ? ceildiv(width, kWholeRuns) : 1, conv.vectors() / task_vectors});
  kernel.loop("task", product(tasks), LoopKind::kParallel, [&](Index task) {
    const Indices place = delinearize(task, tasks);
    const Index piece = place[lines.size()];
    convolve_line(kernel, conv, operands, trimmed(place, 0, 2),
                  {piece * task_pixels, part_size(width, task_pixels, piece)},
                  {place.back() * task_vectors, task_vectors});
  });
}

}  // namespace

std::vector<KernelPlan> plan_direct_conv(const Node& node, const Target& target) {
  const Value weights = node.operands[1];
  if (!is_weight(weights)) return {};
  const bool is_exact = node.integer("groups") != 1 &&
                        product(trimmed(weights.shape(), 1)).value() <= kMostExactTerms;
  if (is_integer_contraction(node) ? !is_exact : compute_type(weights.dtype()) != DType::kF32) {
    return {};
  }
  const DirectConv conv{ConvGeometry::of(node), node.operands[0].shape(), weights.shape(),
                        node.result().shape(), target.lanes};
  if (!suits(conv)) return {};
  KernelPlan plan;
  plan.inputs[1].packing = conv.pack_weights(weights);
  plan.result_order = channels_last(weights.rank());
  plan.build = [&node, conv](KernelBuilder& kernel, Ports& ports) {
    build(kernel, ports, node, conv);
  };
  return {plan};
}

}  // namespace tecc::cpu
