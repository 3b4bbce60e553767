#include "codegen/cuda/quantized/code_layout.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ir/eval/weights.h"
#include "ir/ops/literals.h"
#include "ir/ops/ops.h"

namespace tecc::cuda {
namespace {

constexpr int64_t kShortestGroup = 16;
constexpr int64_t kLongestStep = 64;
// The float whose last bit stands for 1. A code in its low bits is added to it.
constexpr double kTwoToThe23 = 1 << 23;
constexpr int64_t kBitsOfTwoToThe23 = 0x4b000000;

}  // namespace

/// A chunk of 2-bit codes would be longer than a step.
bool CodeLayout::suits(const Node& node) {
  const Value codes = node.operands[kCodes];
  const int64_t block = node.integer("block");
  return std::ranges::all_of(std::span(node.operands).subspan(kCodes, 3), is_weight) &&
         (!has_choices(node) || mod(node.result().dim(-1), kChunkBytes) == 0) &&
         WeightFormat::of(node).bits >= 4 && byte_size(node.operands[kScales].dtype()) <= 4 &&
         (block >= codes.dim(0).value() || block % kShortestGroup == 0);
}

CodeLayout::CodeLayout(const Node& node, const Instruction& instruction)
    : node_(&node),
      format_(&WeightFormat::of(node)),
      k_(node.operands[kCodes].dim(0).value()),
      n_(node.operands[kCodes].dim(1).value()),
      block_(node.integer("block")),
      side_by_side_(4 / byte_size(instruction.operands)),
      zero_point_(common_number(node.operands[kZeroPoints])) {}

int64_t CodeLayout::group_within(int64_t length) const {
  return block_ >= k_ ? length : std::gcd(block_, length);
}

/// So that zero points of one byte lie in whole chunks too.
int64_t CodeLayout::padded_n() const {
  return round_up(n_, kChunkBytes).value();
}

int64_t CodeLayout::padded_k() const {
  return round_up(k_, kLongestStep).value();
}

Index CodeLayout::slot_of(Index k) const {
  const Index fragment = floordiv(mod(k, chunk_codes()), kChunkWords * side_by_side_);
  return fragment * side_by_side_ + mod(k, side_by_side_);
}

Packing CodeLayout::pack_codes() const {
  const DType type = node_->operands[kCodes].dtype();
  const int bits = format_->bits;
  const Indices axes = make_variables({padded_k() / chunk_codes(), padded_n(), kChunkWords});
  Expr word = i32(0);
  for (int64_t slot = 0; slot < 32 / bits; ++slot) {
    const Index pair = slot / side_by_side_ * kChunkWords + axes[2];
    const Index k = axes[0] * chunk_codes() + pair * side_by_side_ + slot % side_by_side_;
    const Expr code = cast(DType::kI32, operand_expr(0, type, {k, axes[1]}));
    const Expr own =
        if_then_else(less(k, Index(k_)), bitwise_and(code, i32((1 << bits) - 1)), i32(0));
    word = bitwise_or(word, shift_left(own, i32(slot * bits)));
  }
  const auto indices_of = [layout = *this](const Indices& at) {
    return Indices{floordiv(at[0], layout.chunk_codes()), at[1], layout.word_of(at[0]),
                   layout.slot_of(at[0])};
  };
  return {DType::kI32, axes, if_then_else(less(axes[1], Index(n_)), word, i32(0)), indices_of,
          bits};
}

Packing CodeLayout::pack_by_block(Operand operand) const {
  const Value given = node_->operands[operand];
  const DType type = compute_type(given.dtype());
  const Indices axes = make_variables({block_of(padded_k() - 1) + 1, padded_n()});
  const Expr element = operand_expr(0, type, broadcast_indices(axes, given.shape()));
  const Expr exists = less(axes[0], ceildiv(k_, block_)) && less(axes[1], Index(n_));
  return {given.dtype(), axes, if_then_else(exists, element, literal(type, 0)), std::identity()};
}

std::map<int, InputPort> CodeLayout::ports() const {
  std::map<int, InputPort> ports;
  ports[kCodes].packing = pack_codes();
  ports[kScales].packing = pack_by_block(kScales);
  if (!zero_point_) ports[kZeroPoints].packing = pack_by_block(kZeroPoints);
  return ports;
}

Expr CodeLayout::of_block(Ports& ports, Operand operand, Index k, Index column) const {
  if (operand == kZeroPoints && zero_point_) return literal(DType::kF32, *zero_point_);
  return ports.in(operand, {block_of(k), column});
}

/// Converting an integer would take four times as long as putting it in a float's bits.
Expr CodeLayout::number(Expr word, Index k, Expr zero_point) const {
  const Expr shift = cast(DType::kI32, slot_of(k) * format_->bits);
  const Expr code = bitwise_and(shift_right(word, shift), i32((1 << format_->bits) - 1));
  const Expr zero = cast(DType::kF32, zero_point);
  if (!format_->levels.empty()) return format_->number_of(code) - zero;

  const int64_t bias = -format_->least();
  const Expr raised = bitcast(DType::kF32, bitwise_xor(code, i32(kBitsOfTwoToThe23 + bias)));
  const Expr offset = literal(DType::kF32, kTwoToThe23 + static_cast<double>(bias));
  const bool is_small_integer =
      zero_point_ ? *zero_point_ == std::trunc(*zero_point_) && std::abs(*zero_point_) < 1 << 16
                  : !is_float(zero_point.type()) && byte_size(zero_point.type()) <= 2;
  return is_small_integer ? raised - (offset + zero) : raised - offset - zero;
}

EncodedTile CodeLayout::tile(KernelBuilder& kernel, Ports& ports, const ThreadBlock& threads,
                             const Span& columns, int64_t step_k) const {
  const int64_t group = group_within(step_k);
  const int64_t chunks = step_k / chunk_codes();
  std::map<Operand, Tile> tiles;
  tiles[kCodes] =
      Tile::allocate(kernel, "codes", DType::kI32, chunks, columns.length * kChunkWords);
  for (const Operand operand : {kScales, kZeroPoints}) {
    if (operand == kZeroPoints && zero_point_) continue;
    tiles[operand] =
        Tile::allocate(kernel, operand == kScales ? "scales" : "zero_points",
                       node_->operands[operand].dtype(), step_k / group, columns.length);
  }

  const auto fill = [=, this, &kernel, &ports](Index k_tile) {
    for (const auto& [operand, tile] : tiles) {
      fill_tile(kernel, threads, tile, [&, operand = operand](Index row, Index place) {
        const Index own = operand == kCodes ? floordiv(place, kChunkWords) : place;
        const Index column = columns.first + own;
        const Expr exists = less(own, Index(columns.length)) && less(column, Index(padded_n()));
        return Element{
            exists, operand == kCodes
                        ? ports.in(kCodes, {k_tile * chunks + row, column, mod(place, kChunkWords)})
                        : of_block(ports, operand, k_tile * step_k + row * group, column)};
      });
    }
  };
  const auto element = [=, this, &ports](Index column, Index k) {
    const auto read = [&](Operand operand, Index row, Index place) {
      return load(tiles.at(operand).buffer, tiles.at(operand).address(row, place));
    };
    const Expr word = read(kCodes, floordiv(k, chunk_codes()), column * kChunkWords + word_of(k));
    const Expr zero_point = zero_point_ ? of_block(ports, kZeroPoints, 0, 0)
                                        : read(kZeroPoints, floordiv(k, group), column);
    return number(word, k, zero_point) *
           cast(DType::kF32, read(kScales, floordiv(k, group), column));
  };
  return {fill, element};
}

}  // namespace tecc::cuda
