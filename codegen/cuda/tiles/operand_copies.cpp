#include "codegen/cuda/tiles/operand_copies.h"

#include <algorithm>

#include "codegen/cuda/accesses.h"

namespace tecc::cuda {
namespace {

constexpr int64_t kSectorBytes = 32;

/// Whether a launch of its own can compute `element`, which is a function of `at`.
bool stands_alone(Expr element, const Indices& at) {
  Substitution zeros;
  for (const Index variable : at) zeros[variable] = 0;
  const auto is_local = [](Expr part) {
    return part->buffer != nullptr && part->buffer->scope != Scope::kGlobal;
  };
  return !contains(element, is_local) &&
         std::ranges::none_of(indices_in(substitute(element, zeros)), has_variables);
}

/// A convolution's windows, or a matrix that a batch repeats, would grow many times over.
bool grows(const Operand& operand, const Accesses& loads) {
  constexpr int64_t kLargeSize = 1024;
  const auto size = [](Index index) { return value_near(index, kLargeSize); };
  return std::ranges::none_of(loads, [&](const Access& source) {
    return size(product(operand.shape)) <= size(source.buffer->size);
  });
}

}  // namespace

Element within(Expr value, Expr is_inside) {
  if (value->kind != ExprKind::kIf || value->operands[2] != literal(value.type(), 0)) {
    return {is_inside, value};
  }
  return within(value->operands[1], is_inside && value->operands[0]);
}

std::optional<Operand> copy_into_chunks(KernelBuilder& kernel, const Operand& operand, DType type) {
  const Index batches = operand.shape[0];
  const Index rows = operand.shape[1];
  const Index length = operand.shape[2];
  const Indices at{Index::variable("batch", batches), Index::variable("row", rows),
                   Index::variable("k", length)};
  const Expr element = operand.element(at[0], at[1], at[2]);
  const Accesses loads = loads_in(element);
  const auto along_row = [&](Index k) {
    return within(operand.element(at[0], at[1], k), less(k, length));
  };
  if (lies_in_chunks(type, length, along_row) || !stands_alone(element, at) ||
      grows(operand, loads)) {
    return std::nullopt;
  }

  const Shape shape{batches, rows, round_up(length, line_of(type))};
  const Buffer* copy = kernel.allocate("operand", type, Scope::kGlobal, product(shape));
  // Where memory runs along the rows, neighbouring threads gather one sector of each row.
  const Index per_row = floordiv(shape[2], kLanes);
  const Index side_by_side =
      runs_along(loads[0], at[1], at[2]) ? kSectorBytes / byte_size(type) / kLanes : per_row;
  const Shape domain{batches, *divide_exactly(per_row, side_by_side), rows, side_by_side};
  kernel.loop("run", product(domain), LoopKind::kParallel, [&](Index run) {
    const Indices own = delinearize(run, domain);
    kernel.loop("lane", kLanes, LoopKind::kVector, [&](Index lane) {
      const Index k = (own[1] * side_by_side + own[3]) * kLanes + lane;
      const Expr value = operand.element(own[0], own[2], k);
      kernel.store(copy, linearize({own[0], own[2], k}, shape),
                   if_then_else(less(k, length), value, literal(value.type(), 0)));
    });
  });
  kernel.next_launch();
  return Operand{shape, [=](Index batch, Index row, Index k) {
                   return cast(element.type(), load(copy, linearize({batch, row, k}, shape)));
                 }};
}

}  // namespace tecc::cuda
