#include "codegen/cuda/passes/half_results.h"

#include "codegen/cuda/intrinsics.h"

namespace tecc::cuda {
namespace {

// Expressions share their parts, so a walk with no limit could take exponential time.
constexpr int kMostDepth = 4;

/// For `exp(x) + 1`, the x. Else null.
Expr exponent_of(Expr sum) {
  if (!is_call(sum, Fn::kAdd)) return {};
  for (const size_t side : {0, 1}) {
    const Expr power = sum->operands[side];
    if (is_call(power, Fn::kExp) && as_number(sum->operands[1 - side]) == 1) {
      return power->operands[0];
    }
  }
  return {};
}

/// A sum may cancel, so its terms keep nearly all their digits.
Expr quicken(Expr value, bool is_in_sum, int depth) {
  if (depth > kMostDepth) return value;
  const Exprs& operands = value->operands;
  const auto inside = [&](size_t side) {
    return quicken(operands[side], is_in_sum || is_call(value, Fn::kAdd), depth + 1);
  };
  if (is_call(value, Fn::kErfc) && !is_in_sum) return intrinsics::quick_erfc(operands);
  if (is_call(value, Fn::kMul) || is_call(value, Fn::kAdd)) {
    return call(value->function, {inside(0), inside(1)});
  }
  if (!is_call(value, Fn::kDiv)) return value;
  const Expr exponent = is_in_sum ? Expr() : exponent_of(operands[1]);
  if (exponent.exists()) return inside(0) * intrinsics::quick_falling_sigmoid({exponent});
  return intrinsics::quick_divide({inside(0), operands[1]});
}

}  // namespace

Block quicken_half_results(Block block) {
  for (Stmt& statement : block) {
    statement.body = quicken_half_results(std::move(statement.body));
    statement.otherwise = quicken_half_results(std::move(statement.otherwise));
    if (statement.kind != StmtKind::kStore || !is_call(statement.value, Fn::kCast)) continue;
    const DType type = statement.value.type();
    const Expr exact = statement.value->operands[0];
    if (type == compute_type(type) || exact.type() != DType::kF32) continue;
    statement.value = cast(type, quicken(exact, false, 0));
  }
  return block;
}

}  // namespace tecc::cuda
