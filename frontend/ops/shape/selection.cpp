// Ops that sort or filter, so that the data decides which elements, and often how many, remain.
#include <cmath>

#include "frontend/ops/common.h"
#include "frontend/ops/control/loops.h"
#include "frontend/ops/shape/irregular.h"

namespace tecc {
namespace {

/// The elements of `x` along its last axis at `places`, which are known to be in range.
Value take(Builder& builder, Value x, Value places) {
  return compute(builder, {x.dtype(), places.shape()}, [&](const Indices& at, const Reader& read) {
    return with_index(read(places, at), x.dim(-1),
                      [&](Index place) { return read(x, replaced(at, x.rank() - 1, place)); });
  });
}

Values import_top_k(const OnnxOp& op) {
  const int last = op.input(0).rank() - 1;
  const int axis = checked_axis(op.integer("axis"), last + 1);
  const Value x = move_axis(op, op.input(0), axis, last);
  const Index count =
      op.opset() < 10 ? positive(op, "k") : sizes_of(op, as_scalar(op, op.input(1)), "k")[0];
  require(op, less_equal(count, x.dim(last)),
          cat("the TopK node '", op.name(), "' asks for more elements than there are"));
  const Value places = argsort(op, x, count, op.integer("largest", 1) != 0);
  return {move_axis(op, take(op, x, places), last, axis), move_axis(op, places, last, axis)};
}

Value import_non_zero(const OnnxOp& op) {
  const Value x = op.input(0);
  const Value addresses = true_addresses(op, x, "nonzero_count");
  if (x.rank() == 0) return zeros(op, DType::kI64, {0, addresses.dim(0)});
  Values coordinates;
  for (int axis = 0; axis < x.rank(); ++axis) {
    coordinates.push_back(unary(op, addresses, [&](Expr address) {
      return with_index(address, product(x.shape()),
                        [&](Index place) { return delinearize(place, x.shape())[axis]; });
    }));
  }
  return stack(op, coordinates, 0);
}

/// The input and its axis. With no axis the input counts as flat.
std::pair<Value, int> along_optional_axis(const OnnxOp& op) {
  const Value x = op.input(0);
  if (!op.has("axis")) return {flatten(op, x), 0};
  return {x, checked_axis(op.integer("axis"), x.rank())};
}

Value import_compress(const OnnxOp& op) {
  const auto [x, axis] = along_optional_axis(op);
  return gather(op, x, true_addresses(op, op.input_of_rank(1, 1), "selected_count"), axis);
}

/// The lexicographic order of rows: stable sorts by each column, from the last to the first.
Value sort_rows(Builder& builder, Value rows) {
  const Index count = rows.dim(0);
  if (rows.dim(1) == 1) return argsort(builder, flatten(builder, rows), count, false);
  const auto sort_by_column = [&](Index trip, const Data& carried) {
    const Value order = carried[0].value;
    const Value keys = take(builder, pick(builder, rows, 1, rows.dim(1) - 1 - trip), order);
    return Trip{{Datum::tensor(take(builder, order, argsort(builder, keys, count, false)))}};
  };
  return build_loop(builder, rows.dim(1), {}, {Datum::tensor(iota(builder, count))},
                    sort_by_column)[0]
      .value;
}

/// For each place in `order`, 1 if its row differs from the one before.
Value mark_new_rows(const OnnxOp& op, Value rows, Value order) {
  const Value sorted = gather(op, rows, order, 0);
  return compute(op, order.type(), [&](const Indices& at, const Reader& read) {
    const Index column = make_variables({rows.dim(1)})[0];
    const Expr differs =
        !equal(read(sorted, {at[0], column}), read(sorted, {max(at[0] - 1, 0), column}));
    return is_zero(at[0]) || !is_zero(sum({column}, cast(DType::kI64, differs)));
  });
}

Value invert_order(Builder& builder, Value order) {
  return scatter(builder, "place", order, order, iota(builder, order.dim(0)), 0);
}

Values import_unique(const OnnxOp& op) {
  const auto [x, axis] = along_optional_axis(op);
  const Index total = x.dim(axis);
  const Value rows =
      reshape(op, move_axis(op, x, axis, 0), {total, product(erased(x.shape(), axis))});
  const Value order = sort_rows(op, rows);
  const Value is_new = mark_new_rows(op, rows, order);
  const Value starts = true_addresses(op, is_new, "unique_count");
  const Value sorted_groups =
      unary(op, cumulative(op, Fn::kAdd, is_new, 0), [](Expr count) { return count - 1; });
  Value firsts = take(op, order, starts);
  Value groups = take(op, sorted_groups, invert_order(op, order));
  Value counts = map(op, Fn::kSub, {pad(op, starts, {-1}, {1}, scalar(op, total)), starts});
  if (!op.flag("sorted")) {
    const Value by_appearance = argsort(op, firsts, firsts.dim(0), false);
    firsts = take(op, firsts, by_appearance);
    counts = take(op, counts, by_appearance);
    groups = take(op, invert_order(op, by_appearance), groups);
  }
  return {gather(op, x, firsts, axis), firsts, groups, counts};
}

/// The boxes in each class's order, as two lower and then two upper coordinates.
Value sorted_corners(const OnnxOp& op, Value boxes, Value order) {
  const TensorType type{DType::kF32, concatenated(order.shape(), {4})};
  return compute(op, type, [&](const Indices& at, const Reader& read) {
    return with_index(read(order, leading(at, 3)), boxes.dim(1), [&](Index box) {
      const Expr a = read(boxes, {at[0], box, mod(at[3], 2)});
      const Expr b = read(boxes, {at[0], box, mod(at[3], 2) + 2});
      const Expr is_lower = less(at[3], Index(2));
      if (op.flag("center_point_box")) return select(is_lower, a - b / 2, a + b / 2);
      return select(is_lower, min(a, b), max(a, b));
    });
  });
}

/// Few of a detector's boxes pass its threshold. Only as many are sorted as do in the fullest
/// class.
Value order_of_best(const OnnxOp& op, Value scores, Value threshold) {
  const Value passes = convert(op, map(op, Fn::kLess, {threshold, scores}), DType::kI32);
  const Value fullest = reduce(op, Fn::kMax, reduce(op, Fn::kAdd, passes, {2}), {0, 1});
  const Value most =
      map(op, DType::kI64, {fullest}, [](const Exprs& in) { return max(in[0], like(in[0], 0)); });
  const Index count = min(sizes_of(op, as_scalar(op, most), "candidate_count")[0], scores.dim(2));
  const Value passing = map(op, scores.dtype(), {threshold, scores}, [](const Exprs& in) {
    return select(less(in[0], in[1]), in[1], like(in[1], -INFINITY));
  });
  return argsort(op, passing, count, true);
}

Value import_non_max_suppression(const OnnxOp& op) {
  const Value scores = op.input_of_rank(1, 3);
  const Index rows = scores.dim(0) * scores.dim(1);
  const Value boxes = require_shape(op, op.input(0), {scores.dim(0), scores.dim(2), 4});
  const auto setting = [&](int input, DType dtype) {
    return op.has_input(input) ? as_scalar(op, op.input(input)) : zeros(op, dtype, {});
  };
  const Value order = op.has_input(4) ? order_of_best(op, scores, setting(4, DType::kF32))
                                      : argsort(op, scores, scores.dim(2), true);
  const Shape& slots = order.shape();
  const Index count = slots[2];
  const Value candidates =
      op.has_input(4) ? map(op, Fn::kLess, {setting(4, DType::kF32), take(op, scores, order)})
                      : filled(op, boolean(true), slots);
  const Values operands{reshape(op, sorted_corners(op, boxes, order), {rows, count, 4}),
                        reshape(op, candidates, {rows, count}), setting(3, DType::kF32),
                        setting(2, DType::kI64)};
  const Value kept = reshape(op, op.builder().add("suppress", operands)[0], slots);
  const Value addresses =
      true_addresses(op, unary(op, kept, [](Expr place) { return place + 1; }), "box_count");
  return compute(
      op, {DType::kI64, {addresses.dim(0), 3}}, [&](const Indices& at, const Reader& read) {
        return with_index(read(addresses, {at[0]}), rows * count, [&](Index address) {
          const Indices slot = delinearize(address, slots);
          const Expr box = with_index(read(kept, slot), count, [&](Index rank) {
            return read(order, replaced(slot, 2, rank));
          });
          return select(is_zero(at[1]), slot[0], select(equal(at[1], Index(1)), slot[1], box));
        });
      });
}

}  // namespace

Importers selection_importers() {
  return {{"Compress", import_compress},
          {"NonMaxSuppression", import_non_max_suppression},
          {"NonZero", import_non_zero},
          {"TopK", import_top_k},
          {"Unique", import_unique}};
}

}  // namespace tecc
