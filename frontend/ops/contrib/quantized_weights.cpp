// Weights of a few bits each, with a scale for each block of them.
#include "frontend/coding.h"
#include "frontend/ops/contrib/contrib.h"
#include "frontend/ops/math/linear.h"
#include "ir/ops/quantized.h"

namespace tecc {
namespace {

/// MatMulNBits' weights, as [N, K].
Value n_bit_weights(const OnnxOp& op, Index columns, Index depth) {
  const int bits = bits_attribute(op, "bits");
  const Index block_size = positive(op, "block_size");
  const Index blocks = ceildiv(depth, block_size);
  const Value bytes = reshape(op, op.input(1), {columns, blocks, floordiv(block_size * bits, 8)});
  const auto per_block = [&](Value x) {
    if (x.dtype() != DType::kU8) return reshape(op, x, {columns, blocks});
    return unpack_row(op, reshape(op, x, {columns, ceildiv(blocks * bits, 8)}), bits, blocks);
  };
  // Reordered weights name the block of each row.
  const auto per_weight = [&](Value x) {
    if (!op.has_input(4)) return unsqueeze(op, per_block(x), 2);
    const Value rows = flatten(op, op.input(4));
    const Value padded = pad(op, rows, {0}, {blocks * block_size - rows.dim(0)});
    return gather(op, per_block(x), reshape(op, padded, {blocks, block_size}), 1);
  };
  const Value zero_points =
      op.has_input(3) ? per_weight(op.input(3)) : scalar(op, literal(DType::kU8, 1 << (bits - 1)));
  const Value weights = dequantize(op, op.input(0).dtype(), *WeightFormat::named(cat("uint", bits)),
                                   unpack_codes(op, bytes, bits), per_weight(op.input(2)),
                                   zero_points, rounding_by_accuracy_level(op));
  return slice(op, reshape(op, weights, {columns, blocks * block_size}), 1, 0, depth);
}

Value import_matmul_n_bits(const OnnxOp& op) {
  accept_only(op, "weight_prepacked", 0);
  const Value weights = n_bit_weights(op, positive(op, "N"), positive(op, "K"));
  const Value product = multiply_matrices(op, op.input(0), swap_last_axes(op, weights));
  return add_bias(op, product, op.optional_input(5));
}

Value import_matmul_bnb4(const OnnxOp& op) {
  op.ignore("training_mode");
  const Shape shape{positive(op, "N"), positive(op, "K")};
  const Index block_size = positive(op, "block_size");
  if (op.flag("quant_type")) accept_only(op, "quant_type", 1);
  const WeightFormat& format = *WeightFormat::named(op.flag("quant_type") ? "nf4" : "fp4");
  const Index count = product(shape);
  const Index blocks = ceildiv(count, block_size);
  const auto as_matrix = [&](Value x) {
    return reshape(op, slice(op, flatten(op, x), 0, 0, count), shape);
  };
  // The first code of a byte is in its high bits.
  const Value pairs = unpack_codes(op, reshape(op, op.input(1), {ceildiv(count, 2), 1}), 4);
  const Value scales =
      broadcast_to(op, reshape(op, op.input(2), {blocks, 1}), {blocks, block_size});
  const Value weights = dequantize(op, op.input(0).dtype(), format, as_matrix(flip(op, pairs, 1)),
                                   as_matrix(scales), zeros(op, DType::kU8, {}));
  const bool transposes = op.integer("transB", 1) != 0;
  return multiply_matrices(op, op.input(0), transposes ? swap_last_axes(op, weights) : weights);
}

/// The table stays packed, and only the rows that are asked for are unpacked.
Value import_gather_block_quantized(const OnnxOp& op) {
  const Datum& data = op.datum(0);
  const int rank = data.as_tensor().rank();
  const bool is_packed = data.type() == ElementType{DType::kU8};
  const int bits = bits_attribute(op, "bits");
  const int per_byte = is_packed ? 8 / bits : 1;
  const int gathered = checked_axis(op.integer("gather_axis", 0), rank);
  const int blocked = checked_axis(op.integer("quantize_axis", 1), rank);
  const Shape table = replaced(data.value.shape(), rank - 1, data.value.dim(-1) * per_byte);
  const Index block_size =
      op.integer("block_size", 128) == 0 ? max(table[blocked], 1) : positive(op, "block_size", 128);
  const Shape blocks = replaced(table, blocked, ceildiv(table[blocked], block_size));
  const Value scales = broadcast_to(op, op.input_of_rank(2, rank), blocks);
  const Shape packed_blocks = replaced(blocks, rank - 1, ceildiv(blocks.back(), per_byte));
  const auto unpacked = [&](Value x) { return is_packed ? unpack_codes(op, x, bits) : x; };
  const Value codes = unpacked(data.value);
  const Value zero_points =
      op.has_input(3) ? unpacked(reshape(op, op.input(3), packed_blocks)) : Value();
  const auto element = [&](const Indices& at, const Reader& read) {
    const auto number = [&](Value x, const Indices& place) {
      return cast(DType::kF32, decode(data.coding, read(x, place)));
    };
    const Indices block = replaced(at, blocked, floordiv(at[blocked], block_size));
    const Expr zero = zero_points ? number(zero_points, block)
                                  : literal(DType::kF32, is_packed ? 1 << (bits - 1) : 0);
    return (number(codes, at) - zero) * cast(DType::kF32, read(scales, block));
  };
  const Value positions = convert(op, op.input(1), DType::kI64);
  const auto splice = [&](const Indices& outer, const Indices& middle, int count) {
    return concatenated(concatenated(leading(outer, gathered), middle),
                        trimmed(outer, gathered + count));
  };
  const TensorType type{scales.dtype(), splice(table, positions.shape(), 1)};
  return compute(op, type, [&](const Indices& at, const Reader& read) {
    const Index size = table[gathered];
    const Expr given = read(positions, leading(trimmed(at, gathered), positions.rank()));
    const Expr position = select(is_negative(given), given + size, given);
    const Expr found = with_index(position, size, [&](Index row) {
      return element(splice(at, {row}, positions.rank()), read);
    });
    // Unlike Gather, it is defined to give zeros for an index that is out of range.
    return if_then_else(in_range(position, size), found, like(found, 0));
  });
}

}  // namespace

Importers quantized_weight_importers() {
  return in_microsoft_domain({
      {.op = "GatherBlockQuantized", .import = import_gather_block_quantized, .takes_codes = true},
      {"MatMulBnb4", import_matmul_bnb4},
      {"MatMulNBits", import_matmul_n_bits},
  });
}

}  // namespace tecc
