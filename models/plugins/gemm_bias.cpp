// A fused product and bias, for cpu and cuda: a new op with its shape rule and compute, the import
// of the ONNX node contrib.learning::gemm, a pattern for MatMul + Add and Gemm, and two schedules.
#include "tecc/plugin.h"

using namespace tecc;

namespace {

/// gemm_bias(a[m, k], b[k, n], bias[m, n])
std::vector<TensorType> infer(const Node& node) {
  const Value a = node.operands.at(0);
  const Value b = node.operands.at(1);
  const TensorType result{a.dtype(), {a.dim(0), b.dim(1)}};
  if (b.type() != TensorType{a.dtype(), {a.dim(1), b.dim(1)}} ||
      node.operands.at(2).type() != result) {
    refuse("cannot multiply ", a.type(), " by ", b.type(), " and add ", node.operands[2].type());
  }
  return {result};
}

Expr compute(const Node& node, const Indices& at) {
  const Index k = Index::variable("k", node.operands[0].dim(1));
  return sum({k}, node.in(0, {at[0], k}) * node.in(1, {k, at[1]})) + node.in(2, at);
}

Values import_gemm(const ImportedNode& node) {
  Builder& builder = node.builder();
  const Value a = node.input(0);
  const Value b = node.input(1);
  if (a.rank() != 2 || b.rank() != 2) refuse("expected two matrices");
  const Value fitted_b = require_shape(builder, b, {a.dim(1), b.dim(1)});
  const Value bias = broadcast_to(builder, node.input(2), {a.dim(0), b.dim(1)});
  return {add_node(builder, "gemm_bias", {a, fitted_b, bias})};
}

/// Gemm is imported as a matmul and an addition too, so this one pattern claims both forms.
Value match_product_plus_bias(Match& match) {
  if (!is_pointwise(match.root(), Fn::kAdd)) return {};
  const Shape& shape = match.root().result().shape();
  for (const int side : {0, 1}) {
    const Value term = match.root().operands[side];
    const Node* matmul = term.shape() == shape ? match.take(term, "matmul") : nullptr;
    if (matmul == nullptr) continue;
    const Value b = matmul->operands[1];
    const Index depth = b.dim(-2);
    const Index columns = b.dim(-1);
    if (depth == 0 || product(b.shape()) != depth * columns) return {};

    // With one matrix b, the leading axes of a are just more rows.
    Builder& builder = match.builder();
    const Index rows = product({shape.begin(), shape.end() - 1});
    const Value bias = broadcast_to(builder, match.root().operands[1 - side], shape);
    const Values operands{reshape(builder, matmul->operands[0], {rows, depth}),
                          reshape(builder, b, {depth, columns}),
                          reshape(builder, bias, {rows, columns})};
    return reshape(builder, add_node(builder, "gemm_bias", operands), shape);
  }
  return {};
}

bool has_terms(const Node& node, const Target& /*target*/) {
  return node.operands[0].dim(1) != 0;
}

/// Tiles of 4 rows by 2 vectors, summed in registers. The bias is added as a tile is stored.
void schedule_cpu(Schedule& schedule) {
  const Stage out = schedule.output();
  const auto [tile_row, row] = out.split(out.axis(0), 4);
  const auto [tile_column, column] = out.split(out.axis(1), 2 * schedule.target().lanes);
  out.reorder({tile_column, tile_row, row, column});
  const Loop tile = out.fuse({tile_column, tile_row});
  out.parallel(tile);
  out.vectorize(column);

  const Stage total = schedule.reduction(0);
  total.compute_at(tile);
  total.reorder({total.reduce_axis(0), total.axis(0), total.axis(1)});
  total.unroll(total.axis(0));
  total.vectorize(total.axis(1));
}

/// A thread for each element of a 16 x 16 tile, whose operands pass through shared memory.
void schedule_cuda(Schedule& schedule) {
  constexpr int kTile = 16;
  const Stage out = schedule.output();
  const auto [block_row, row] = out.split(out.axis(0), kTile);
  const auto [block_column, column] = out.split(out.axis(1), kTile);
  out.reorder({block_row, block_column, row, column});
  out.bind(block_row, GpuAxis::kBlockX);
  out.bind(block_column, GpuAxis::kBlockY);
  out.bind(row, GpuAxis::kThreadY);
  out.bind(column, GpuAxis::kThreadX);

  const Stage total = schedule.reduction(0);
  total.compute_at(column);
  const Loop step = total.split(total.reduce_axis(0), kTile).first;
  for (const int operand : {0, 1}) {
    const Stage tile = schedule.cache_read(operand, Memory::kShared);
    tile.compute_at(step);
    tile.bind(tile.split_into(tile.axis(0), kTile).first, GpuAxis::kThreadY);
    tile.bind(tile.split_into(tile.axis(1), kTile).first, GpuAxis::kThreadX);
  }
}

}  // namespace

TECC_PLUGIN(plugin) {
  plugin.add_op({"gemm_bias", infer, compute});
  plugin.add_importer("contrib.learning", "gemm", import_gemm);
  plugin.add_pattern(match_product_plus_bias);
  plugin.add_implementation(
      {"example.gemm_bias.cpu", "gemm_bias", Device::kCpu, 100, has_terms, schedule_cpu});
  plugin.add_implementation(
      {"example.gemm_bias.cuda", "gemm_bias", Device::kCuda, 100, has_terms, schedule_cuda});
}
