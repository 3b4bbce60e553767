#include "passes/plan/fused_graph.h"

#include <algorithm>

namespace tecc {

const Member* Group::member_for(Value value) const {
  const auto found = std::ranges::find(members, value.producer(), &Member::node);
  return found == members.end() ? nullptr : &*found;
}

Expr Expander::read(Value value, const Indices& indices) {
  return read_place(value, {indices, linearize(indices, value.shape())});
}

Expr Expander::compute(const Node& node, const Indices& indices) {
  return replace_operands(node.op->compute(node, indices), [&](int operand, const Indices& at) {
    return read(node.operands[operand], at);
  });
}

Expr Expander::read_place(Value value, const Place& place) {
  const Node* node = value.producer();
  const DType type = compute_type(value.dtype());
  if (product(value.shape()) == 0) return literal(type, 0);  // such a read never runs
  if (is_data(value) && product(value.shape()) == 1) {
    return constant_expr(type, tensor_of(*node).at(0));
  }
  if (!fused_.inlined.contains(node) || (has_copy_ && has_copy_(value))) {
    return cast(type, read_stored_(value, place));
  }
  if (!known_.contains(value)) expanded_.push_back(node);
  Expr& element = known_[value][place.indices];
  if (element.exists()) return element;
  if (!node->is("view")) return element = compute(*node, place.indices);
  const Value source = node->operands[0];
  const View& view = view_of(*node);
  return element = read_place(source, {view.source_indices(place.indices, source.shape()),
                                       view.address(place.indices)});
}

}  // namespace tecc
