#include "passes/state/keep_last.h"

#include <algorithm>
#include <ranges>

#include "ir/eval/weights.h"
#include "ir/graph/tensor_ops.h"
#include "ir/ops/ops.h"
#include "ir/ops/traits.h"
#include "passes/state/graph_editor.h"

namespace tecc {
namespace {

/// Where the positions lie in a tensor: `axis` is made of some outer size, `count` and `inner`.
struct Positions {
  int axis;
  Index count;
  Index inner = 1;

  bool operator==(const Positions&) const = default;
};

/// A node that computes only the last position.
struct Narrowing {
  std::vector<std::optional<Positions>> operands;  // nothing for one that has no positions
  std::optional<View> view;
};

Value take_last(Builder& builder, Value x, const Positions& positions) {
  const auto [axis, count, inner] = positions;
  const Index outer = x.dim(axis) == count ? 1 : *divide_exactly(x.dim(axis), count * inner);
  const auto with_axis = [&](const Shape& parts) {
    const Shape before = trimmed(x.shape(), 0, x.rank() - positions.axis);
    return concatenated(concatenated(before, parts), trimmed(x.shape(), positions.axis + 1));
  };
  const Value apart = reshape(builder, x, with_axis({outer, count, inner}));
  return reshape(builder, slice(builder, apart, axis + 1, count - 1, 1),
                 with_axis({outer * inner}));
}

/// Those whose step is `stride` elements of a dense tensor.
std::optional<Positions> find_positions(const Shape& shape, Index count, Index stride) {
  const Indices strides = dense_strides(shape);
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    const std::optional<Index> inner = divide_exactly(stride, strides[axis]);
    if (inner && divide_exactly(shape[axis], count * *inner)) return Positions{axis, count, *inner};
  }
  return std::nullopt;
}

std::optional<Narrowing> narrow_view(const Node& node, const Positions& positions) {
  View view = view_of(node);
  const Index count = positions.count;
  Index inner = positions.inner;
  Factor* own = nullptr;
  for (Factor& factor : std::views::reverse(view.dims[positions.axis])) {
    if (divide_exactly(factor.extent, count * inner)) {
      own = &factor;
      break;
    }
    const std::optional<Index> rest = divide_exactly(inner, factor.extent);
    if (!rest) return std::nullopt;
    inner = *rest;
  }
  if (own == nullptr || own->stride.lower_bound() < 0 || own->stride == 0) return std::nullopt;

  // Every other factor must step over all positions, or stay within one.
  const Index step = own->stride * inner;
  Index reach = view.offset + (inner - 1) * own->stride;
  for (Factor& factor : std::views::join(view.dims)) {
    if (&factor == own || factor.stride == 0 || factor.extent == 1) continue;
    if (const auto steps = divide_exactly(factor.stride, step * count)) {
      factor.stride = *steps * step;
    } else if (factor.stride.lower_bound() >= 0) {
      reach = reach + (factor.extent - 1) * factor.stride;
    } else {
      return std::nullopt;
    }
  }
  own->extent = *divide_exactly(own->extent, count);
  const auto source = find_positions(node.operands[0].shape(), count, step);
  if (!source || !always_at_most(reach + 1, step)) return std::nullopt;
  return Narrowing{{source}, view};
}

std::optional<Narrowing> narrow(const Node& node, const Positions& positions) {
  if (node.is("view")) return narrow_view(node, positions);
  const int from_end = node.result().rank() - positions.axis;
  // A product of two activations may be part of an attention, which must stay whole to be fused.
  const bool is_matmul = (node.is("matmul") || node.is("integer_matmul")) && from_end > 1 &&
                         is_weight(node.operands[1]);
  if (!is_matmul && !node.is("reduce") && !traits_of(node).is_pointwise) return std::nullopt;
  Narrowing narrowing;
  for (size_t k = 0; k < node.operands.size(); ++k) {
    const bool is_summed = is_matmul && k % 2 == 1 && from_end == 2;
    const bool has_positions = !is_summed && node.operands[k].dim(positions.axis) != 1;
    narrowing.operands.push_back(has_positions ? std::optional(positions) : std::nullopt);
  }
  return narrowing;
}

class LastKeeper : public GraphEditor {
 public:
  explicit LastKeeper(const Graph& graph) : GraphEditor(graph), graph_(graph) {}

  void cut(const Region& region, size_t result, int axis) {
    const Value value = region.results[result];
    if (value.dim(axis) == 1) return;
    if (const auto place = place_in_branches(region, value)) {
      for (const Region& branch : value.producer()->regions) cut(branch, *place, axis);
      return;
    }
    const Positions positions{axis, value.dim(axis)};
    cuts_[&region][result] = positions;
    if (std::ranges::count(users_of(value), nullptr) == 1) wanted_[value][nullptr] = positions;
    for (const auto& node : std::views::reverse(region.nodes)) try_narrowing(*node);
  }

  Graph rebuild() {
    for (const auto& parameter : graph_.main.parameters) {
      rewriting().new_values[Value(*parameter)] =
          builder().add_parameter(parameter->type, parameter->name);
    }
    Graph result{graph_.inputs, graph_.outputs, rebuild_main(graph_.main)};
    for (size_t k = 0; k < result.outputs.size(); ++k) {
      const Shape& shape = result.main.results[k].shape();
      if (shape != graph_.main.results[k].shape()) result.outputs[k].shape = shape;
    }
    return result;
  }

 private:
  void try_narrowing(const Node& node) {
    if (node.results.size() != 1 || !wanted_.contains(node.result())) return;
    const auto& by_user = wanted_[node.result()];
    const std::optional<Positions> positions = by_user.begin()->second;
    const auto agrees = [&](const Node* user) {
      return by_user.contains(user) && by_user.at(user) == positions;
    };
    if (!positions || !std::ranges::all_of(users_of(node.result()), agrees)) return;
    const std::optional<Narrowing> narrowing = narrow(node, *positions);
    if (!narrowing || !narrowings_.emplace(&node, *narrowing).second) return;
    for (size_t k = 0; k < node.operands.size(); ++k) {
      const std::optional<Positions>& own = narrowing->operands[k];
      const auto [entry, is_first] = wanted_[node.operands[k]].emplace(&node, own);
      if (entry->second != own) entry->second = std::nullopt;
    }
  }

  Value last_of(Value value, const std::optional<Positions>& positions) {
    const bool is_done = !positions || narrowings_.contains(value.producer());
    if (is_done) return rewriting()[value];
    require(builder(), less(Index(0), positions->count), "--last needs at least one position");
    return take_last(builder(), rewriting()[value], *positions);
  }

  std::optional<Values> edit(const Node& node) override {
    const auto found = narrowings_.find(&node);
    if (found == narrowings_.end()) return std::nullopt;
    const Narrowing& narrowing = found->second;
    Values operands;
    for (size_t k = 0; k < node.operands.size(); ++k) {
      operands.push_back(last_of(node.operands[k], narrowing.operands[k]));
    }
    if (narrowing.view) return Values{builder().view(operands[0], *narrowing.view)};
    return builder().append(node.op->name, operands, node.attributes);
  }

  Values finish(const Region& region) override {
    Values results = rewriting()[region.results];
    for (const auto& [result, positions] : cuts_[&region]) {
      builder().set_origin({}, region.results[result].name());
      results[result] = last_of(region.results[result], positions);
    }
    return results;
  }

  const Graph& graph_;
  std::map<const Region*, std::map<size_t, Positions>> cuts_;
  /// By user, or null for a region's result. Nothing where it needs all of the value.
  std::map<Value, std::map<const Node*, std::optional<Positions>>> wanted_;
  std::map<const Node*, Narrowing> narrowings_;
};

}  // namespace

Graph keep_last(const Graph& graph, const std::map<std::string, int64_t>& axes) {
  LastKeeper keeper(graph);
  for (const auto& [name, axis] : axes) {
    const auto output = std::ranges::find(graph.outputs, name, &TensorSpec::name);
    if (output == graph.outputs.end()) {
      refuse("--last: there is no output '", name, "'; the outputs are ",
             join(graph.outputs | std::views::transform(&TensorSpec::name)));
    }
    const int64_t rank = std::ssize(output->shape);
    if (axis < -rank || axis >= rank || output->type_bits < 8) {
      refuse("--last: the output '", name, "' of shape ", output->shape,
             output->type_bits < 8 ? " has packed elements" : cat(" has no axis ", axis));
    }
    keeper.cut(graph.main, output - graph.outputs.begin(), static_cast<int>((axis + rank) % rank));
  }
  return remove_dead_nodes(keeper.rebuild());
}

}  // namespace tecc
