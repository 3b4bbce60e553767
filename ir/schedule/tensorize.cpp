#include "ir/schedule/tensorize.h"

#include <algorithm>

#include "ir/loop/sweeps.h"
#include "ir/ops/ops.h"

namespace tecc {
namespace {

/// The split whose inner loop is `loop`, if any.
const Relation* split_giving(const StageRecord& stage, const LoopRecord* loop) {
  const auto found = std::ranges::find_if(stage.relations, [&](const Relation& step) {
    return step.inner == loop && step.kind != Relation::Kind::kFuse;
  });
  return found == stage.relations.end() ? nullptr : &*found;
}

/// The numbers of the axes that were fused into `loop`. None if a split came before.
std::vector<size_t> axes_in(const StageRecord& stage, const LoopRecord* loop) {
  const auto axis = std::ranges::find(stage.axes, loop, &Axis::loop);
  if (axis != stage.axes.end()) return {static_cast<size_t>(axis - stage.axes.begin())};
  const auto fuse = std::ranges::find_if(stage.relations, [&](const Relation& step) {
    return step.whole == loop && step.kind == Relation::Kind::kFuse;
  });
  if (fuse == stage.relations.end()) return {};
  const auto outer = axes_in(stage, fuse->outer);
  const auto inner = axes_in(stage, fuse->inner);
  return outer.empty() || inner.empty() ? std::vector<size_t>() : concatenated(outer, inner);
}

/// Those that `whole` runs over, of which the tensorised `loop` is a part.
std::vector<size_t> axes_of_side(const Nest& nest, const LoopRecord& loop,
                                 const LoopRecord* whole) {
  std::vector<size_t> axes = axes_in(*nest.stage, whole);
  if (axes.empty()) {
    refuse_loop(loop, "cannot be tensorised, as it is no inner part of an axis or of fused axes");
  }
  for (const size_t axis : axes) {
    if (axes.size() == 1 || nest.spans[axis].size == nest.stage->axes[axis].variable.extent())
      continue;
    refuse_loop(loop, "cannot be tensorised, as it fuses axes of which it computes only a part");
  }
  return axes;
}

void check_is_innermost(const Nest& nest, const LoopRecord& loop) {
  const size_t loops_from_it = nest.stage->loops.size() - nest.stage->depth_of(&loop);
  if (loops_from_it == 0 || loops_from_it > 2 || nest.attached.contains(&loop) ||
      loop.kind != LoopKind::kSerial) {
    refuse_loop(loop, "is tensorised, so it must stay one of the two innermost, and as it is");
  }
}

bool mentions_any(Expr expr, const Indices& variables) {
  return std::ranges::any_of(variables, [&](Index variable) { return mentions(expr, variable); });
}

/// The reductions that `expr` computes whatever its conditions are.
void find_reductions(Expr expr, std::set<const ExprNode*>& seen, Exprs& found) {
  if (!seen.insert(expr.get()).second) return;
  if (expr->kind == ExprKind::kReduce) found.push_back(expr);
  if (expr->kind != ExprKind::kCall) return;
  for (const Expr operand : expr->operands) find_reductions(operand, seen, found);
}

std::set<int> operands_in(Expr expr) {
  std::set<int> numbers;
  visit(expr, [&](Expr part) {
    if (part->kind == ExprKind::kOperand) numbers.insert(part->number);
  });
  return numbers;
}

bool mentions_symbols(Expr expr) {
  return std::ranges::any_of(indices_in(expr), [](Index index) {
    return std::ranges::count(index.polynomial().leaves, AtomKind::kSymbol, &Atom::kind) != 0;
  });
}

/// Whether `factor` is an element of an operand, or zero in its padding.
bool is_plain_read(Expr factor) {
  const bool is_padded = factor->kind == ExprKind::kIf && as_number(factor->operands[2]) == 0;
  return is_padded ? is_plain_read(factor->operands[1]) : factor->kind == ExprKind::kOperand;
}

}  // namespace

TensorizedStage::TensorizedStage(const Nest& nest, Grid& grid, const std::set<int>& packable,
                                 Tensorizer tensorizer)
    : nest_(nest), block_guards_(nest.guards) {
  const StageRecord& stage = *nest.stage;
  const Tensorization& decision = *stage.tensorization;
  rows_ = find_side(*decision.rows);
  columns_ = find_side(*decision.columns);
  if (!columns_.block_size.constant()) {
    refuse_loop(*decision.columns, "needs a constant extent, and not ", columns_.block_size);
  }
  for (size_t axis = 0; axis < stage.axes.size(); ++axis) {
    const Index variable = stage.axes[axis].variable;
    if (tecc::mentions_any(variable, concatenated(rows_.axes, columns_.axes))) continue;
    batch_axes_.push_back(variable);
    batch_position_[variable] = nest.position[axis];
  }
  find_factors();
  find_packed_operand(packable);

  const auto size = [](const Indices& axes) { return product(extents_of(axes)); };
  const BlockedGemm gemm{
      .sizes = {size(batch_axes_), size(rows_.axes), size(columns_.axes), size(sum_->indices)},
      .run = sum_->indices.back().extent(),
      .stored_type = stage.schedule->node->result().dtype(),
      .block_m = rows_.block_size,
      .block_n = columns_.block_size.value(),
      .tile = decision.tile,
      .instruction = decision.instruction,
      .stages = decision.steps->stages,
      .most_splits = decision.most_splits,
      .is_b_packed = packed_operand_.has_value()};
  try {
    code_ = tensorizer(gemm, stage.schedule->target);
  } catch (const UserError& error) {
    refuse_stage(stage, "cannot be tensorised: ", error.what());
  }
  if (stage.schedule->target.device == Device::kCuda) claim_threads(grid);
}

TensorizedStage::Side TensorizedStage::find_side(const LoopRecord& loop) {
  const StageRecord& stage = *nest_.stage;
  check_is_innermost(nest_, loop);
  const LoopRecord* whole = &loop;
  while (const Relation* split = split_giving(stage, whole)) whole = split->whole;

  Side side;
  Index flat = nest_.values.at(whole);  // the row or column in hand
  for (const size_t axis : axes_of_side(nest_, loop, whole)) {
    side.axes.push_back(stage.axes[axis].variable);
    flat = flat + nest_.spans[axis].first;
  }
  const Index variable = nest_.variables.at(&loop);
  const Index first = flat - variable;
  side.block_size = extents_of({variable})[0];

  // The tile code knows where the matrix ends, given a block that starts inside it.
  const Index limit = product(extents_of(side.axes));
  const bool may_overshoot = std::erase(block_guards_, less(flat, limit)) != 0;
  const Relation* split = split_giving(stage, &loop);
  const bool covers_just_the_matrix = nest_.root == &nest_ && split != nullptr &&
                                      split->whole == whole &&
                                      split->kind == Relation::Kind::kSplitByFactor;
  if (covers_just_the_matrix) {
    side.block = nest_.values.at(split->outer);
    return side;
  }

  if (may_overshoot) block_guards_.push_back(less(first, limit));
  const std::optional<Index> block = first == 0 ? Index(0) : divide_exactly(first, side.block_size);
  const auto depends_on_loop = [&](Expr expr) { return variable != 0 && mentions(expr, variable); };
  if (!block || depends_on_loop(first) || std::ranges::any_of(block_guards_, depends_on_loop)) {
    refuse_loop(loop, "cannot be tensorised, as its extent does not divide what lies around it");
  }
  side.block = *block;
  return side;
}

void TensorizedStage::find_factors() {
  const StageRecord& stage = *nest_.stage;
  // A factor may name an axis of size 1, and still not depend on it.
  Substitution only_places;
  for (const Axis& axis : stage.axes) {
    if (axis.variable.extent() == 1) only_places[axis.variable] = 0;
  }
  element_ = substitute(nest_.element, only_places);
  Exprs sums;
  std::set<const ExprNode*> seen;
  find_reductions(element_, seen, sums);
  if (sums.size() != 1 || sums[0]->function != Fn::kAdd || sums[0].type() != DType::kF32 ||
      !is_call(sums[0]->operands[0], Fn::kMul)) {
    refuse_stage(stage, "cannot be tensorised, as it does not hold one sum of products of f32");
  }
  sum_ = sums[0];
  a_ = sum_->operands[0]->operands[0];
  b_ = sum_->operands[0]->operands[1];
  const auto is_gemm = [&] {
    return !mentions_any(a_, columns_.axes) && !mentions_any(b_, rows_.axes);
  };
  if (!is_gemm()) std::swap(a_, b_);
  if (!is_gemm() || std::ranges::any_of(extents_of(sum_->indices), has_variables)) {
    refuse_stage(stage, "cannot be tensorised, as a factor depends on both rows and columns");
  }
}

void TensorizedStage::find_packed_operand(const std::set<int>& packable) {
  const std::set<int> operands = operands_in(b_);
  if (operands.size() != 1 || !packable.contains(*operands.begin())) return;
  for (const Index axis : batch_axes_) {
    if (mentions(b_, axis)) packed_batch_axes_.push_back(axis);
  }
  const Indices axes = concatenated(concatenated(packed_batch_axes_, columns_.axes), sum_->indices);
  if (product(extents_of(axes)).constant() && !mentions_symbols(b_)) {
    packed_operand_ = *operands.begin();
  }
}

void TensorizedStage::claim_threads(Grid& grid) {
  const StageRecord& stage = *nest_.stage;
  const auto is_per_thread = [](const LoopRecord* loop) { return is_thread(loop->kind); };
  if ((nest_.root != &nest_ && !nest_.is_shared()) ||
      std::ranges::any_of(stage.loops, is_per_thread)) {
    refuse_stage(stage, "is tensorised, which takes a whole block: it cannot be local to a thread ",
                 "or bind threads");
  }
  const Index threads = code_->threads();
  thread_ = grid.emplace(LoopKind::kThreadX, Index::variable("thread", threads)).first->second;
  if (thread_.extent() != threads || grid.rbegin()->first != LoopKind::kThreadX) {
    refuse_stage(stage, "is tensorised for ", threads, " threads, so its launch must have as many ",
                 "along threadIdx.x, and no other thread axis");
  }

  if (stage.tensorization->most_splits == 1) return;
  const auto is_one_block = [&](const LoopRecord* loop) {
    return is_bound(loop->kind) || nest_.variables.at(loop) == 0;
  };
  if (nest_.root != &nest_ || grid.contains(LoopKind::kBlockZ) ||
      !std::ranges::all_of(trimmed(stage.loops, 0, 2), is_one_block)) {
    refuse_stage(stage, "has split-K, so it must be a launch whose other loops are all bound to ",
                 "blockIdx.x or y");
  }
  if (code_->splits() == 1) return;
  split_ = grid[LoopKind::kBlockZ] = Index::variable("split", code_->splits());
}

Expr TensorizedStage::at(Expr expr, Substitution position, Index row, Index column, Index k) const {
  position.merge(unflatten(row, rows_.axes));
  position.merge(unflatten(column, columns_.axes));
  position.merge(unflatten(k, sum_->indices));
  return substitute(expr, position);
}

Packing TensorizedStage::pack() const {
  const Indices batch = make_variables(extents_of(packed_batch_axes_), "batch");
  Substitution position;
  for (const Index axis : batch_axes_) position[axis] = 0;
  for (size_t k = 0; k < batch.size(); ++k) position[packed_batch_axes_[k]] = batch[k];
  const Expr b = replace_operands(
      b_, [](int, const Indices& indices) { return operand_expr(0, DType::kF32, indices); });
  Packing packing =
      code_->pack([&](Index k, Index column) { return at(b, position, 0, column, k); });
  packing.axes = concatenated(batch, packing.axes);

  // A lookup can share the packed copy of a plain matrix.
  const Indices matrix{linearize(sum_->indices, extents_of(sum_->indices)), columns_.axes[0]};
  const bool is_matrix = b->kind == ExprKind::kOperand && b->indices.size() >= 2 &&
                         trimmed(b->indices, static_cast<int>(b->indices.size()) - 2) == matrix;
  if (!is_matrix || !batch.empty() || columns_.axes.size() != 1) packing.indices_of = nullptr;
  return packing;
}

void TensorizedStage::describe_ports(KernelPlan& plan) const {
  const ScheduleRecord& schedule = *nest_.stage->schedule;
  const InputPort port = code_->port();
  for (const Expr factor : {a_, b_}) {
    for (const int operand : operands_in(factor)) {
      if (schedule.stage_numbered(operand) != nullptr) continue;
      plan.inputs[operand].takes_expression &= port.takes_expression;
      plan.inputs[operand].is_rounded = port.is_rounded && is_plain_read(factor);
    }
  }
  if (packed_operand_) plan.inputs[*packed_operand_].packing = pack();
}

KernelBuilder::Body TensorizedStage::prepare(KernelBuilder& kernel,
                                             const Connections& connections) const {
  GemmBlock block{
      .batch = linearize(substitute(batch_axes_, batch_position_), extents_of(batch_axes_)),
      .row_block = rows_.block,
      .column_block = columns_.block,
      .thread = thread_,
      .split = split_};
  block.a = [=, this](Index row, Index k) {
    return connections.read(at(a_, batch_position_, row, 0, k));
  };
  block.b = [=, this](Index k, Index column) {
    return connections.read(at(b_, batch_position_, 0, column, k));
  };
  block.any_a = [=, this](Index batch, Index row, Index k) {
    return connections.read(at(a_, unflatten(batch, batch_axes_), row, 0, k));
  };
  block.any_b = [=, this](Index batch, Index k, Index column) {
    return connections.read(at(b_, unflatten(batch, batch_axes_), 0, column, k));
  };
  if (packed_operand_) {
    block.packed_b = [=, this](const Indices& indices) {
      const Indices batch = substitute(packed_batch_axes_, batch_position_);
      return connections.read_packed(*packed_operand_, concatenated(batch, indices));
    };
  }
  block.store = [=, this](Index row, Index column, Expr value) {
    // It stands in for the sum while operands are spliced in, as `value` must stay as it is.
    const Expr total = load(make_buffer("total", DType::kF32, Scope::kRegister, 1));
    const Expr rest = replace(element_, [&](Expr part) { return part == sum_ ? total : Expr(); });
    const Expr element = connections.read(at(rest, batch_position_, row, column, 0));
    Indices position;
    for (const Axis& axis : nest_.stage->axes) {
      position.push_back(as_index(at(axis.variable, batch_position_, row, column, 0)).value_or(0));
    }
    connections.write(position,
                      replace(element, [&](Expr part) { return part == total ? value : Expr(); }));
  };
  return code_->prepare(kernel, block);
}

}  // namespace tecc
