#include "codegen/cpu/kernels.h"

namespace tecc::cpu {
namespace {

Expr quicken(Expr part) {
  if (part.type() != DType::kF32 || !is_call(part, Fn::kDiv) ||
      !is_call(part->operands[1], Fn::kAdd))
    return part;
  for (const size_t side : {0, 1}) {
    const Expr power = part->operands[1]->operands[side];
    const Expr other = part->operands[1]->operands[1 - side];
    if (is_call(power, Fn::kExp) && as_number(other) == 1) {
      return part->operands[0] / (exp_for_sum(power->operands[0]) + other);
    }
  }
  return part;
}

}  // namespace

Expr exp_for_sum(Expr x) {
  return intrinsic(DType::kF32, "exp_for_sum_f32", {x});
}

Block use_quick_exp(Block block) {
  for (Stmt& statement : block) {
    if (statement.value.exists()) statement.value = rewrite(statement.value, quicken);
    statement.body = use_quick_exp(std::move(statement.body));
    statement.otherwise = use_quick_exp(std::move(statement.otherwise));
  }
  return block;
}

}  // namespace tecc::cpu
