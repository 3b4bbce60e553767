#include "passes/loop/vectorize.h"

#include <algorithm>

#include "tecc/error.h"

namespace tecc {
namespace {

Stmt vector_store(const Buffer* buffer, Index index, Index count, Expr value) {
  return {
      .kind = StmtKind::kStore, .buffer = buffer, .index = index, .count = count, .value = value};
}

Expr vector_load(const Buffer* buffer, Index index, int lanes) {
  return make_expr({.kind = ExprKind::kLoad,
                    .type = buffer->type,
                    .lanes = lanes,
                    .buffer = buffer,
                    .indices = {index, lanes}});
}

bool is_vector_number(DType type, VectorTypes types) {
  return type != DType::kBool && has_vectors(compute_type(type), types);
}

/// A statement that only reads an address, as a prefetch does. One lane's is enough.
bool is_hint(Expr call) {
  if (call->intrinsic == nullptr) return false;
  const std::vector<Parameter>& parameters = call->intrinsic->signature().parameters;
  return parameters.size() == 1 && parameters[0].use == Parameter::Use::kReads;
}

/// Whether the loop's statements can run one after another, each for all lanes.
bool can_vectorize(const Stmt& loop, VectorTypes types) {
  bool has_vector_work = false;
  bool has_private_state = false;
  for_each_stmt(loop.body, [&](const Stmt& inner) {
    has_vector_work |= inner.buffer != nullptr && is_vector_number(inner.buffer->type, types);
    has_private_state |= inner.kind == StmtKind::kAllocate || inner.kind == StmtKind::kBarrier ||
                         inner.kind == StmtKind::kAllReduce ||
                         (inner.kind == StmtKind::kLoop && inner.loop > LoopKind::kVector) ||
                         (inner.kind == StmtKind::kLet && mentions(inner.value, loop.index));
  });
  return has_vector_work && !has_private_state;
}

/// Vectorises one loop. A total that all iterations add to gets a vector of partial totals.
class LoopVectorizer {
 public:
  LoopVectorizer(const Stmt& loop, int lanes, VectorTypes types, int partial_totals)
      : loop_(loop), lanes_(lanes), types_(types), sets_(waits_for_totals() ? partial_totals : 1) {}

  Block run() {
    for (const Stmt& statement : loop_.body) {
      if (is_total(statement) && !partials_.contains(statement.buffer)) start_partials(statement);
    }
    const Index extent = loop_.index.extent();
    if (extent.upper_bound() <= lanes_) {
      add_partial_vector(0, extent);
    } else {
      const Index whole = floordiv(extent, lanes_);
      const Index in_rounds = sets_ == 1 ? 0 : floordiv(whole, sets_) * sets_;
      add_rounds(floordiv(in_rounds, sets_));
      const Index rest = sets_ == 1 ? whole : mod(whole, sets_);
      const bool is_short = rest.constant() && rest.value() <= kMostUnrolledVectors;
      kernel_.loop(loop_.index.name(), rest, is_short ? LoopKind::kUnrolled : LoopKind::kSerial,
                   [&](Index vector) { add_vector((in_rounds + vector) * lanes_, lanes_); });
      add_partial_vector(whole * lanes_, mod(extent, lanes_));
    }
    for (const Stmt& statement : loop_.body) finish_partials(statement);
    std::vector<Block> blocks = kernel_.finish();
    return blocks.empty() ? Block{} : std::move(blocks[0]);
  }

 private:
  // Register tiles need constant indices, and are at most this wide.
  static constexpr int64_t kMostUnrolledVectors = 4;
  // A dearer term takes longer than adding it, and a shorter loop overlaps with the next.
  static constexpr int64_t kMostCheapCost = 10;
  static constexpr int64_t kMostGatheredCost = 5;
  static constexpr int64_t kLeastLongVectors = 16;

  struct Partials {
    const Buffer* vector;
    Index index;
    Fn combiner;
  };

  bool is_total(const Stmt& total) const {
    if (total.kind != StmtKind::kAccumulate || !total.index.constant()) return false;
    const DType type = total.buffer->type;
    const bool is_integer_sum = type == DType::kI32 && total.combiner == Fn::kAdd;
    return type == DType::kF32 || (is_integer_sum && has_vectors(type, types_));
  }

  bool waits_for_totals() const {
    int64_t cost = 0;
    for (const Stmt& statement : loop_.body) {
      if (!is_total(statement)) return false;
      cost += cost_of(statement.value);
    }
    return cost <= kMostCheapCost &&
           loop_.index.extent().upper_bound() >= kLeastLongVectors * lanes_;
  }

  void start_partials(const Stmt& total) {
    const Buffer* vector =
        kernel_.allocate("partial", total.buffer->type, Scope::kRegister, sets_ * lanes_);
    partials_[total.buffer] = {vector, total.index, total.combiner};
    for (int set = 0; set < sets_; ++set) {
      kernel_.add(vector_store(vector, set * lanes_, lanes_, identity(total)));
    }
  }

  /// In each round, every set of partial totals takes one vector.
  void add_rounds(Index rounds) {
    kernel_.loop(loop_.index.name(), rounds, [&](Index round) {
      for (set_ = 0; set_ < sets_; ++set_) add_vector((round * sets_ + set_) * lanes_, lanes_);
      set_ = 0;
    });
  }

  void finish_partials(const Stmt& total) {
    const auto partials = partials_.extract(total.buffer);
    if (partials.empty()) return;
    const auto [vector, index, combiner] = partials.mapped();
    Expr all = vector_load(vector, 0, lanes_);
    for (int set = 1; set < sets_; ++set) {
      all = call(combiner, {all, vector_load(vector, set * lanes_, lanes_)});
    }
    kernel_.accumulate(total.buffer, index, combiner,
                       intrinsics::reduce_lanes(combiner, vector->type)({all}));
  }

  Expr identity(const Stmt& total) const {
    const DType type = total.buffer->type;
    const Expr scalar = constant_expr(type, identity_of(total.combiner, type));
    return make_expr(
        {.kind = ExprKind::kSplat, .type = type, .lanes = lanes_, .operands = {scalar}});
  }

  void add_partial_vector(Index first, Index count) {
    kernel_.when(less(Index(0), count), [&] { add_vector(first, count); });
  }

  void add_vector(Index first, Index count) {
    Widener widener(Index::variable("lane", lanes_), count, types_);
    add_block(substitute(loop_.body, {{loop_.index, first + widener.lane()}}), widener);
  }

  void add_block(const Block& block, Widener& widener) {
    for (Stmt statement : block) {
      if (statement.value.exists()) statement.value = widener.make_uniform(statement.value);
      add_statement(statement, widener);
    }
  }

  void add_lane_by_lane(const Stmt& statement, const Widener& widener) {
    kernel_.loop("lane", widener.count(), [&](Index lane) {
      for (Stmt& copy : substitute(Block{statement}, {{widener.lane(), lane}})) {
        kernel_.add(std::move(copy));
      }
    });
  }

  void add_statement(const Stmt& statement, Widener& widener) {
    const auto add_body = [&] { add_block(statement.body, widener); };
    switch (statement.kind) {
      case StmtKind::kLet: return kernel_.add(statement);
      case StmtKind::kStore: return add_store(statement, widener);
      case StmtKind::kAccumulate: return add_accumulation(statement, widener);
      case StmtKind::kEvaluate:
        if (!is_hint(statement.value)) break;
        return kernel_.add(substitute(Block{statement}, {{widener.lane(), 0}}).at(0));
      case StmtKind::kLoop:
        if (mentions(statement.index.extent(), widener.lane())) break;
        return kernel_.loop(statement.index, std::min(statement.loop, LoopKind::kUnrolled),
                            add_body);
      case StmtKind::kIf:
        if (!widener.varies(statement.value)) {
          return kernel_.when(statement.value, add_body,
                              [&] { add_block(statement.otherwise, widener); });
        }
        if (const auto outcomes = widener.outcomes_of(statement.value)) {
          return kernel_.when(outcomes->all, add_body,
                              [&] { add_lane_by_lane(statement, widener); });
        }
        break;
      default: break;
    }
    add_lane_by_lane(statement, widener);
  }

  void add_store(const Stmt& store, Widener& widener) {
    const Index lane = widener.lane();
    if (!mentions(store.index, lane)) return add_lane_by_lane(store, widener);
    const bool is_cast = store.value->kind == ExprKind::kCall && store.value->function == Fn::kCast;
    const Expr value = is_cast ? store.value->operands[0] : store.value;
    if (widener.is_run(store.buffer, store.index)) {
      const DType type = compute_type(store.buffer->type);
      const Expr numbers = value.type() == type ? value : cast(type, store.value);
      const Expr vector = widener.widen(numbers);
      // A processor would put such a vector together in memory, and then wait for it.
      if (vector->kind == ExprKind::kPerLane && types_ == VectorTypes::kIntegers &&
          store.buffer->scope == Scope::kGlobal && cost_of(numbers) > kMostGatheredCost) {
        return add_lane_by_lane(store, widener);
      }
      return kernel_.add(vector_store(store.buffer, store.index - lane, widener.count(), vector));
    }
    if (value.type() != DType::kF32 || value->operands.empty()) {
      return add_lane_by_lane(store, widener);
    }
    // The arithmetic is still done on vectors; only the stores are single.
    const Buffer* staged = kernel_.allocate("staged", DType::kF32, Scope::kRegister, lanes_);
    kernel_.add(vector_store(staged, 0, lanes_, widener.widen(value)));
    Stmt single = store;
    single.value = cast(store.buffer->type, load(staged, lane));
    add_lane_by_lane(single, widener);
  }

  void add_accumulation(const Stmt& total, Widener& widener) {
    if (stride_of(total.index, widener.lane()) == Index(1)) {
      return add_store(as_store(total), widener);
    }
    const auto partials = partials_.find(total.buffer);
    if (partials == partials_.end() || partials->second.index != total.index ||
        partials->second.combiner != total.combiner) {
      return add_lane_by_lane(total, widener);
    }
    const Buffer* vector = partials->second.vector;
    const Expr before = vector_load(vector, set_ * lanes_, lanes_);
    Expr term = widener.widen(total.value);
    if (widener.count() != lanes_) {
      term = select(widener.first_lanes(widener.count()), term, identity(total));
    }
    kernel_.add(vector_store(vector, set_ * lanes_, lanes_, accumulated(total, before, term)));
  }

  const Stmt& loop_;
  int lanes_;
  VectorTypes types_;
  int sets_;  // of partial totals
  int set_ = 0;
  KernelBuilder kernel_;
  std::map<const Buffer*, Partials> partials_;
};

}  // namespace

Block vectorize(const Block& block, int lanes, VectorTypes types, int partial_totals) {
  Block result;
  for (Stmt statement : block) {
    const bool is_vector_loop =
        statement.kind == StmtKind::kLoop && statement.loop == LoopKind::kVector;
    if (is_vector_loop && can_vectorize(statement, types)) {
      const Block vectors = LoopVectorizer(statement, lanes, types, partial_totals).run();
      result.insert(result.end(), vectors.begin(), vectors.end());
      continue;
    }
    if (is_vector_loop) statement.loop = LoopKind::kSerial;
    statement.body = vectorize(statement.body, lanes, types, partial_totals);
    statement.otherwise = vectorize(statement.otherwise, lanes, types, partial_totals);
    result.push_back(std::move(statement));
  }
  return result;
}

}  // namespace tecc
