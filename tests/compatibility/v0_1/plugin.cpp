// A plugin as it could be written against the first release. It uses every public function.
#include "tecc/plugin.h"

using namespace tecc;

namespace {

std::vector<TensorType> infer(const Node& node) {
  const Value x = node.operands.at(0);
  if (x.rank() != 2 || x.dtype() != DType::kF32) refuse("expected a matrix, not ", x.type());
  return {{x.dtype(), {x.dim(0), 1}}};
}

Expr compute(const Node& node, const Indices& at) {
  const Index k = Index::variable("k", node.operands[0].dim(-1));
  const Expr x = node.in(0, {at[0], k});
  return sum({k}, x * x) * node.attribute<Expr>("scale");
}

Value energy(Builder& builder, Value x, double scale) {
  return add_node(builder, "energy", {x}, {{"scale", literal(DType::kF32, scale)}});
}

Values import_energy(const ImportedNode& node) {
  const double scale = node.has_attribute("scale") ? node.number("scale") : 1;
  return {energy(node.builder(), node.input(0), scale)};
}

Value match_sum_of_squares(Match& match) {
  const Node& root = match.root();
  if (!root.is("reduce") || root.attribute<std::string>("combiner") != "add" ||
      root.attribute<Indices>("axes") != Indices{1}) {
    return {};
  }
  const Node* square = match.take(root.operands[0], "map");
  if (square == nullptr || !is_pointwise(*square, Fn::kMul)) return {};
  const Value x = square->operands[0];
  return square->operands[1] == x ? energy(match.builder(), x, 1) : Value();
}

void schedule_energy(Schedule& schedule) {
  const Stage out = schedule.output();
  const Stage total = schedule.reduction(0);
  total.compute_at(out.axis(0));
  if (schedule.target().device == Device::kCpu) {
    out.parallel(out.axis(0));
    total.vectorize(total.reduce_axis(0));
  } else {
    out.bind(out.axis(0), GpuAxis::kBlockX);
    total.bind(total.split(total.reduce_axis(0), 32).second, GpuAxis::kThreadX);
  }
}

bool is_one_matrix(const Node& node, const Target& /*target*/) {
  return node.result().rank() == 2;
}

void schedule_product(Schedule& schedule) {
  const Stage out = schedule.output();
  const Stage total = schedule.cache_write(out, Memory::kLocal);
  const auto [tile_row, row] = out.split(out.axis(0), 4);
  const auto [tile_column, column] = out.split(out.axis(1), schedule.target().lanes);
  out.reorder({tile_row, tile_column, row, column});
  const Loop tile = out.fuse({tile_row, tile_column});
  out.parallel(tile);
  out.vectorize(column);
  total.compute_at(tile);
  total.reorder({total.reduce_axis(0), total.axis(0), total.axis(1)});
  total.unroll(total.axis(0));
  total.vectorize(total.axis(1));
  schedule.cache_read(1, Memory::kLocal).compute_at(tile);
}

}  // namespace

// The rest need only compile and link.

std::string use_indices(Index a) {
  const Index b = Index::symbol("b", 1, kUnbounded);
  const Index c = max(min(floordiv(a, b) + mod(a, b), ceildiv(-a, b)), product({a - b, a * b}));
  return cat(c, c.constant().value_or(c.value()), c.lower_bound(), c.upper_bound(), b.name(),
             a.extent(), always_at_most(a, b), join(Shape{a, b}, "x"), format_number(0.5));
}

Exprs use_expressions(Expr a, Index extent) {
  const Expr b = integer_literal(compute_type(a.type()), byte_size(DType::kBF16));
  const Expr holds = (equal(a, b) || less(a, b)) && !less_equal(a, b) && in_range(a, extent);
  const auto same = [](Index index) { return Expr(index); };
  if (!a.exists() || is_float(a.type()) || is_signed_integer(a.type())) refuse(to_string(a));
  return {select(holds, min(a + b, a - b), max(a / b, -a)),
          if_then_else(holds, cast(DType::kU8, a), fault(DType::kU8, "bad")),
          call(Fn::kErf, {bitcast(DType::kF32, a)}),
          reduce(Fn::kMax, {extent}, a),
          with_index(a, extent, same),
          with_checked_index(a, extent, "out of range", same)};
}

Values use_tensors(const ImportedNode& node) {
  Builder& builder = node.builder();
  const Value x = require_shape(builder, node.input(0), {node.integer("rows"), node.opset()});
  require(builder, less(x.dim(0), x.shape().back()), node.text("message"));
  if (node.has_input(1) || node.integers("a").size() != node.numbers("b").size()) {
    throw UserError(cat(x.name(), x.producer()->origins, x.producer()->integer("axis")));
  }
  return {transpose(builder, reshape(builder, x, {1, x.dim(0)}), {1, 0}),
          broadcast_to(builder, convert(builder, x, DType::kF16), x.shape()),
          map(builder, DType::kF64, {x}, [](const Exprs& elements) { return elements[0]; }),
          reduce(builder, Fn::kAdd, map(builder, Fn::kTanh, {x}), {0}), matmul(builder, x, x)};
}

std::string use_schedules(Schedule& schedule) {
  const Stage out = schedule.output();
  const Stage parts = schedule.rfactor(out, out.split_into(out.loops().back(), 2).first);
  parts.store_in(Memory::kShared);
  schedule.cache_read(parts, Memory::kLocal).compute_inline();
  const Target& target = schedule.target();
  return cat(schedule.node().op->name, target.device, target.precision, target.archs,
             target.vector_registers, target.l1_bytes, target.l2_bytes, target.features);
}

TECC_PLUGIN(plugin) {
  plugin.add_op({"energy", infer, compute});
  plugin.add_importer("frozen", "Energy", import_energy);
  plugin.add_pattern(match_sum_of_squares);
  for (const Device device : {Device::kCpu, Device::kCuda}) {
    plugin.add_implementation({cat("frozen.", device), "energy", device, 100, {}, schedule_energy});
  }
  plugin.add_implementation({.name = "frozen.product",
                             .op = "matmul",
                             .device = Device::kCpu,
                             .priority = 100,
                             .condition = is_one_matrix,
                             .schedule = schedule_product});
}
