// Determinants and inverses, by Gaussian elimination with row pivoting.
#include "frontend/ops/contrib/contrib.h"
#include "frontend/ops/control/loops.h"
#include "frontend/ops/shape/irregular.h"
#include "frontend/ops/shape/slices.h"
#include "frontend/shape_limits.h"

namespace tecc {
namespace {

/// The input as [count, size, size], in its compute type.
Value square_matrices(const OnnxOp& op) {
  const Value x = op.input_of_rank(0, 2, kMostAxes);
  const Shape batch = trimmed(x.shape(), 0, 2);
  const Index size = x.dim(-1);
  const Value square = require_shape(op, widened(op, x), concatenated(batch, {size, size}));
  return reshape(op, square, {product(batch), size, size});
}

/// For each matrix, the row from the diagonal down that is largest in `column`.
Value choose_pivots(Builder& builder, Value a, Index column) {
  const Value magnitudes = map(
      builder, a.dtype(), {pick(builder, a, 2, column), iota(builder, a.dim(1))},
      [&](const Exprs& in) { return select(less(in[1], column), like(in[0], -1), abs(in[0])); });
  return argsort(builder, magnitudes, 1, true);
}

/// Swaps the pivot's row onto the diagonal, scales it to 1 there, and clears the rest of `column`.
Value eliminate(Builder& builder, Value a, Index column, Value pivots) {
  return compute(builder, a.type(), [&](const Indices& at, const Reader& read) {
    return with_index(read(pivots, {at[0], 0}), a.dim(1), [&](Index pivot) {
      const auto entry = [&](Index k) {
        return select(equal(at[1], pivot), read(a, {at[0], column, k}), read(a, {at[0], at[1], k}));
      };
      const Expr divisor = read(a, {at[0], pivot, column});
      const Expr in_pivot_row = read(a, {at[0], pivot, at[2]});
      // A singular matrix stays finite, so that its determinant is 0.
      const Expr factor = select(is_zero(divisor), divisor, entry(column) / divisor);
      return select(equal(at[1], column), in_pivot_row / divisor,
                    entry(at[2]) - factor * in_pivot_row);
    });
  });
}

Value import_det(const OnnxOp& op) {
  const Value matrices = square_matrices(op);
  const Value ones = filled(op, literal(matrices.dtype(), 1), {matrices.dim(0)});
  const auto step = [&](Index column, const Data& carried) {
    const Value a = carried[0].value;
    const Value pivots = choose_pivots(op, a, column);
    const Value products = compute(op, ones.type(), [&](const Indices& at, const Reader& read) {
      return with_index(read(pivots, {at[0], 0}), a.dim(1), [&](Index pivot) {
        const Expr total = read(carried[1].value, at) * read(a, {at[0], pivot, column});
        return select(equal(pivot, column), total, -total);
      });
    });
    return Trip{{Datum::tensor(eliminate(op, a, column, pivots)), Datum::tensor(products)}};
  };
  const Data results =
      build_loop(op, matrices.dim(1), {}, {Datum::tensor(matrices), Datum::tensor(ones)}, step);
  const Value x = op.input(0);
  return reshape(op, convert(op, results[1].value, x.dtype()), trimmed(x.shape(), 0, 2));
}

/// The steps that turn a matrix into the identity turn the identity beside it into the inverse.
Value import_inverse(const OnnxOp& op) {
  const Value x = op.input(0);
  if (!is_float(x.dtype())) refuse("the op is not defined on ", x.dtype());
  const Value matrices = square_matrices(op);
  const Index size = matrices.dim(1);
  const Value identities = compute(op, matrices.type(), [&](const Indices& at, const Reader&) {
    return cast(matrices.dtype(), equal(at[1], at[2]));
  });
  const auto step = [&](Index column, const Data& carried) {
    const Value a = carried[0].value;
    return Trip{{Datum::tensor(eliminate(op, a, column, choose_pivots(op, a, column)))}};
  };
  const Value both = concat(op, {matrices, identities}, 2);
  const Value reduced = build_loop(op, size, {}, {Datum::tensor(both)}, step)[0].value;
  return reshape(op, convert(op, slice(op, reduced, 2, size, size), x.dtype()), x.shape());
}

}  // namespace

Importers elimination_importers() {
  return {{"Det", import_det}, {"Inverse", import_inverse, kMicrosoft}};
}

}  // namespace tecc
