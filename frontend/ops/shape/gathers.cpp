// Ops that read at positions which come from data.
#include "frontend/ops/common.h"

namespace tecc {
namespace {

Value import_gather(const OnnxOp& op) {
  const Value x = op.input(0);
  return gather(op, x, op.input(1), checked_axis(op.integer("axis"), x.rank()));
}

Value import_gather_elements(const OnnxOp& op) {
  const Value x = op.input(0);
  const Value positions = op.input_of_rank(1, x.rank());
  const int axis = checked_axis(op.integer("axis"), x.rank());
  for (int other = 0; other < x.rank(); ++other) {
    if (other != axis) {
      require(op, less_equal(positions.dim(other), x.dim(other)), index_message(op));
    }
  }
  return compute(op, {x.dtype(), positions.shape()}, [&](const Indices& at, const Reader& read) {
    return with_position(read(positions, at), x.dim(axis), index_message(op),
                         [&](Index chosen) { return read(x, replaced(at, axis, chosen)); });
  });
}

Value import_gather_nd(const OnnxOp& op) {
  const Value x = op.input(0);
  const Value tuples = op.input_of_rank(1, 1, kMostAxes);
  const int batch = checked_axis(op.integer("batch_dims", 0), tuples.rank());
  if (tuples.dim(-1).value() > x.rank() - batch) {
    refuse("an index has more entries than there are axes");
  }
  const int depth = batch + static_cast<int>(tuples.dim(-1).value());
  for (int axis = 0; axis < batch; ++axis) {
    require(op, equal(tuples.dim(axis), x.dim(axis)), "the batch sizes of GatherND differ");
  }
  const int outer = tuples.rank() - 1;
  const Shape shape = concatenated(leading(tuples.shape(), outer), trimmed(x.shape(), depth));
  return compute(op, {x.dtype(), shape}, [&](const Indices& at, const Reader& read) {
    const std::function<Expr(const Indices&)> descend = [&](const Indices& chosen) {
      const auto axis = static_cast<int>(chosen.size());
      if (axis == depth) return read(x, concatenated(chosen, trimmed(at, outer)));
      const Expr position = read(tuples, concatenated(leading(at, outer), {axis - batch}));
      return with_position(position, x.dim(axis), index_message(op),
                           [&](Index next) { return descend(concatenated(chosen, {next})); });
    };
    return descend(leading(at, batch));
  });
}

Value import_one_hot(const OnnxOp& op) {
  const Value positions = convert(op, op.input(0), DType::kI64);
  const Index depth = max(integer_of(op, op.input(1), "depth", 1), 1);
  const Value values = reshape(op, op.input(2), {2});
  const int rank = positions.rank() + 1;
  const int axis = checked_axis(op.integer("axis"), rank);
  const Value hot = pick(op, values, 0, 1);
  const Value cold = pick(op, values, 0, 0);
  const TensorType type{values.dtype(), inserted(positions.shape(), axis, depth)};
  return compute(op, type, [&](const Indices& at, const Reader& read) {
    const Expr given = read(positions, erased(at, axis));
    const Expr is_from_end = boolean(op.opset() >= 11) && is_negative(given);
    const Expr position = select(is_from_end, given + Expr(depth), given);
    return select(equal(position, at[axis]), read(hot, {}), read(cold, {}));
  });
}

Value import_reverse_sequence(const OnnxOp& op) {
  const Value x = op.input_of_rank(0, 2, kMostAxes);
  const Axes axes = checked_axes({op.integer("time_axis"), op.integer("batch_axis")}, 2);
  const int time = axes[0];
  const Value lengths = require_shape(op, op.input(1), {x.dim(axes[1])});
  return compute(op, x.type(), [&](const Indices& at, const Reader& read) {
    const Expr length = cast(DType::kI64, read(lengths, {at[axes[1]]}));
    const Expr is_reversed = less(at[time], length) || is_negative(length);
    const Expr source = select(is_reversed, length - 1 - at[time], at[time]);
    return with_checked_index(source, x.dim(time), index_message(op),
                              [&](Index step) { return read(x, replaced(at, time, step)); });
  });
}

Value import_tensor_scatter(const OnnxOp& op) {
  const Value cache = op.input(0);
  const int axis = checked_axis(op.integer("axis"), cache.rank());
  const Index length = op.input_of_rank(1, cache.rank()).dim(axis);
  const Index capacity = cache.dim(axis);
  const Value update = require_shape(op, op.input(1), replaced(cache.shape(), axis, length));
  require(op, less_equal(length, capacity), "an update is longer than its cache");
  const Value starts = op.has_input(2) ? require_shape(op, op.input(2), {cache.dim(0)})
                                       : zeros(op, DType::kI64, {cache.dim(0)});
  const bool is_circular = op.choice("mode", {"linear", "circular"}) == "circular";
  return compute(op, cache.type(), [&](const Indices& at, const Reader& read) {
    Expr start = read(starts, {at[0]});
    if (is_circular) start = call(Fn::kRem, {start, capacity});
    const Index start_count = is_circular ? capacity : capacity - length + 1;
    return with_checked_index(start, start_count, index_message(op), [&](Index first) {
      const Index offset = is_circular ? mod(at[axis] - first, capacity) : at[axis] - first;
      const Expr written = read(update, replaced(at, axis, offset));
      return if_then_else(in_range(offset, length), written, read(cache, at));
    });
  });
}

}  // namespace

Importers gather_importers() {
  return {
      {"Gather", import_gather},
      {"GatherElements", import_gather_elements},
      {"GatherND", import_gather_nd},
      {"OneHot", import_one_hot},
      {"ReverseSequence", import_reverse_sequence},
      {"TensorScatter", import_tensor_scatter},
  };
}

}  // namespace tecc
