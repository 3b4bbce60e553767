#include "codegen/cpu/skip_padding.h"

#include <algorithm>

#include "ir/graph/tensor_ops.h"
#include "ir/ops/ops.h"
#include "passes/graph/rewrite_graph.h"

namespace tecc::cpu {
namespace {

constexpr int64_t kMostTaps = 27;
// With fewer, storing and adding the parts costs more than multiplying zeros.
constexpr int64_t kLeastChannels = 64;
constexpr double kMostUsefulShare = 0.7;

/// The outputs for which a tap lies inside the image.
struct Reach {
  Indices tap;
  Indices first;
  Shape counts;

  int64_t size() const { return product(counts).value(); }
};

/// By rising size, so that the sum can be the epilogue of the last.
std::vector<Reach> reaches_of(const Node& conv) {
  const ConvGeometry geometry = ConvGeometry::of(conv);
  const Shape window = trimmed(conv.operands[1].shape(), 2);
  std::vector<Reach> reaches;
  for (int64_t number = 0; number < product(window).value(); ++number) {
    Reach reach{delinearize(number, window)};
    const Indices starts = geometry.input_position(Indices(window.size()), reach.tap);
    for (int axis = 0; axis < std::ssize(window); ++axis) {
      const Index stride = geometry.strides[axis];
      const Index end = ceildiv(conv.operands[0].dim(axis + 2) - starts[axis], stride);
      reach.first.push_back(max(ceildiv(-starts[axis], stride), 0));
      reach.counts.push_back(max(min(end, conv.result().dim(axis + 2)) - reach.first.back(), 0));
    }
    if (reach.size() > 0) reaches.push_back(reach);
  }
  std::ranges::stable_sort(reaches, {}, &Reach::size);
  return reaches;
}

bool mostly_reads_padding(const Node& node) {
  if (!node.is("conv") || node.result().dtype() != DType::kF32) return false;
  const ConvGeometry geometry = ConvGeometry::of(node);
  const Shape window = trimmed(node.operands[1].shape(), 2);
  const Shape image = trimmed(node.operands[0].shape(), 2);
  const bool is_known = static_dims(concatenated(image, node.operands[1].shape())).has_value();
  if (!is_known || geometry.groups != 1 || product(geometry.dilations) == 1 ||
      product(window).value() > kMostTaps || node.operands[1].dim(1).value() < kLeastChannels) {
    return false;
  }
  double useful = 0;
  for (const Reach& reach : reaches_of(node)) useful += static_cast<double>(reach.size());
  const int64_t all = (product(window) * product(trimmed(node.result().shape(), 2))).value();
  return useful > 0 && useful < kMostUsefulShare * static_cast<double>(all);
}

Value convolve_tap(Builder& builder, const Node& conv, Values operands, const Reach& reach) {
  const ConvGeometry geometry = ConvGeometry::of(conv);
  const Indices starts = geometry.input_position(reach.first, reach.tap);
  for (int axis = 0; axis < std::ssize(starts); ++axis) {
    operands[0] = slice(builder, operands[0], axis + 2, starts[axis], reach.counts[axis],
                        geometry.strides[axis]);
    operands[1] = slice(builder, operands[1], axis + 2, reach.tap[axis], 1);
  }
  const Indices ones(starts.size(), 1);
  const Indices zeros(starts.size(), 0);
  Attributes attributes = ConvGeometry{ones, ones, zeros, zeros}.attributes();
  attributes.insert(conv.attributes.begin(), conv.attributes.end());
  return builder.add("conv", operands, attributes)[0];
}

}  // namespace

Graph skip_padding(const Graph& graph) {
  bool has_work = false;
  for_each_node(graph.main, [&](const Node& node) { has_work |= mostly_reads_padding(node); });
  if (!has_work) return graph;

  return rewrite_graph(graph, [](Rewriting& rewriting, const Node& node) -> std::optional<Values> {
    if (!mostly_reads_padding(node)) return std::nullopt;
    const auto add_parts = [&](const Indices& at, const Reader& read) {
      const Expr zero = literal(DType::kF32, 0);
      Expr total = zero;
      for (const Reach& reach : reaches_of(node)) {
        const Value part = convolve_tap(rewriting.builder, node, rewriting[node.operands], reach);
        Indices place = at;
        for (size_t axis = 2; axis < at.size(); ++axis)
          place[axis] = at[axis] - reach.first[axis - 2];
        total = total + if_then_else(in_bounds(place, part.shape()), read(part, place), zero);
      }
      return total;
    };
    return Values{compute(rewriting.builder, node.result().type(), add_parts)};
  });
}

}  // namespace tecc::cpu
