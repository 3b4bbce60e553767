#include "passes/loop/widen.h"

#include <algorithm>
#include <ranges>

#include "ir/loop/intrinsic.h"

namespace tecc {
namespace {

/// For a comparison of indices, the index that is negative exactly when it holds.
std::optional<Index> margin_of(Expr expr) {
  const bool orders = expr->function == Fn::kLess || expr->function == Fn::kLessEqual;
  if (expr->kind != ExprKind::kCall || !orders) return std::nullopt;
  const auto a = as_index(expr->operands[0]);
  const auto b = as_index(expr->operands[1]);
  if (!a || !b || a->lower_bound() == kUnbounded || b->lower_bound() == kUnbounded) {
    return std::nullopt;
  }
  return *a - *b - (expr->function == Fn::kLess ? 0 : 1);
}

}  // namespace

bool has_vectors(DType type, VectorTypes types) {
  if (type == DType::kF32 || type == DType::kBool) return true;
  return types == VectorTypes::kIntegers && !is_float(type) &&
         (type == DType::kI32 || byte_size(type) < 4);
}

bool Widener::varies(Expr expr) {
  if (const auto found = varies_.find(expr.get()); found != varies_.end()) return found->second;
  const auto has_lane = [&](Index index) { return mentions(index, lane_); };
  const auto has_varying_extent = [&](Index variable) { return has_lane(variable.extent()); };
  return varies_[expr.get()] =
             std::ranges::any_of(expr->indices, has_lane) ||
             std::ranges::any_of(bound_variables(expr), has_varying_extent) ||
             std::ranges::any_of(expr->operands, [&](Expr operand) { return varies(operand); });
}

Expr Widener::splat(Expr scalar) const {
  return make_expr(
      {.kind = ExprKind::kSplat, .type = scalar.type(), .lanes = lanes(), .operands = {scalar}});
}

Expr Widener::per_lane(Expr expr) const {
  const Index own_lane = Index::variable("lane", lanes());
  return make_expr({.kind = ExprKind::kPerLane,
                    .type = expr.type(),
                    .lanes = lanes(),
                    .indices = {own_lane, count_},
                    .operands = {substitute(expr, {{lane_, own_lane}})}});
}

Expr Widener::first_lanes(Index count) const {
  return intrinsics::first_lanes({count}, lanes());
}

std::optional<Index> Widener::leading_lanes(Expr condition) {
  if (is_call(condition, Fn::kAnd)) {
    for (const size_t side : {0, 1}) {
      if (!varies(condition->operands[side])) return leading_lanes(condition->operands[1 - side]);
    }
  }
  const auto margin = margin_of(condition);
  if (!margin || stride_of(*margin, lane_) != Index(1)) return std::nullopt;
  return lane_ - *margin;
}

Expr Widener::make_uniform(Expr expr) const {
  return rewrite(expr, [&](Expr part) {
    const auto margin = margin_of(part);
    if (!margin || !mentions(*margin, lane_)) return part;
    const Index vectors = floordiv(*margin, lanes());
    return mentions(vectors, lane_) ? part : less(vectors, Index(0));
  });
}

std::optional<Widener::Outcomes> Widener::outcomes_of(Expr condition) {
  if (!varies(condition)) return Outcomes{condition, !condition};
  if (condition->kind == ExprKind::kCall && condition->function == Fn::kAnd) {
    const auto a = outcomes_of(condition->operands[0]);
    const auto b = outcomes_of(condition->operands[1]);
    if (!a || !b) return std::nullopt;
    return Outcomes{a->all && b->all, a->none || b->none};
  }
  const auto margin = margin_of(condition);
  if (!margin || !stride_of(*margin, lane_)) return std::nullopt;
  const Expr at_first = substitute(condition, {{lane_, 0}});
  const Expr at_last = substitute(condition, {{lane_, count_ - 1}});
  return Outcomes{at_first && at_last, !at_first && !at_last};
}

Expr Widener::widen(Expr expr) {
  if (!varies(expr)) return splat(expr);
  if (const auto found = widened_.find(expr.get()); found != widened_.end()) return found->second;
  return widened_[expr.get()] = widen_varying(expr);
}

Expr Widener::widen_operands(Expr expr, size_t first) {
  ExprNode node = *expr.get();
  node.lanes = lanes();
  for (Expr& operand : node.operands | std::views::drop(first)) {
    if (operand->kind != ExprKind::kAddress) operand = widen(operand);
  }
  return make_expr(std::move(node));
}

bool Widener::is_run(const Buffer* buffer, Index address) const {
  const DType type = buffer->scope == Scope::kRegister ? buffer->type : compute_type(buffer->type);
  return type != DType::kBool && has_vectors(type, types_) && stride_of(address, lane_) == Index(1);
}

Expr Widener::vector_load(Expr scalar) const {
  return make_expr({.kind = ExprKind::kLoad,
                    .type = compute_type(scalar.type()),
                    .lanes = lanes(),
                    .buffer = scalar->buffer,
                    .indices = {scalar->indices[0] - lane_, count_}});
}

Expr Widener::widen_cast(Expr expr) {
  const Expr from = expr->operands[0];
  const DType type = expr.type();
  const bool widens_half = from.type() != type && compute_type(from.type()) == type;
  if (widens_half && from->kind == ExprKind::kLoad && is_run(from->buffer, from->indices[0])) {
    return vector_load(from);
  }
  if (from.type() == DType::kBool) return widen(select(from, literal(type, 1), literal(type, 0)));
  // Floats count exactly up to here, and the lanes' own numbers are a constant.
  constexpr int64_t kLargestCount = 1 << 24;
  const Index position = as_index(from).value_or(lane_);
  if (type == DType::kF32 && position != lane_ && stride_of(position, lane_) == Index(1) &&
      position.lower_bound() >= 0 && position.upper_bound() <= kLargestCount) {
    return splat(cast(type, position - lane_)) + per_lane(cast(type, lane_));
  }
  if (!has_vectors(from.type(), types_) || type == DType::kBool) return per_lane(expr);
  return widen_operands(expr, 0);
}

Expr Widener::widen_position_test(Expr expr) {
  if (expr.type() != DType::kBool || expr->operands.size() != 2 ||
      !has_vectors(DType::kI32, types_)) {
    return {};
  }
  for (const size_t side : {0, 1}) {
    const auto position = as_index(expr->operands[side]);
    const Expr limit = expr->operands[1 - side];
    if (limit.type() != DType::kI64 || varies(limit) || !position ||
        stride_of(*position, lane_) != Index(1)) {
      continue;
    }
    const Index first = *position - lane_;
    const Expr nearby = min(max(limit, Expr(first - 1)), Expr(first + lanes()));
    Exprs operands(2);
    operands[side] = per_lane(cast(DType::kI32, lane_));
    operands[1 - side] = splat(cast(DType::kI32, nearby - Expr(first)));
    return call(expr->function, operands);
  }
  return {};
}

Expr Widener::widen_call(Expr expr) {
  const Fn function = expr->function;
  if (function == Fn::kCast) return widen_cast(expr);
  if (const auto count = margin_of(expr) ? leading_lanes(expr) : std::nullopt) {
    return first_lanes(min(max(*count, 0), lanes()));
  }
  if (const auto margin = margin_of(expr); margin && stride_of(*margin, lane_) == Index(-1)) {
    return !first_lanes(min(max(*margin + lane_ + 1, 0), lanes()));
  }
  if (const Expr test = widen_position_test(expr); test.exists()) return test;
  const DType type = expr->operands.back().type();
  const bool is_logic =
      function == Fn::kAnd || function == Fn::kOr || function == Fn::kXor || function == Fn::kNot;
  const bool has_form = type == DType::kBool
                            ? is_logic
                            : has_vectors(type, types_) && (is_float(type) || function != Fn::kPow);
  return has_form && function != Fn::kBitcast ? widen_operands(expr, 0) : per_lane(expr);
}

Expr Widener::widen_padded_read(Expr choice) {
  const Expr read = choice->operands[1];
  const Expr padding = choice->operands[2];
  if (types_ != VectorTypes::kIntegers || read->kind != ExprKind::kLoad ||
      read.type() != DType::kF32 || read->buffer->scope == Scope::kRegister ||
      !is_run(read->buffer, read->indices[0]) || varies(padding)) {
    return per_lane(choice);
  }
  Expr mask = widen(choice->operands[0]);
  if (count_ != lanes()) mask = mask && first_lanes(count_);
  const Expr first = address_of(read->buffer, read->indices[0] - lane_);
  return select(mask, intrinsics::load_where({first, mask}, lanes()), splat(padding));
}

Expr Widener::widen_choice(Expr expr) {
  const Expr condition = expr->operands[0];
  if (!varies(condition)) return widen_operands(expr, 1);
  const auto outcomes = outcomes_of(condition);
  if (!outcomes) return per_lane(expr);
  const Expr if_true = expr->operands[1];
  const Expr if_false = expr->operands[2];
  const auto count = varies(if_false) ? std::nullopt : leading_lanes(condition);
  const Expr mixed = count ? select(first_lanes(*count),
                                    Widener(lane_, *count, types_).widen(if_true), splat(if_false))
                           : widen_padded_read(expr);
  return if_then_else(outcomes->all, widen(if_true),
                      if_then_else(outcomes->none, widen(if_false), mixed));
}

Expr Widener::widen_varying(Expr expr) {
  if (!has_vectors(expr.type(), types_)) return per_lane(expr);
  switch (expr->kind) {
    case ExprKind::kLoad:
      if (!is_run(expr->buffer, expr->indices[0])) break;
      return vector_load(expr);
    case ExprKind::kCall: return widen_call(expr);
    case ExprKind::kIf: return widen_choice(expr);
    case ExprKind::kIntrinsic:
      if (expr->intrinsic->signature().form != Signature::Form::kElementwise) break;
      return widen_operands(expr, 0);
    case ExprKind::kLet:
      if (varies(expr->operands[0])) break;
      return widen_operands(expr, 1);
    case ExprKind::kReduce:
      if (expr.type() == DType::kBool || std::ranges::any_of(expr->indices, [&](Index variable) {
            return mentions(variable.extent(), lane_);
          })) {
        break;
      }
      return widen_operands(expr, 0);
    default: break;
  }
  return per_lane(expr);
}

}  // namespace tecc
