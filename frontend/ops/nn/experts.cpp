#include "frontend/ops/nn/experts.h"

#include "frontend/ops/common.h"
#include "frontend/ops/control/loops.h"
#include "frontend/ops/shape/irregular.h"

namespace tecc {
namespace {

/// Each tile reads its expert's weights anew, and each expert's last tile is partly padding. So a
/// tile holds an even share of the choices while that is small, and a quarter of it when large.
Index tile_height(Index choices, Index experts) {
  constexpr int64_t kRowsThatHideReading = 32;
  const Index share = ceildiv(choices, max(experts, 1));
  return max(max(min(share, kRowsThatHideReading), ceildiv(share, 4)), 1);
}

/// Tiles of one row times weights[tiles, out, in], as a reduction that reads them where they are.
Value project_single_rows(Builder& builder, Value tiles, Value weights) {
  const Value rows = reshape(builder, tiles, {tiles.dim(0), 1, tiles.dim(2)});
  const Value terms = map(builder, compute_type(tiles.dtype()), {rows, weights},
                          [](const Exprs& in) { return in[0] * in[1]; });
  const Value sums = convert(builder, reduce(builder, Fn::kAdd, terms, {2}), tiles.dtype());
  return reshape(builder, sums, {tiles.dim(0), tiles.dim(1), weights.dim(1)});
}

}  // namespace

ExpertTiles::ExpertTiles(const OnnxOp& op, Value choices, Index experts)
    : builder_(op), expert_count_(experts), token_count_(choices.dim(0)) {
  if (is_float(choices.dtype())) refuse("indices must be integers");
  const Index count = product(choices.shape());
  const Index height = tile_height(count, experts);
  const Index most_tiles = min(count, floordiv(count + experts * (height - 1), height));

  const Value chosen = unary(op, convert(op, flatten(op, choices), DType::kI64), [&](Expr expert) {
    return with_checked_index(expert, experts, index_message(op), [](Index good) { return good; });
  });
  const Value marks = map(op, DType::kI64, {unsqueeze(op, chosen, 1), iota(op, experts)},
                          [](const Exprs& in) { return equal(in[0], in[1]); });
  const Value arrivals = cumulative(op, Fn::kAdd, marks, 0);
  const Value tile_counts = unary(op, flatten(op, reduce(op, Fn::kAdd, marks, {0})),
                                  [&](Expr rows) { return (rows + (height - 1)) / Expr(height); });
  const Value tile_ends = cumulative(op, Fn::kAdd, tile_counts, 0);
  const Value rows = compute(op, chosen.type(), [&](const Indices& at, const Reader& read) {
    return with_index(read(chosen, at), experts, [&](Index expert) {
      const Expr first_tile = read(tile_ends, {expert}) - read(tile_counts, {expert});
      return first_tile * height + read(arrivals, {at[0], expert}) - 1;
    });
  });
  rows_ = reshape(op, rows, choices.shape());

  // Padding takes the first token, and tiles that stay empty the first expert.
  const Value owners = flatten(op, broadcast_to(op, iota(op, token_count_, 0, 2), choices.shape()));
  const Value no_rows = zeros(op, DType::kI64, {most_tiles * height});
  tokens_ = reshape(op, scatter(op, "place", no_rows, rows, owners, 0), {most_tiles, height});
  const Value tiles = unary(op, rows, [&](Expr row) { return row / Expr(height); });
  experts_ = scatter(op, "replace", zeros(op, DType::kI64, {most_tiles}), tiles, chosen, 0);
}

Value ExpertTiles::deal(Value tokens) const {
  return take_slices(builder_, require_shape(builder_, tokens, {token_count_, tokens.dim(1)}),
                     tokens_);
}

Value ExpertTiles::project(Value tiles, Value weights, Value bias) const {
  const Value all = require_shape(builder_, weights, {expert_count_, tiles.dim(2), weights.dim(2)});
  // A matmul would first pack the weights, which takes longer than using them once.
  const auto multiply = [&](bool has_single_rows) {
    const Value chosen =
        take_slices(builder_, has_single_rows ? swap_last_axes(builder_, all) : all, experts_);
    return Data{Datum::tensor(has_single_rows ? project_single_rows(builder_, tiles, chosen)
                                              : matmul(builder_, tiles, chosen))};
  };
  return add_biases(build_if(builder_, less(tiles.dim(1), Index(2)), multiply)[0].value, bias);
}

Value ExpertTiles::add_biases(Value products, Value bias) const {
  if (!bias) return products;
  const Value biases = reshape(builder_, bias, {expert_count_, 1, products.dim(2)});
  return add_bias(builder_, products, take_slices(builder_, biases, experts_));
}

Value ExpertTiles::collect(Value tiles) const {
  return take_slices(builder_, reshape(builder_, tiles, {product(tokens_.shape()), tiles.dim(2)}),
                     rows_);
}

}  // namespace tecc
