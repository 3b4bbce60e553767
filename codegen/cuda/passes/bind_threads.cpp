#include "codegen/cuda/passes/bind_threads.h"

#include <algorithm>
#include <array>
#include <utility>

#include "codegen/cuda/gpus.h"
#include "codegen/cuda/intrinsics.h"
#include "codegen/cuda/passes/all_reduce.h"

namespace tecc::cuda {
namespace {

// The axes are numbered as in LoopKind: the grid's x, y and z, then the block's.
constexpr size_t kAxes = 6;
constexpr size_t kFirstThreadAxis = 3;
constexpr int64_t kMostBlocksInYOrZ = 65535;
constexpr int64_t kMostThreadsInZ = 64;
constexpr int64_t kParallelThreads = 128;

std::optional<size_t> axis_of(const Stmt& statement) {
  if (statement.kind != StmtKind::kLoop || statement.loop < LoopKind::kBlockX) return std::nullopt;
  return static_cast<size_t>(statement.loop) - static_cast<size_t>(LoopKind::kBlockX);
}

Block only_launch(KernelBuilder& kernel) {
  std::vector<Block> launches = kernel.finish();
  return launches.empty() ? Block{} : std::move(launches[0]);
}

/// Gives each iteration of an outermost parallel loop a thread.
Block spread_parallel_loops(const Block& block, bool is_outermost = true) {
  KernelBuilder kernel;
  for (Stmt statement : block) {
    const bool is_parallel =
        statement.kind == StmtKind::kLoop && statement.loop == LoopKind::kParallel;
    const bool stays_outermost = is_outermost && !is_parallel && !axis_of(statement);
    statement.body = spread_parallel_loops(statement.body, stays_outermost);
    statement.otherwise = spread_parallel_loops(statement.otherwise, stays_outermost);
    if (!is_parallel || !is_outermost || has_variables(statement.index.extent())) {
      if (is_parallel) statement.loop = LoopKind::kSerial;
      kernel.add(std::move(statement));
      continue;
    }
    const Index count = statement.index.extent();
    const int64_t threads = std::clamp<int64_t>(count.upper_bound(), 1, kParallelThreads);
    kernel.loop("block", ceildiv(count, threads), LoopKind::kBlockX, [&](Index group) {
      kernel.loop("thread", threads, LoopKind::kThreadX, [&](Index thread) {
        const Index iteration = group * threads + thread;
        kernel.when(less(iteration, count), [&] {
          kernel.add({.kind = StmtKind::kLet, .index = statement.index, .value = iteration});
          for (Stmt& inner : statement.body) kernel.add(std::move(inner));
        });
      });
    });
  }
  return only_launch(kernel);
}

bool has_inside(const Stmt& statement, bool (*predicate)(const Stmt&)) {
  const auto has_it = [&](const Stmt& inner) { return has_inside(inner, predicate); };
  return predicate(statement) || std::ranges::any_of(statement.body, has_it) ||
         std::ranges::any_of(statement.otherwise, has_it);
}

bool synchronises(const Stmt& statement) {
  return statement.kind == StmtKind::kBarrier || statement.kind == StmtKind::kAllReduce;
}

/// Whether a thread may have work in here though a guard around it fails.
bool needs_all_threads(const Stmt& statement) {
  return has_inside(statement, [](const Stmt& inner) {
    return synchronises(inner) || axis_of(inner).value_or(0) >= kFirstThreadAxis;
  });
}

bool is_write_to(const Stmt& statement, Scope scope) {
  const bool writes = statement.kind == StmtKind::kStore || statement.kind == StmtKind::kAccumulate;
  return writes && statement.buffer->scope == scope;
}

/// What surrounds a statement.
struct Context {
  std::array<bool, kAxes> is_bound{};
  /// Guards that are not yet in force: for each axis, and then from conditions.
  Exprs pending = Exprs(kAxes + 1, boolean(true));

  Expr guard() const {
    Expr all = boolean(true);
    for (const Expr condition : pending) all = all && condition;
    return all;
  }
  Context once_guarded() const { return {is_bound}; }
};

class Binder {
 public:
  BoundKernel bind(const Block& body) {
    measure(body, {});
    for (Index& size : sizes_) size = size == 0 ? 1 : size;
    const Indices block(sizes_.begin() + kFirstThreadAxis, sizes_.end());
    if (product(block).value() > kMostThreads || block[2].value() > kMostThreadsInZ) {
      refuse("a block of ", block, " threads is too large: a GPU takes ", kMostThreads,
             " in all, and ", kMostThreadsInZ, " along z");
    }
    const Indices grid = define_positions();
    lower(body, {});
    return {grid, block, only_launch(kernel_)};
  }

 private:
  void measure(const Block& block, std::array<bool, kAxes> is_bound) {
    for (const Stmt& statement : block) {
      auto inside = is_bound;
      if (const auto axis = axis_of(statement)) {
        inside.at(*axis) = true;
        sizes_[*axis] = max(sizes_[*axis], launch_size(statement, *axis >= kFirstThreadAxis));
      }
      for (size_t axis = 0; axis < kFirstThreadAxis; ++axis) {
        // Such a write must happen even if the axis's loops are empty.
        if (!is_bound.at(axis) && is_write_to(statement, Scope::kGlobal)) {
          sizes_[axis] = max(sizes_[axis], 1);
        }
      }
      measure(statement.body, inside);
      measure(statement.otherwise, inside);
    }
  }

  static Index launch_size(const Stmt& loop, bool must_be_constant) {
    const Index extent = loop.index.extent();
    if (!must_be_constant && !has_variables(extent)) return extent;
    if (extent.upper_bound() > (must_be_constant ? kMostThreads : INT32_MAX)) {
      refuse("the loop ", loop.index.name(), " of extent ", extent, " is too long for ", loop.loop);
    }
    return extent.upper_bound();
  }

  Index define_position(const std::string& kind, size_t axis, Index size) {
    if (size == 1) return 0;
    const auto index_along = kind == "block" ? intrinsics::block_index : intrinsics::thread_index;
    return kernel_.let(cat(kind, "_", "xyz"[axis]), index_along(axis)(), size);
  }

  /// Gives the grid. An axis that may be too long for y or z is folded into x.
  Indices define_positions() {
    Indices grid(sizes_.begin(), sizes_.begin() + kFirstThreadAxis);
    const auto is_folded = [&](size_t axis) {
      return axis == 0 || sizes_[axis].upper_bound() > kMostBlocksInYOrZ;
    };
    Shape folded;
    for (size_t axis = kFirstThreadAxis; axis-- > 0;) {
      folded.push_back(is_folded(axis) ? std::exchange(grid[axis], 1) : 1);
    }
    grid[0] = product(folded);
    const Indices digits = delinearize(define_position("block", 0, grid[0]), folded);
    for (size_t axis = 0; axis < kFirstThreadAxis; ++axis) {
      positions_.push_back(is_folded(axis) ? digits[kFirstThreadAxis - 1 - axis]
                                           : define_position("block", axis, grid[axis]));
    }
    for (size_t axis = kFirstThreadAxis; axis < kAxes; ++axis) {
      positions_.push_back(define_position("thread", axis - kFirstThreadAxis, sizes_[axis]));
      if (positions_.back() != 0) per_thread_.push_back(positions_.back());
    }
    return grid;
  }

  bool differs_by_thread(Expr value) const {
    return std::ranges::any_of(indices_in(value),
                               [&](Index index) { return mentions_any(index, per_thread_); });
  }

  void lower(const Block& block, const Context& context) {
    const Expr guard = context.guard();
    const auto has_later_uses = [](const Stmt& statement) {
      return statement.kind == StmtKind::kLet || statement.kind == StmtKind::kAllocate;
    };
    for (auto next = block.begin(); next != block.end();) {
      auto end = std::find_if(next, block.end(), needs_all_threads);
      if (end != block.end()) end = std::find_if(next, end, has_later_uses);
      if (end == next) {
        lower_statement(*next++, context);
        continue;
      }
      kernel_.when(guard, [&] {
        for (; next != end; ++next) lower_statement(*next, context.once_guarded());
      });
      next = end;
    }
  }

  void lower_statement(const Stmt& statement, const Context& context) {
    switch (statement.kind) {
      case StmtKind::kLoop: return lower_loop(statement, context);
      case StmtKind::kIf: return lower_if(statement, context);
      case StmtKind::kLet: return define(statement.index, guarded(statement.value, context));
      case StmtKind::kAllReduce: return lower_guarded_all_reduce(statement, context);
      default:
        return kernel_.when(is_the_writer(statement, context), [&] { kernel_.add(statement); });
    }
  }

  /// `value`, but zero where evaluating it might read out of bounds.
  static Expr guarded(Expr value, const Context& context) {
    if (!contains(value, ExprKind::kLoad)) return value;
    return if_then_else(context.guard(), value, integer_literal(value.type(), 0));
  }

  void define(Index variable, Expr value) {
    if (differs_by_thread(value)) per_thread_.push_back(variable);
    kernel_.add({.kind = StmtKind::kLet, .index = variable, .value = value});
  }

  Expr is_the_writer(const Stmt& statement, const Context& context) const {
    const size_t first_axis = is_write_to(statement, Scope::kGlobal)   ? 0
                              : is_write_to(statement, Scope::kShared) ? kFirstThreadAxis
                                                                       : kAxes;
    Expr is_first = boolean(true);
    for (size_t axis = first_axis; axis < kAxes; ++axis) {
      if (!context.is_bound.at(axis)) is_first = is_first && equal(positions_[axis], Index(0));
    }
    return is_first;
  }

  void lower_loop(const Stmt& loop, Context context) {
    const Index extent = loop.index.extent();
    const auto axis = axis_of(loop);
    if (!axis) {
      if (differs_by_thread(extent) && has_inside(loop, synchronises)) {
        refuse("the loop ", loop.index.name(),
               " holds a barrier, so its extent must be the same in all threads");
      }
      return kernel_.loop(loop.index, loop.loop, [&] { lower(loop.body, context); });
    }
    const Index position = positions_[*axis];
    const Expr is_within = extent == sizes_[*axis] ? boolean(true) : less(position, extent);
    const bool is_uniform = *axis < kFirstThreadAxis;
    context.is_bound.at(*axis) = true;
    if (!is_uniform) context.pending[*axis] = is_within;
    kernel_.when(is_uniform ? is_within : boolean(true), [&] {
      define(loop.index, position);
      lower(loop.body, context);
    });
  }

  void lower_if(const Stmt& branch, const Context& context) {
    const bool is_uniform = !differs_by_thread(branch.value);
    Expr condition = is_uniform ? branch.value : guarded(branch.value, context);
    if (is_uniform || !has_inside(branch, synchronises)) {
      return kernel_.when(
          condition, [&] { lower(branch.body, context); },
          [&] { lower(branch.otherwise, context); });
    }
    if (contains(condition, ExprKind::kLoad)) {  // the body may change what it reads
      const Index taken = Index::variable("taken", 2);
      define(taken, cast(DType::kI64, condition));
      condition = equal(taken, Index(1));
    }
    Context inside = context;
    inside.pending.back() = context.pending.back() && condition;
    lower(branch.body, inside);
    inside.pending.back() = context.pending.back() && !condition;
    lower(branch.otherwise, inside);
  }

  void lower_guarded_all_reduce(const Stmt& all_reduce, const Context& context) {
    const Indices threads(positions_.begin() + kFirstThreadAxis, positions_.end());
    const Expr guard = context.guard();
    if (guard == boolean(true)) return lower_all_reduce(kernel_, all_reduce, threads);
    const DType type = all_reduce.buffer->type;
    const Expr identity = constant_expr(type, identity_of(all_reduce.combiner, type));
    Stmt on_copy = all_reduce;
    on_copy.buffer = kernel_.allocate("combined", type, Scope::kRegister);
    on_copy.index = 0;
    kernel_.store(on_copy.buffer, 0,
                  if_then_else(guard, load(all_reduce.buffer, all_reduce.index), identity));
    lower_all_reduce(kernel_, on_copy, threads);
    kernel_.when(guard,
                 [&] { kernel_.store(all_reduce.buffer, all_reduce.index, load(on_copy.buffer)); });
  }

  KernelBuilder kernel_;
  Shape sizes_ = Shape(kAxes, 0);
  Indices positions_;
  Indices per_thread_;  // the variables that differ within a block
};

}  // namespace

BoundKernel bind_threads(const Block& body) {
  // The bodies of bound loops join the block around them, so no two may share a variable.
  return Binder().bind(substitute(spread_parallel_loops(body), {}));
}

}  // namespace tecc::cuda
