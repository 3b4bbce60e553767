#include "ir/ops/ops.h"

#include "ir/ops/state.h"

namespace tecc {
namespace {

using OpTable = std::map<std::string, Op, std::less<>>;

OpTable& op_table() {
  static OpTable* const table = [] {
    auto* ops = new OpTable;
    for (const auto& family :
         {data_ops(), linear_ops(), quantized_ops(), control_ops(), irregular_ops(), state_ops()}) {
      for (const Op& op : family) ops->emplace(op.name, op);
    }
    return ops;
  }();
  return *table;
}

}  // namespace

void register_op(OpDef op) {
  const std::string name = op.name;
  if (!op.infer) refuse("the op '", name, "' has no shape rule");
  if (!op_table().emplace(name, Op{std::move(op)}).second)
    refuse("the op '", name, "' exists already");
}

const OpDef* find_op(std::string_view name) {
  const auto found = op_table().find(name);
  return found == op_table().end() ? nullptr : &found->second;
}

Indices broadcast_indices(const Indices& indices, const Shape& operand_shape) {
  Indices result = indices;
  for (size_t axis = 0; axis < result.size(); ++axis) {
    if (operand_shape.at(axis) == 1) result[axis] = 0;
  }
  return result;
}

Shape common_shape(const std::vector<Shape>& shapes) {
  Shape common = shapes.at(0);
  for (const Shape& shape : shapes) {
    if (shape.size() != common.size()) refuse("the shapes ", shapes, " differ in rank");
    for (size_t axis = 0; axis < common.size(); ++axis) {
      if (common[axis] == 1) common[axis] = shape[axis];
      if (shape[axis] != 1 && shape[axis] != common[axis]) {
        refuse("the shapes ", shapes, " do not broadcast");
      }
    }
  }
  return common;
}

void expect_operands(const Node& node, size_t least, size_t most) {
  if (node.operands.size() < least || node.operands.size() > most) {
    refuse(node.op->name, " cannot take ", node.operands.size(), " operands");
  }
}

Expr in_bounds(const Indices& indices, const Shape& shape) {
  Expr inside = boolean(true);
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    inside = inside && in_range(indices[axis], shape.at(axis));
  }
  return inside;
}

}  // namespace tecc
