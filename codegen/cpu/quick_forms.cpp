// Rewrites a kernel's values into forms that run faster on vectors of floats.
#include <cmath>

#include "codegen/cpu/intrinsics.h"
#include "codegen/cpu/kernels/kernels.h"
#include "passes/loop/widen.h"

namespace tecc::cpu {
namespace {

Expr with_quick_exp(Expr quotient) {
  if (!is_call(quotient->operands[1], Fn::kAdd)) return quotient;
  for (const size_t side : {0, 1}) {
    const Expr power = quotient->operands[1]->operands[side];
    const Expr other = quotient->operands[1]->operands[1 - side];
    if (is_call(power, Fn::kExp) && as_number(other) == 1) {
      return quotient->operands[0] / (intrinsics::exp_for_sum({power->operands[0]}) + other);
    }
  }
  return quotient;
}

/// A float that is cast to a type of which there are no vectors, and back, stays a float.
Expr as_float(Expr value) {
  const DType type = value.type();
  if (is_call(value, intrinsics::exact_integer)) return value->operands[0];
  if (type == DType::kF64 || has_vectors(type, VectorTypes::kIntegers) ||
      !is_call(value, Fn::kCast) || value->operands[0].type() != DType::kF32) {
    return cast(DType::kF32, value);
  }
  if (type == DType::kF16) return intrinsics::nearest_f16(value->operands);
  if (type == DType::kBF16) return intrinsics::nearest_bf16(value->operands);
  const double count = std::exp2(8 * byte_size(type));
  const double least = is_signed_integer(type) ? -count / 2 : 0;
  const Expr saturated = min(max(value->operands[0], literal(DType::kF32, least)),
                             literal(DType::kF32, least + count - 1));
  return intrinsics::integer_part({saturated});
}

/// Null unless `number` is a float that holds a u8.
Expr as_zero_point(Expr number) {
  if (is_call(number, Fn::kCast) && number->operands[0].type() == DType::kU8) {
    return number->operands[0];
  }
  const Expr code = cast(DType::kU8, number);
  return as_number(number) && as_number(number) == as_number(code) ? code : Expr();
}

Expr with_quick_rounding(Expr code) {
  const Expr sum = code->operands[0];
  if (sum.type() != DType::kF32 || !is_call(sum, Fn::kAdd) ||
      !is_call(sum->operands[0], Fn::kRound)) {
    return code;
  }
  const Expr zero_point = as_zero_point(sum->operands[1]);
  if (!zero_point.exists()) return code;
  return intrinsics::nearest_code({zero_point, sum->operands[0]->operands[0]});
}

Expr with_gather(Expr let) {
  const Expr index = let->operands[0];
  const Expr entry = let->operands[1];
  const bool reads_table = entry->kind == ExprKind::kLoad && entry.type() == DType::kI32 &&
                           entry->indices[0] == let->indices[0] &&
                           let->indices[0].extent() == UINT8_MAX + 1;
  if (!reads_table || !is_call(index, Fn::kCast) || index->operands[0].type() != DType::kU8) {
    return let;
  }
  return intrinsics::gather({index->operands[0], address_of(entry->buffer, 0)});
}

Expr quicken(Expr part) {
  if (part->kind == ExprKind::kLet) return with_gather(part);
  if (is_call(part, Fn::kCast) && part.type() == DType::kU8) return with_quick_rounding(part);
  if (part.type() != DType::kF32) return part;
  if (is_call(part, Fn::kDiv)) return with_quick_exp(part);
  return is_call(part, Fn::kCast) ? as_float(part->operands[0]) : part;
}

}  // namespace

Block use_quick_forms(Block block) {
  for (Stmt& statement : block) {
    if (statement.value.exists()) statement.value = rewrite(statement.value, quicken);
    statement.body = use_quick_forms(std::move(statement.body));
    statement.otherwise = use_quick_forms(std::move(statement.otherwise));
  }
  return block;
}

}  // namespace tecc::cpu
