#include "passes/plan/packed_tables.h"

#include <algorithm>

#include "ir/eval/weights.h"
#include "ir/loop/sweeps.h"
#include "ir/ops/ops.h"

namespace tecc {
namespace {

// A packed row is scattered over memory, so reading it must save something worthwhile.
constexpr int64_t kLeastTableElements = 1 << 16;

std::optional<Indices> operand_indices(Value operand, const Place& place) {
  if (!is_produced_by(operand, "view")) return place.indices;
  const Node& view = *operand.producer();
  return view_of(view).invert(place.address, product(view.operands[0].shape()));
}

bool is_looked_up(Value table, const Users& users) {
  return std::ranges::any_of(users.at(table), [&](const Node* node) {
    if (node != nullptr && node->is("view")) return is_looked_up(node->result(), users);
    return node != nullptr && node->is("compute") &&
           contains(node->attribute<Expr>("body"), ExprKind::kLet);
  });
}

bool is_exact(const Packing& packing, Value table) {
  const DType type = packing.dtype;
  return packing.code_bits != 0 || type == table.dtype() || type == compute_type(table.dtype()) ||
         type == exact_float_type(table) ||
         (type != compute_type(type) && is_exact_in(type, table));
}

bool can_serve_lookups(Value operand, const Packing& packing, const Users& users) {
  const Value table = strip_views(operand);
  const Value source = operand == table ? table : operand.producer()->operands[0];
  const Indices at = make_variables(table.shape());
  return packing.indices_of && source == table &&
         product(table.shape()).value() >= kLeastTableElements && is_looked_up(table, users) &&
         is_exact(packing, table) && operand_indices(operand, {at, linearize(at, table.shape())});
}

}  // namespace

Expr PackedTable::read(const Buffer* packed, const Place& place) const {
  const auto indices = operand_indices(operand, place);
  if (!indices) internal_error("the view of '", operand.name(), "' has no inverse");
  const Indices at = packing->indices_of(*indices);
  const Shape shape = extents_of(packing->axes);
  const int bits = packing->code_bits;
  if (bits == 0) return load(packed, linearize(at, shape));
  const Expr word = load(packed, linearize(trimmed(at, 0, 1), shape));
  return bitwise_and(shift_right(word, cast(word.type(), at.back() * bits)),
                     integer_literal(word.type(), (1 << bits) - 1));
}

std::map<Value, PackedTable> find_packed_tables(const Graph& graph, const FusedGraph& fused) {
  const Users users = find_users(graph.main);
  std::map<Value, PackedTable> tables;
  for (const Group& group : fused.groups) {
    for (const auto& [number, port] : group.plan.inputs) {
      if (!port.packing) continue;
      const Value operand = group.root().operands.at(number);
      if (!can_serve_lookups(operand, *port.packing, users)) continue;
      tables.emplace(strip_views(operand), PackedTable{operand, &*port.packing});
    }
  }
  return tables;
}

}  // namespace tecc
