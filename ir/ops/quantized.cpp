#include "ir/ops/quantized.h"

#include <algorithm>
#include <array>

#include "ir/graph/tensor_ops.h"
#include "ir/ops/literals.h"
#include "ir/ops/ops.h"

namespace tecc {
namespace {

using Types = std::vector<TensorType>;

// bitsandbytes' quantiles of the normal distribution, and its 4-bit floats.
constexpr std::array<float, 16> kNormalFloats{
    -1,        -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0,
    0.0795803, 0.1609302,  0.2461123,   0.33791524, 0.44070983,  0.562617,    0.72295684,   1};
constexpr std::array<float, 16> kFourBitFloats{
    0.0,  0.0625 / 12,  8.0 / 12,  1,  4.0 / 12,  6.0 / 12,  2.0 / 12,  3.0 / 12,
    -0.0, -0.0625 / 12, -8.0 / 12, -1, -4.0 / 12, -6.0 / 12, -2.0 / 12, -3.0 / 12};

constexpr auto kFormats = std::to_array<WeightFormat>({
    {"uint2", 2},
    {"int2", 2, true},
    {"uint4", 4},
    {"int4", 4, true},
    {"uint8", 8},
    {"int8", 8, true},
    {"uint16", 16},
    {"int16", 16, true},
    {"nf4", 4, false, kNormalFloats},
    {"fp4", 4, false, kFourBitFloats},
});

/// Chooses by one bit of the code after another, which needs no table in memory.
Expr level_of(Expr code, std::span<const float> levels) {
  if (levels.size() == 1) return literal(DType::kF32, levels[0]);
  const size_t half = levels.size() / 2;
  return select(equal(bitwise_and(code, i32(static_cast<int64_t>(half))), i32(0)),
                level_of(code, levels.first(half)), level_of(code, levels.last(half)));
}

OpDef unpack_op() {
  const auto infer = [](const Node& node) {
    expect_operands(node, 1, 1);
    const Value bytes = node.operands[0];
    const int64_t bits = node.integer("bits");
    if (bytes.dtype() != DType::kU8 || bytes.rank() != 1 || (bits != 2 && bits != 4)) {
      refuse("cannot unpack codes of ", bits, " bits from ", bytes.type());
    }
    return Types{{DType::kU8, {bytes.dim(0) * (8 / bits)}}};
  };
  const auto compute = [](const Node& node, const Indices& at) {
    const int64_t bits = node.integer("bits");
    const Expr byte = node.in(0, {floordiv(at[0], 8 / bits)});
    const Expr shift = cast(DType::kU8, mod(at[0], 8 / bits) * bits);
    return bitwise_and(shift_right(byte, shift), integer_literal(DType::kU8, (1 << bits) - 1));
  };
  return {"unpack", infer, compute};
}

/// The op of that name on the node's two factors, once each is an i32.
class WideTwin {
 public:
  WideTwin(const Node& node, std::string_view op) : narrow_(node) {
    expect_operands(node, 4, 4);
    for (size_t k = 0; k < factors_.size(); ++k) {
      const Value factor = node.operands[k];
      const Value zero_point = node.operands[k + 2];
      if (!is_byte(factor.dtype()) || zero_point.dtype() != factor.dtype() ||
          common_shape({factor.shape(), zero_point.shape()}) != factor.shape()) {
        refuse(node.op->name, " cannot take ", factor.type(), " less ", zero_point.type());
      }
      factors_.at(k) = {{DType::kI32, factor.shape()}};
    }
    wide_ = {find_op(op), {Value(factors_[0]), Value(factors_[1])}, node.attributes};
  }
  WideTwin(const WideTwin&) = delete;
  WideTwin& operator=(const WideTwin&) = delete;

  Types infer() const { return wide_.op->infer(wide_); }

  Expr compute(const Indices& at) const {
    return replace_operands(wide_.op->compute(wide_, at), [&](int factor, const Indices& place) {
      const Indices shared = broadcast_indices(place, narrow_.operands[factor + 2].shape());
      return cast(DType::kI32, narrow_.in(factor, place)) -
             cast(DType::kI32, narrow_.in(factor + 2, shared));
    });
  }

 private:
  const Node& narrow_;
  std::array<ValueInfo, 2> factors_;
  Node wide_;
};

OpDef integer_matmul_op() {
  const auto infer = [](const Node& node) {
    const Types types = WideTwin(node, "matmul").infer();
    if (node.operands[2].dim(-1) != 1 || node.operands[3].dim(-2) != 1) {
      refuse("a zero point cannot vary along the sum");
    }
    return types;
  };
  return {"integer_matmul", infer,
          [](const Node& node, const Indices& at) { return WideTwin(node, "matmul").compute(at); }};
}

OpDef integer_conv_op() {
  const auto infer = [](const Node& node) {
    const Types types = WideTwin(node, "conv").infer();
    const Value w_zero = node.operands[3];
    if (product(node.operands[2].shape()) != 1 || product(w_zero.shape()) != w_zero.dim(0)) {
      refuse("a zero point cannot vary along the sum");
    }
    return types;
  };
  return {"integer_conv", infer,
          [](const Node& node, const Indices& at) { return WideTwin(node, "conv").compute(at); }};
}

/// Of a quantized_matmul with choices: how wide each of the weight's matrices is.
Index checked_columns(const Node& node) {
  const Value a = node.operands[0];
  const Index columns = node.attribute<Index>("columns");
  if (a.rank() != 3 || node.operands[kChoices].type() != TensorType{DType::kI64, {a.dim(0)}}) {
    refuse("each matrix of ", a.type(), " needs one choice");
  }
  if (columns.constant().value_or(0) < 1 || mod(node.operands[1].dim(1), columns) != 0) {
    refuse(node.operands[1].type(), " does not consist of matrices of ", columns, " columns");
  }
  return columns;
}

/// An element of a quantized_matmul, from a `column` of its weight.
Expr times_column(const Node& node, const Indices& at, Index column) {
  const Index k = Index::variable("k", node.operands[1].dim(0));
  const Indices block{floordiv(k, node.integer("block")), column};
  const Expr a = node.in(0, concatenated(trimmed(at, 0, 1), {k}));
  const Expr zero_point = node.in(3, broadcast_indices(block, node.operands[3].shape()));
  const Expr number = WeightFormat::of(node).number_of(node.in(1, {k, column}));
  const Expr weight =
      (number - cast(DType::kF32, zero_point)) * cast(DType::kF32, node.in(2, block));
  return sum({k}, a * cast(a.type(), weight));
}

/// quantized_matmul(a[..., m, k], codes[k, n], scales[k / block, n], zero_points[k / block, n])
/// format block: the zero points may broadcast. With `kChoices`, the result has `columns`.
OpDef quantized_matmul_op() {
  const auto infer = [](const Node& node) {
    expect_operands(node, 4, 5);
    const Value a = node.operands[0];
    const Value codes = node.operands[1];
    WeightFormat::of(node);
    if (a.rank() < 2 || codes.rank() != 2 || a.dim(-1) != codes.dim(0) || !is_float(a.dtype()) ||
        node.integer("block") < 1) {
      refuse("cannot multiply ", a.type(), " by ", codes.type());
    }
    const Shape blocks{ceildiv(codes.dim(0), node.integer("block")), codes.dim(1)};
    if (node.operands[2].shape() != blocks ||
        common_shape({blocks, node.operands[3].shape()}) != blocks) {
      refuse("the scales and zero points must have the shape ", blocks);
    }
    const Index columns = has_choices(node) ? checked_columns(node) : codes.dim(1);
    return Types{{a.dtype(), concatenated(trimmed(a.shape(), 0, 1), {columns})}};
  };
  const auto compute = [](const Node& node, const Indices& at) {
    if (!has_choices(node)) return times_column(node, at, at.back());
    return with_index(node.in(kChoices, {at[0]}), count_choices(node), [&](Index choice) {
      return times_column(node, at, choice * node.result().dim(-1) + at.back());
    });
  };
  return {"quantized_matmul", infer, compute};
}

}  // namespace

const WeightFormat* WeightFormat::named(std::string_view name) {
  const auto* row = std::ranges::find(kFormats, name, &WeightFormat::name);
  return row == kFormats.end() ? nullptr : row;
}

const WeightFormat& WeightFormat::of(const Node& node) {
  const auto& name = node.attribute<std::string>("format");
  if (named(name) == nullptr) refuse("'", name, "' is no weight format");
  return *named(name);
}

Expr WeightFormat::number_of(Expr code) const {
  if (!levels.empty()) return level_of(cast(DType::kI32, code), levels);
  if (!is_signed || is_signed_integer(code.type())) return cast(DType::kF32, code);
  return cast(DType::kF32, bitwise_xor(cast(DType::kI32, code), i32(-least())) + i32(least()));
}

/// Flat, so that all who unpack one constant share a node, whatever shape they see it in.
Value unpack_codes(Builder& builder, Value bytes, int bits) {
  if (bits == 8) return bytes;
  const Value flat = reshape(builder, bytes, {product(bytes.shape())});
  Shape shape = bytes.shape();
  shape.back() = shape.back() * (8 / bits);
  return reshape(builder, add_node(builder, "unpack", {flat}, {{"bits", Index(bits)}}), shape);
}

Value quantize(Builder& builder, Value x, Value scale, Value zero_point) {
  const auto body = [](const Exprs& in) { return round(in[0] / in[1]) + cast(DType::kF32, in[2]); };
  return pointwise(builder, "quantize", zero_point.dtype(), {x, scale, zero_point}, body,
                   {{kPlain, Index(1)}});
}

Value dequantize(Builder& builder, DType dtype, const WeightFormat& format, Value codes,
                 Value scale, Value zero_point, Attributes attributes) {
  attributes["format"] = std::string(format.name);
  const auto body = [&](const Exprs& in) {
    const auto real = [&](Expr x) { return cast(compute_type(dtype), x); };
    return (real(format.number_of(in[0])) - real(in[2])) * real(in[1]);
  };
  return pointwise(builder, "dequantize", dtype, {codes, scale, zero_point}, body, attributes);
}

Value integer_matmul(Builder& builder, Value a, Value b, Value a_zero, Value b_zero) {
  const Values factors = align_factors(builder, a, b);
  const auto align = [&](Value zero_point, Value factor) {
    return align_for_broadcast(builder, zero_point, factor.shape());
  };
  return add_node(builder, "integer_matmul",
                  {factors[0], factors[1], align(a_zero, factors[0]), align(b_zero, factors[1])});
}

std::vector<Op> quantized_ops() {
  return {{unpack_op()},
          {integer_matmul_op(), {.multiply_adds = matmul_multiply_adds}},
          {integer_conv_op(), {.reads_in_result_order = true, .multiply_adds = conv_multiply_adds}},
          {quantized_matmul_op(), {.multiply_adds = matmul_multiply_adds}}};
}

}  // namespace tecc
