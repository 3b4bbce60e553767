#include "passes/quantization/move_quantization.h"

#include <algorithm>
#include <cmath>

#include "ir/eval/evaluator.h"
#include "ir/eval/weights.h"
#include "ir/graph/tensor_ops.h"
#include "ir/ops/quantized.h"
#include "passes/graph/rewrite_graph.h"

namespace tecc {
namespace {

// Bounds the search behind each quantize.
constexpr int kMostNodesBetween = 32;

DType other_sign(DType type) {
  return type == DType::kU8 ? DType::kI8 : DType::kU8;
}

Expr flipped(Expr code) {
  return cast(other_sign(code.type()), bitwise_xor(code, integer_literal(code.type(), 128)));
}

/// Codes, or zero points, moved by 128 if they do not have that type.
Value with_sign(Builder& builder, Value codes, DType type) {
  if (codes.dtype() == type) return codes;
  if (is_produced_by(codes, "view")) {
    const Node& view = *codes.producer();
    return builder.view(with_sign(builder, view.operands[0], type), view_of(view));
  }
  if (pointwise_body(codes) == flipped(operand_expr(0, type))) return codes.producer()->operands[0];
  return map(builder, type, {codes}, [](const Exprs& in) { return flipped(in[0]); });
}

bool has_byte_codes(const Node& dequantize) {
  const Values& operands = dequantize.operands;
  return WeightFormat::of(dequantize).bits == 8 && operands[2].dtype() == operands[0].dtype();
}

/// Finds the codes that a quantize would give, among those that the graph has already.
class CodeFinder {
 public:
  CodeFinder(Rewriting& rewriting, const Node& quantize, DType type)
      : rewriting_(rewriting),
        quantize_(quantize),
        type_(type),
        own_type_(quantize.result().dtype()),
        scale_(uniform_number(quantize.operands[1]).value_or(0)),
        zero_point_(uniform_number(quantize.operands[2]).value_or(NAN)) {}

  /// Null if there are none. `value` is of the old graph.
  Value find(Value value) {
    const Node* node = value.producer();
    const bool is_monotonic = scale_ > 0 && std::isnormal(static_cast<float>(scale_ * UINT8_MAX));
    if (node == nullptr || !is_monotonic || ++visited_ > kMostNodesBetween) return {};
    if (node->is("dequantize")) {
      if (!is_undone(*node)) return {};
      return with_sign(rewriting_.builder, rewriting_[node->operands[0]], type_);
    }
    Attributes attributes = node->attributes;
    attributes.erase(kLazy);
    if (node->is("compute")) {
      const Expr body = on_codes(node->attribute<Expr>("body"));
      if (!body.exists()) return {};
      attributes["body"] = body;
      attributes["dtype"] = to_string(type_);
    } else if (!traits_of(*node).only_moves_elements) {
      return {};
    }
    Values operands;
    for (const Value operand : node->operands) {
      if (!operands.emplace_back(is_float(operand.dtype()) ? find(operand) : rewriting_[operand])) {
        return {};
      }
    }
    return add_as(*node, operands, attributes);
  }

 private:
  bool is_undone(const Node& dequantize) const {
    const Value codes = dequantize.operands[0];
    return has_byte_codes(dequantize) && codes.dtype() == own_type_ &&
           codes.shape() == dequantize.result().shape() &&
           uniform_number(dequantize.operands[1]) == scale_ &&
           uniform_number(dequantize.operands[2]) == zero_point_;
  }

  Value add_as(const Node& node, const Values& operands, const Attributes& attributes) {
    Builder& builder = rewriting_.builder;
    builder.set_origin(node.origins, quantize_.result().name());
    const Value result = add_node(builder, node.op->name, operands, attributes);
    builder.set_origin(quantize_.origins, quantize_.result().name());
    return result;
  }

  static bool reads_floats(Expr expr) {
    return contains(
        expr, [](Expr part) { return part->kind == ExprKind::kOperand && is_float(part.type()); });
  }

  /// Null unless `element` only chooses among its operands' elements and constants.
  Expr on_codes(Expr element) const {
    if (element->kind == ExprKind::kConstant) {
      const Expr steps = round(element / literal(DType::kF32, scale_));
      const Expr code = cast(own_type_, steps + literal(DType::kF32, zero_point_));
      return type_ == own_type_ ? code : flipped(code);
    }
    const bool is_extreme = element->kind == ExprKind::kReduce &&
                            (element->function == Fn::kMax || element->function == Fn::kMin);
    const bool is_guarded = element->kind == ExprKind::kIf || element->kind == ExprKind::kLet;
    const bool is_leaf = element->kind == ExprKind::kOperand || element->kind == ExprKind::kFault;
    if (!is_extreme && !is_leaf && (!is_guarded || reads_floats(element->operands[0]))) return {};
    ExprNode node = *element.get();
    node.type = type_;
    for (size_t k = is_guarded ? 1 : 0; k < node.operands.size(); ++k) {
      node.operands[k] = on_codes(node.operands[k]);
      if (!node.operands[k].exists()) return {};
    }
    return make_expr(std::move(node));
  }

  Rewriting& rewriting_;
  const Node& quantize_;
  DType type_;
  DType own_type_;
  double scale_;
  double zero_point_;
  int visited_ = 0;
};

Value requantize(Rewriting& rewriting, const Node& node, DType type) {
  Builder& builder = rewriting.builder;
  const Values operands = rewriting[node.operands];
  Value codes = CodeFinder(rewriting, node, type).find(node.operands[0]);
  if (!codes) {
    codes = quantize(builder, operands[0], operands[1], with_sign(builder, operands[2], type));
  }
  return with_sign(builder, codes, node.result().dtype());
}

}  // namespace

Graph move_quantization(const Graph& graph, std::optional<DType> code_type) {
  return rewrite_graph(graph, [&](Rewriting& rewriting, const Node& node) -> std::optional<Values> {
    if (node.attributes.contains(kPlain) && is_byte(node.result().dtype()) && !is_lazy(node)) {
      return Values{requantize(rewriting, node, code_type.value_or(node.result().dtype()))};
    }
    const bool dequantizes = node.is("dequantize") && has_byte_codes(node);
    if (!dequantizes && !is_integer_contraction(node)) return std::nullopt;
    const Value codes = node.operands[0];
    if (!code_type || codes.dtype() == code_type || is_weight(codes)) return std::nullopt;

    Builder& builder = rewriting.builder;
    Values operands = rewriting[node.operands];
    for (const int operand : {0, 2}) {
      operands[operand] = with_sign(builder, operands[operand], *code_type);
    }
    if (!dequantizes) return builder.append(node.op->name, operands, node.attributes);
    return Values{dequantize(builder, node.result().dtype(), WeightFormat::of(*code_type),
                             operands[0], operands[1], operands[2])};
  });
}

}  // namespace tecc
