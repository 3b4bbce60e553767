#include "ir/schedule/packing.h"

#include <algorithm>
#include <ranges>

#include "ir/eval/weights.h"
#include "ir/ops/ops.h"

namespace tecc {
namespace {

// Padding to whole tiles, and windows that overlap, may make a packed copy this much larger.
constexpr double kMostGrowth = 4;
constexpr double kSmallCopy = 1 << 16;

Exprs reads_of(const Nest& nest, int operand) {
  Exprs reads;
  visit(nest.element, [&](Expr part) {
    if (part->kind == ExprKind::kOperand && part->number == operand) reads.push_back(part);
  });
  return reads;
}

/// The variables of the loops around a stage's innermost statement, outermost first.
Indices loops_around(const std::deque<Nest>& nests, const Nest& nest) {
  Indices variables;
  for (const LoopRecord* loop : std::views::reverse(enclosing_loops(*nest.stage))) {
    variables.push_back(std::ranges::find(nests, loop->stage, &Nest::stage)->variables.at(loop));
  }
  for (const LoopRecord* loop : nest.stage->loops) variables.push_back(nest.variables.at(loop));
  return variables;
}

/// The loops' variables, and the parts of fused ones, that `indices` are sums of.
std::vector<const Atom*> digits_of(const Indices& indices, const Indices& loops) {
  std::vector<const Atom*> digits;
  for (const Index index : indices) {
    for (const Term& term : index.polynomial().terms) {
      for (const Atom* factor : term.factors) {
        if (std::ranges::count(digits, factor) == 0) digits.push_back(factor);
      }
    }
  }
  // A variable of the compute's own, as of an inlined reduction, is inside all loops.
  const auto depth = [&](const Atom* digit) {
    for (size_t level = loops.size(); level-- > 0;) {
      if (loops[level] != 0 && mentions(index_of(digit), loops[level])) return level;
    }
    return loops.size();
  };
  std::ranges::stable_sort(digits, {}, depth);
  return digits;
}

}  // namespace

std::set<int> packable_operands(const std::deque<Nest>& nests) {
  const ScheduleRecord& schedule = *nests.front().stage->schedule;
  std::set<int> operands;
  for (const int operand : schedule.packed_operands) {
    size_t reads = 0;
    for (const Nest& nest : nests) reads += reads_of(nest, operand).size();
    if (reads == 1 && is_weight(schedule.node->operands[operand])) operands.insert(operand);
  }
  return operands;
}

std::optional<Packing> pack_in_loop_order(std::deque<Nest>& nests, int operand) {
  Nest& nest = *std::ranges::find_if(
      nests, [&](const Nest& reader) { return !reads_of(reader, operand).empty(); });
  Expr read;
  visit(nest.value, [&](Expr part) {
    if (part->kind == ExprKind::kOperand && part->number == operand) read = part;
  });
  if (nest.stage->tensorization || !read.exists()) return std::nullopt;

  const Value constant = nest.stage->schedule->node->operands[operand];
  Indices packed_indices;
  Indices axes;
  std::map<const Atom*, Index> axis_of;
  double size = 1;
  for (const Atom* digit : digits_of(read->indices, loops_around(nests, nest))) {
    if (!has_variables(index_of(digit)) || digit->range.min < 0 || digit->range.max == kUnbounded) {
      return std::nullopt;
    }
    packed_indices.push_back(index_of(digit));
    axes.push_back(axis_of[digit] = make_variables({digit->range.max + 1})[0]);
    size *= static_cast<double>(digit->range.max + 1);
  }
  const auto elements = static_cast<double>(product(constant.shape()).value());
  if (size > std::max(kMostGrowth * elements, kSmallCopy)) return std::nullopt;

  Indices source;
  for (const Index index : read->indices) {
    source.push_back(map_atoms(index, [&](const Atom* digit) { return axis_of.at(digit); }));
  }
  const Expr packed_read = operand_expr(operand, read.type(), packed_indices);
  nest.value = replace(nest.value, [&](Expr part) { return part == read ? packed_read : Expr(); });
  return Packing{constant.dtype(), axes,
                 if_then_else(in_bounds(source, constant.shape()),
                              operand_expr(0, read.type(), source), literal(read.type(), 0))};
}

}  // namespace tecc
