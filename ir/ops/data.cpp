// Ops that hold, move, map and reduce elements.
#include <algorithm>

#include "ir/ops/ops.h"

namespace tecc {
namespace {

using Types = std::vector<TensorType>;

DType dtype_attribute(const Node& node) {
  const auto type = dtype_named(node.attribute<std::string>("dtype"));
  if (!type) refuse("'", node.attribute<std::string>("dtype"), "' is no type");
  return *type;
}

int axis_of(Index axis, Value operand) {
  if (axis.value() < 0 || axis.value() >= operand.rank()) {
    refuse("a tensor of rank ", operand.rank(), " has no axis ", axis);
  }
  return static_cast<int>(axis.value());
}

void check_body(const Node& node, bool reads_have_indices) {
  const Expr body = node.attribute<Expr>("body");
  if (body.type() != compute_type(dtype_attribute(node))) {
    refuse("a body of type ", body.type(), " cannot give ", dtype_attribute(node));
  }
  visit(body, [&](Expr part) {
    if (part->kind != ExprKind::kOperand) return;
    if (part->number >= node.operands.size()) refuse("there is no operand ", part->number);
    const Value operand = node.operands[part->number];
    const size_t rank = reads_have_indices ? operand.rank() : 0;
    if (part.type() != compute_type(operand.dtype()) || part->indices.size() != rank) {
      refuse(part, " cannot read an operand of type ", operand.type());
    }
  });
}

/// constant() value: data that is known when compiling.
OpDef constant_op() {
  return {"constant", [](const Node& node) { return Types{tensor_of(node).type()}; }, nullptr,
          [](const Node& node, const std::vector<Tensor>&, std::vector<Tensor>& results) {
            results[0] = tensor_of(node);
          }};
}

/// symbolic() dtype shape elements: a small tensor whose elements depend only on symbols.
OpDef symbolic_op() {
  const auto infer = [](const Node& node) {
    const Shape& shape = node.attribute<Indices>("shape");
    const auto count = static_cast<int64_t>(node.attribute<Exprs>("elements").size());
    if (count == 0 || product(shape) != count) refuse(count, " elements do not fill ", shape);
    return Types{{dtype_attribute(node), shape}};
  };
  const auto compute = [](const Node& node, const Indices& at) {
    const auto& elements = node.attribute<Exprs>("elements");
    const Index address = linearize(at, node.result().shape());
    Expr value = elements.back();
    for (auto k = static_cast<int64_t>(elements.size()) - 2; k >= 0; --k) {
      value = select(equal(address, Index(k)), elements[k], value);
    }
    return value;
  };
  return {"symbolic", infer, compute};
}

/// map(operands...) dtype body: a pointwise function. Sizes that are the constant 1 broadcast.
OpDef map_op(std::string name = "map") {
  const auto infer = [](const Node& node) {
    expect_operands(node, 1, SIZE_MAX);
    check_body(node, false);
    std::vector<Shape> shapes;
    for (const Value operand : node.operands) shapes.push_back(operand.shape());
    return Types{{dtype_attribute(node), common_shape(shapes)}};
  };
  const auto compute = [](const Node& node, const Indices& at) {
    return replace_operands(node.attribute<Expr>("body"), [&](int operand, const Indices&) {
      return node.in(operand, broadcast_indices(at, node.operands[operand].shape()));
    });
  };
  return {std::move(name), infer, compute};
}

/// compute(operands...) dtype axes body: any function of the variables `axes`.
OpDef compute_op() {
  const auto infer = [](const Node& node) {
    check_body(node, true);
    Shape shape;
    for (const Index axis : node.attribute<Indices>("axes")) {
      const Atom* atom = as_atom(axis);
      const bool is_variable = atom != nullptr && atom->kind == AtomKind::kVariable;
      if (axis != 0 && !is_variable) refuse("the axis ", axis, " is no variable");
      shape.push_back(axis == 0 ? 1 : axis.extent());
    }
    return Types{{dtype_attribute(node), shape}};
  };
  const auto compute = [](const Node& node, const Indices& at) {
    const auto& axes = node.attribute<Indices>("axes");
    Substitution position;
    for (size_t axis = 0; axis < axes.size(); ++axis) position[axes[axis]] = at[axis];
    return substitute(node.attribute<Expr>("body"), position);
  };
  return {"compute", infer, compute};
}

/// view(x) view: the elements of x, addressed in another way.
OpDef view_op() {
  const auto infer = [](const Node& node) {
    expect_operands(node, 1, 1);
    return Types{{node.operands[0].dtype(), view_of(node).shape()}};
  };
  const auto compute = [](const Node& node, const Indices& at) {
    return node.in(0, view_of(node).source_indices(at, node.operands[0].shape()));
  };
  return {"view", infer, compute};
}

/// Chooses among the operands from `first` to `last` by halving, so that depth stays small.
Expr concat_element(const Node& node, Indices at, int first, int last) {
  if (first == last) return node.in(first, at);
  const auto axis = static_cast<int>(node.integer("axis"));
  const int middle = (first + last) / 2;
  Index boundary = 0;
  for (int part = first; part <= middle; ++part) {
    boundary = boundary + node.operands[part].dim(axis);
  }
  const Expr is_before = less(at[axis], boundary);
  const Expr before = concat_element(node, at, first, middle);
  at[axis] = at[axis] - boundary;
  return if_then_else(is_before, before, concat_element(node, at, middle + 1, last));
}

/// concat(parts...) axis
OpDef concat_op() {
  const auto infer = [](const Node& node) {
    expect_operands(node, 1, SIZE_MAX);
    TensorType type = node.operands[0].type();
    const int axis = axis_of(node.attribute<Index>("axis"), node.operands[0]);
    Index total = 0;
    for (const Value part : node.operands) {
      if (part.rank() > axis) type.shape[axis] = part.dim(axis);
      if (part.type() != type) {
        refuse("cannot join ", node.operands[0].type(), " and ", part.type());
      }
      total = total + part.dim(axis);
    }
    type.shape[axis] = total;
    return Types{type};
  };
  const auto compute = [](const Node& node, const Indices& at) {
    return concat_element(node, at, 0, static_cast<int>(node.operands.size()) - 1);
  };
  return {"concat", infer, compute};
}

/// reduce(x) axes combiner: the reduced axes keep size 1. The result has x's compute type.
OpDef reduce_op() {
  const auto infer = [](const Node& node) {
    expect_operands(node, 1, 1);
    const Value x = node.operands[0];
    if (!function_named(node.attribute<std::string>("combiner"))) refuse("unknown combiner");
    Shape shape = x.shape();
    for (const Index axis : node.attribute<Indices>("axes")) shape[axis_of(axis, x)] = 1;
    return Types{{compute_type(x.dtype()), shape}};
  };
  const auto compute = [](const Node& node, Indices at) {
    const Indices sweep = make_variables(node.operands[0].shape(), "r");
    Indices variables;
    for (const Index axis : node.attribute<Indices>("axes")) {
      variables.push_back(at[axis.value()] = sweep[axis.value()]);
    }
    const auto combiner = function_named(node.attribute<std::string>("combiner"));
    return reduce(combiner.value_or(Fn::kAdd), variables, node.in(0, at));
  };
  return {"reduce", infer, compute};
}

}  // namespace

std::vector<Op> data_ops() {
  return {{constant_op(), {.execution = Execution::kData}},
          {symbolic_op(), {.execution = Execution::kInlined}},
          {map_op(), {.is_pointwise = true}},
          // See quantized.h.
          {map_op("quantize"), {.is_pointwise = true}},
          {map_op("dequantize"), {.is_pointwise = true, .widens = true}},
          {compute_op()},
          {view_op(), {.execution = Execution::kInlined, .only_moves_elements = true}},
          {concat_op(), {.only_moves_elements = true, .reads_elements_once = true}},
          {reduce_op(), {.reads_elements_once = true}}};
}

}  // namespace tecc
