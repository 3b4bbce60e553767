#include "passes/loop/pipeline.h"

#include <algorithm>
#include <bit>
#include <map>
#include <ranges>

#include "passes/loop/load_ahead.h"
#include "tecc/error.h"

namespace tecc {
namespace {

constexpr int64_t kAsyncCopyBytes = 16;
// Each stage starts in the first bank.
constexpr int64_t kStageAlignmentBytes = 128;

/// The statements before and after the loop's first barrier.
struct Halves {
  Block producer;
  Block consumer;
};

Halves halves_of(const Stmt& loop) {
  const auto barrier = std::ranges::find(loop.body, StmtKind::kBarrier, &Stmt::kind);
  TECC_ASSERT(barrier != loop.body.end());
  return {{loop.body.begin(), barrier}, {barrier + 1, loop.body.end()}};
}

bool is_aligned_vector_copy(const Stmt& store) {
  if (store.kind != StmtKind::kStore || store.value->kind != ExprKind::kLoad) return false;
  const Buffer* source = store.value->buffer;
  const int64_t elements = kAsyncCopyBytes / byte_size(source->type);
  return store.buffer->scope == Scope::kShared && source->scope == Scope::kGlobal &&
         store.buffer->type == source->type && store.count == elements &&
         store.value->indices.back() == elements && is_multiple(store.index, elements) &&
         is_multiple(store.value->indices[0], elements);
}

Block with_async_copies(Block block) {
  for (Stmt& statement : block) {
    statement.body = with_async_copies(std::move(statement.body));
    statement.otherwise = with_async_copies(std::move(statement.otherwise));
    if (!is_aligned_vector_copy(statement)) continue;
    const Expr target = address_of(statement.buffer, statement.index);
    const Expr source = address_of(statement.value->buffer, statement.value->indices[0]);
    statement = {.kind = StmtKind::kEvaluate,
                 .value = intrinsics::cp_async({target, source, boolean(true)})};
  }
  return block;
}

/// `own && shared`, for the copy of one `pass` of an unrolled loop. Where it can, it moves `shared`
/// into an operand of the comparison, which all passes then have in common.
Expr in_one_comparison(Expr own, Expr shared, Index pass) {
  if (own->kind != ExprKind::kCall || !mentions(own, pass)) return own && shared;
  const Exprs& sides = own->operands;
  if (own->function == Fn::kAnd) {
    const bool is_second = mentions(sides[1], pass);
    const Expr other = sides[is_second ? 0 : 1];
    const Expr chosen = sides[is_second ? 1 : 0];
    return mentions(other, pass) ? other && in_one_comparison(chosen, shared, pass)
                                 : in_one_comparison(chosen, other && shared, pass);
  }
  const auto word = [](int64_t bits) { return integer_literal(DType::kU32, bits); };
  if (own->function == Fn::kEqual && sides[1] == word(0)) {
    return equal(bitwise_or(sides[0], select(shared, word(0), word(1))), word(0));
  }
  if (own->function != Fn::kLess || !as_index(sides[0]) || !as_index(sides[1]))
    return own && shared;
  const Index room = *as_index(sides[1]) - *as_index(sides[0]);
  const Index first_room = substitute(room, {{pass, 0}});
  const Index used = first_room - room;
  if (used.lower_bound() < 0 || first_room.lower_bound() < INT32_MIN ||
      max(used, first_room).upper_bound() > INT32_MAX) {
    return own && shared;
  }
  const auto narrow = [](Index value) { return cast(DType::kI32, value); };
  return less(narrow(used), select(shared, narrow(first_room), narrow(0)));
}

/// `block` with each copy giving zeros unless `condition` holds. Nothing if it does other work.
/// `pass` is the variable of the loop around it, if there is one.
std::optional<Block> with_predicated_copies(Block block, Expr condition,
                                            std::optional<Index> pass = {}) {
  for (Stmt& statement : block) {
    if (statement.kind == StmtKind::kEvaluate && is_call(statement.value, intrinsics::cp_async)) {
      Exprs arguments = statement.value->operands;
      Expr& exists = arguments.back();
      exists = pass ? in_one_comparison(exists, condition, *pass) : exists && condition;
      statement.value = intrinsics::cp_async(arguments);
      continue;
    }
    const bool is_loop = statement.kind == StmtKind::kLoop;
    const bool is_control =
        is_loop || statement.kind == StmtKind::kLet || statement.kind == StmtKind::kIf;
    const bool reads = statement.value.exists() && contains(statement.value, ExprKind::kLoad);
    const std::optional<Block> body =
        with_predicated_copies(statement.body, condition, is_loop ? statement.index : pass);
    if (!is_control || reads || !body || !statement.otherwise.empty()) return std::nullopt;
    statement.body = *body;
  }
  return block;
}

/// For how many more trips the consumer's wgmma may read a stage. Nothing if it has none.
std::optional<int64_t> wgmma_lag(const Block& consumer) {
  std::optional<int64_t> lag;
  for_each_expr(consumer, [&](Expr part) {
    if (is_call(part, intrinsics::wgmma_wait)) lag = part->operands[0]->constant.integer;
  });
  return lag;
}

/// How many trips before its use a stage is filled.
int64_t count_ahead(const Stmt& loop) {
  const int64_t most = loop.stages - 1 - wgmma_lag(halves_of(loop).consumer).value_or(0);
  return std::clamp<int64_t>(loop.index.extent().upper_bound(), 1, most);
}

/// A loop that its prologue fills needs only a stage for each trip. Any other needs them all, as
/// its fills past the last trip write zeros.
int64_t count_stages(const Stmt& loop) {
  const int64_t ahead = count_ahead(loop);
  return loop.index.extent().upper_bound() <= ahead ? ahead : loop.stages;
}

class Pipeliner {
 public:
  Block run(const Block& block) {
    for_each_stmt(block, [&](const Stmt& loop) {
      if (loop.stages > 1) make_rings(loop);
    });
    return rings_.empty() ? block : rebuild(block);
  }

 private:
  /// The copies of one buffer, one after another.
  struct Ring {
    const Buffer* buffer;
    Index stride;
  };

  void make_rings(const Stmt& loop) {
    for (const Buffer* buffer : written_buffers(halves_of(loop).producer)) {
      if (buffer->scope != Scope::kShared) continue;
      const int64_t unit = kStageAlignmentBytes / byte_size(buffer->type);
      const Index stride = ceildiv(buffer->size, unit) * unit;
      const Index size = stride * count_stages(loop);
      rings_.emplace(buffer,
                     Ring{make_buffer(buffer->name, buffer->type, Scope::kShared, size), stride});
    }
  }

  Block rebuild(const Block& block) {
    return kernel_.collect([&] {
      for (Stmt statement : block) {
        if (statement.stages > 1) {
          write_pipeline(statement);
          continue;
        }
        if (statement.kind == StmtKind::kAllocate && rings_.contains(statement.buffer)) {
          statement.buffer = rings_.at(statement.buffer).buffer;
        }
        statement.body = rebuild(statement.body);
        statement.otherwise = rebuild(statement.otherwise);
        kernel_.add(std::move(statement));
      }
    });
  }

  Block in_stage(Block block, Index stage) const {
    const auto relocate = [&](const Buffer*& buffer, Index& address) {
      const Ring& ring = rings_.at(buffer);
      buffer = ring.buffer;
      address = address + stage * ring.stride;
    };
    const auto relocate_access = [&](Expr part) {
      if (!rings_.contains(part->buffer)) return part;
      ExprNode node = *part.get();
      relocate(node.buffer, node.indices[0]);
      return make_expr(std::move(node));
    };
    for (Stmt& statement : block) {
      if (rings_.contains(statement.buffer)) relocate(statement.buffer, statement.index);
      if (statement.value.exists()) statement.value = rewrite(statement.value, relocate_access);
      statement.body = in_stage(std::move(statement.body), stage);
      statement.otherwise = in_stage(std::move(statement.otherwise), stage);
    }
    return block;
  }

  /// One pipelined loop, as it is written.
  struct Pipeline {
    Index trip;
    Block producer;
    Block consumer;
    std::optional<int64_t> wgmma_lag;
    int64_t stages;
    int64_t ahead;
    // Counters that wrap around spare the loop a division.
    const Buffer* reading;
    const Buffer* filling;

    Index trips() const { return trip.extent(); }
  };

  void add(const Block& block) {
    for (const Stmt& statement : block) kernel_.add(statement);
  }

  const Buffer* allocate_counter(const std::string& name, Index start) {
    const Buffer* counter = kernel_.allocate(name, DType::kI32, Scope::kRegister);
    kernel_.store(counter, 0, start);
    return counter;
  }

  /// Gives the counter's value, and moves it on.
  Index advance(const Pipeline& pipeline, const Buffer* counter, const std::string& name) {
    const Index stage = kernel_.let(name, load(counter), pipeline.stages);
    const Expr is_last = equal(stage, Index(pipeline.stages - 1));
    const bool wraps_by_mask = std::has_single_bit(static_cast<uint64_t>(pipeline.stages));
    kernel_.store(counter, 0,
                  wraps_by_mask ? Expr(mod(stage + 1, pipeline.stages))
                                : select(is_last, Index(0), stage + 1));
    return stage;
  }

  /// Copies take their condition as a predicate, since a branch would keep the compiler from
  /// spreading them among the consumer's instructions. Past the last trip, they give zeros.
  void fill(const Pipeline& pipeline, Index trip, Index stage) {
    const Expr is_needed = less(trip, pipeline.trips());
    const Block copies = in_stage(substitute(pipeline.producer, {{pipeline.trip, trip}}), stage);
    if (const auto predicated = with_predicated_copies(copies, is_needed)) return add(*predicated);
    kernel_.when(is_needed, [&] { add(copies); });
  }

  /// Every step commits a group, even an empty one, so that a wait can count them.
  void write_prologue(const Pipeline& pipeline) {
    kernel_.loop("prologue", pipeline.ahead, [&](Index trip) {
      fill(pipeline, trip, trip);
      kernel_.call(intrinsics::cp_async_commit);
    });
  }

  void fill_ahead(const Pipeline& pipeline, Index trip) {
    if (!always_at_most(pipeline.trips(), pipeline.ahead)) {
      fill(pipeline, trip + pipeline.ahead, advance(pipeline, pipeline.filling, "filled"));
    }
    kernel_.call(intrinsics::cp_async_commit);
  }

  /// After this, the next stage to read has landed, and all have done with the one to fill.
  void wait_for_stage(const Pipeline& pipeline) {
    kernel_.call(intrinsics::cp_async_wait, {Index(pipeline.ahead - 1)});
    if (pipeline.wgmma_lag) kernel_.call(intrinsics::fence_proxy_async);
    kernel_.barrier();
  }

  void write_plain_loop(const Pipeline& pipeline) {
    kernel_.loop(pipeline.trip.name(), pipeline.trips(), [&](Index trip) {
      wait_for_stage(pipeline);
      fill_ahead(pipeline, trip);
      const Index stage = advance(pipeline, pipeline.reading, "stage");
      add(in_stage(substitute(pipeline.consumer, {{pipeline.trip, trip}}), stage));
    });
  }

  /// The barrier stands before a trip's last work, which then hides the next trip's first load.
  void write_rotated_loop(const Pipeline& pipeline, const LoadsAhead& parts) {
    const bool fills_all = with_predicated_copies(pipeline.producer, boolean(true)).has_value();
    add(parts.allocations);
    const auto load_first = [&](Index trip, Index stage) {
      wait_for_stage(pipeline);
      kernel_.when(boolean(fills_all) || less(trip, pipeline.trips()),
                   [&] { add(in_stage(substitute(parts.first_load, {}), stage)); });
    };
    load_first(0, 0);
    kernel_.loop(pipeline.trip, LoopKind::kSerial, [&] {
      fill_ahead(pipeline, pipeline.trip);
      add(in_stage(parts.middle, advance(pipeline, pipeline.reading, "stage")));
      load_first(pipeline.trip + 1, kernel_.let("next", load(pipeline.reading), pipeline.stages));
      add(parts.last_work);
    });
  }

  void write_pipeline(const Stmt& loop) {
    const Halves halves = halves_of(loop);
    Pipeline pipeline{.trip = loop.index,
                      .producer = with_async_copies(halves.producer),
                      .consumer = rebuild(halves.consumer),
                      .wgmma_lag = wgmma_lag(halves.consumer),
                      .stages = count_stages(loop),
                      .ahead = count_ahead(loop)};
    write_prologue(pipeline);
    pipeline.reading = allocate_counter("reading", 0);
    pipeline.filling = allocate_counter("filling", pipeline.ahead % pipeline.stages);

    const auto staged = std::views::keys(rings_);
    const auto parts = load_ahead(pipeline.consumer, loop.index, {staged.begin(), staged.end()});
    if (parts && pipeline.stages > 1) {
      write_rotated_loop(pipeline, *parts);
    } else {
      write_plain_loop(pipeline);
    }
    // Zeros for trips past the last may still be under way, or with no trips, earlier copies.
    kernel_.call(intrinsics::cp_async_wait, {Index(0)});
    if (pipeline.wgmma_lag.value_or(0) > 0) kernel_.call(intrinsics::wgmma_wait, {Index(0)});
    kernel_.barrier();
  }

  KernelBuilder kernel_;
  std::map<const Buffer*, Ring> rings_;
};

}  // namespace

Block pipeline(const Block& block) {
  return Pipeliner().run(block);
}

}  // namespace tecc
