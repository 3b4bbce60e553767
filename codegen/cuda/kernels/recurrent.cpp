// Recurrent layers. Each step needs the whole state of the one before. So a layer whose weights one
// multiprocessor can hold runs in one block for each sample and direction, and a larger one spreads
// its hidden units over the GPU, with a launch for each step.
#include "ir/ops/recurrent.h"

#include <algorithm>
#include <bit>

#include "codegen/cuda/gpus.h"
#include "codegen/cuda/kernels/kernels.h"
#include "codegen/cuda/tiles/instructions.h"
#include "codegen/cuda/tiles/tile.h"
#include "ir/eval/evaluator.h"
#include "ir/ops/ops.h"

namespace tecc::cuda {
namespace {

constexpr int64_t kMostPersistentThreads = 512;
constexpr int64_t kWeightRegisters = 64;  // of a thread
// The weights that do not fit in registers are read in each step, from L1.
constexpr int64_t kMostCachedBytes = 160 << 10;
constexpr int64_t kStepThreads = 128;
constexpr int64_t kWantedThreads = 512;  // on each multiprocessor
constexpr int64_t kMostRows = 8;
constexpr int64_t kMostStagedFloats = 12 << 10;
constexpr int64_t kMostUnrolledSlices = 8;

int64_t power_of_two_within(int64_t wanted, int64_t least, int64_t most) {
  const int64_t bounded = std::max(std::min(wanted, most), least);
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bounded)));
}

struct Tiling {
  bool is_persistent;
  int64_t rows;     // the samples of a block
  int64_t units;    // the hidden units of a block
  int64_t members;  // the threads that share a unit's K

  /// The part of K that a unit's threads take at once.
  int64_t slice() const { return members * kLanes; }
};

std::optional<Tiling> choose_tiling(const Recurrence& layer, DType weight_type,
                                    const Target& target) {
  const int64_t hidden = layer.hidden().value();
  const int64_t most_members = std::min(ceildiv(hidden, kLanes).value(), kWarpSize);
  if (hidden <= kMostPersistentThreads) {
    const int64_t members = power_of_two_within(kMostPersistentThreads / hidden, 1, most_members);
    const int64_t units = round_up(hidden, kWarpSize / members).value();
    const int64_t cached = hidden * (layer.gates * hidden - members * kWeightRegisters);
    // A single step would not read any weight twice.
    const bool repeats = layer.length().upper_bound() > 1 || layer.is_gated();
    if (repeats && cached * byte_size(weight_type) <= kMostCachedBytes) {
      return Tiling{true, 1, units, members};
    }
  }
  const int64_t staged_rows = kMostStagedFloats / round_up(hidden, kWarpSize * kLanes).value();
  if (staged_rows == 0) return std::nullopt;
  const int64_t batch = std::max<int64_t>(typical_value(layer.batch()), 1);
  const int64_t rows =
      power_of_two_within(batch * 2 - 1, 1, std::min({kMostRows, staged_rows, most_members}));
  // A batch that is not known may well be small.
  const int64_t bands = ceildiv(layer.batch().constant().value_or(1), rows).value();
  const int64_t wanted =
      kWantedThreads * typical_multiprocessors(target) / (layer.directions() * hidden * bands);
  const int64_t members = power_of_two_within(wanted, rows, most_members);
  return Tiling{false, rows, kStepThreads / members, members};
}

/// A thread's loads of one slice of one gate lie next to those of its neighbours.
Packing packing_of(const Recurrence& layer, const Tiling& tiling, DType type) {
  const Index hidden = layer.hidden();
  const Indices axes = make_variables(
      {layer.directions(), ceildiv(hidden, tiling.slice()), layer.gates, hidden, tiling.slice()});
  const Index k = axes[1] * tiling.slice() + axes[4];
  const Expr weight = operand_expr(0, DType::kF32, {axes[0], axes[2] * hidden + axes[3], k});
  return {type, axes, if_then_else(less(k, hidden), weight, literal(DType::kF32, 0))};
}

/// What one thread does: it multiplies its part of K for all gates of one unit and all the block's
/// samples, and then updates that unit of one sample.
class Worker {
 public:
  struct Position {
    Index direction;
    Index first_sample;
    Index first_unit;
    Index unit_in_block;
    Index member;
  };

  Worker(KernelBuilder& kernel, Ports& ports, const Recurrence& layer, const Tiling& tiling,
         const Position& position)
      : kernel_(kernel),
        ports_(ports),
        layer_(layer),
        tiling_(tiling),
        at_(position),
        slices_(ceildiv(layer.hidden(), tiling.slice()).value()),
        plain_gates_(layer.gates - (layer.is_gated() ? 1 : 0)) {
    // The threads that fill up a block repeat the last unit or sample, and write nothing.
    const Index unit = at_.first_unit + at_.unit_in_block;
    const Index sample = at_.first_sample + mod(at_.member, tiling.rows);
    unit_ = kernel.let("unit", min(unit, layer.hidden() - 1), layer.hidden());
    sample_ = kernel.let("sample", min(sample, layer.batch() - 1), layer.batch());
    writes_ = less(unit, layer.hidden()) && less(sample, layer.batch()) &&
              less(at_.member, Index(tiling.rows));
    inputs_ = registers("input", layer.gates);
    products_ = registers("product", layer.gates);
    states_ = registers("state", std::ssize(layer.states));
  }

  void run_all_steps() {
    const Buffer* recalled = shared("recalled", 2);  // the steps take turns with the halves
    const Buffer* gated = layer_.is_gated() ? shared("gated", 1) : nullptr;
    const auto zero = [](Index, Index) { return literal(DType::kF32, 0); };
    stage(recalled, 0, [&](Index sample, Index k) { return initial(0, sample, k); });
    stage(recalled, padded(), zero);
    if (gated != nullptr) stage(gated, 0, zero);
    keep_weights();
    load_states([&](int state) { return initial(state, sample_, unit_); });
    kernel_.barrier();
    kernel_.loop("step", layer_.length(), [&](Index step) {
      load_inputs(step);
      multiply(recalled, mod(step, 2) * padded(), 0, plain_gates_);
      if (gated != nullptr) {
        kernel_.when(writes_, [&] { kernel_.store(gated, unit_, gated_state(step)); });
        kernel_.barrier();
        multiply(gated, 0, plain_gates_, 1);
      }
      update(step);
      kernel_.when(writes_, [&] {
        kernel_.store(recalled, mod(step + 1, 2) * padded() + unit_, load(states_, 0));
      });
      kernel_.barrier();
    });
    write_last_states();
  }

  /// A gated step has two launches, as its last product needs all units of the first.
  void run_one_step(Index step, Index phase) {
    const Index tensor = layer_.directions() * layer_.batch() * layer_.hidden();
    const Index all_states = tensor * std::ssize(layer_.states);
    const Buffer* carried =
        kernel_.allocate("carried", DType::kF32, Scope::kGlobal, all_states * 2);
    const auto before = [&](int state, Index sample, Index unit) {
      const Index address = mod(step + 1, 2) * all_states + tensor * state + place(sample, unit);
      return if_then_else(equal(step, Index(0)), initial(state, sample, unit),
                          load(carried, address));
    };
    const Buffer* recalled = shared("recalled", tiling_.rows);
    const auto multiply_state = [&] {
      stage(recalled, 0, [&](Index sample, Index k) { return before(0, sample, k); });
      kernel_.barrier();
      multiply(recalled, 0, 0, plain_gates_);
    };
    const auto finish = [&] {
      update(step);
      kernel_.when(writes_ && less(step + 1, layer_.length()), [&] {
        for (int64_t state = 0; state < std::ssize(layer_.states); ++state) {
          kernel_.store(carried, mod(step, 2) * all_states + tensor * state + own_place(),
                        load(states_, state));
        }
      });
    };
    load_states([&](int state) { return before(state, sample_, unit_); });
    kernel_.when(less(step, layer_.length()), [&] {
      load_inputs(step);
      if (!layer_.is_gated()) {
        keep_weights();  // so that they are on their way while the state is
        multiply_state();
        return finish();
      }
      // The first products, and then the gated state.
      const Buffer* halfway =
          kernel_.allocate("halfway", DType::kF32, Scope::kGlobal, tensor * layer_.gates);
      kernel_.when(
          equal(phase, Index(0)),
          [&] {
            multiply_state();
            kernel_.when(writes_, [&] {
              for (int gate = 0; gate < layer_.gates; ++gate) {
                kernel_.store(halfway, tensor * gate + own_place(),
                              gate < plain_gates_ ? load(products_, gate) : gated_state(step));
              }
            });
          },
          [&] {
            stage(recalled, 0, [&](Index sample, Index k) {
              return load(halfway, tensor * plain_gates_ + place(sample, k));
            });
            for (int gate = 0; gate < plain_gates_; ++gate) {
              kernel_.store(products_, gate, load(halfway, tensor * gate + own_place()));
            }
            kernel_.barrier();
            multiply(recalled, 0, plain_gates_, 1);
            finish();
          });
    });
    kernel_.when(less_equal(layer_.length(), step + 1), [&] { write_last_states(); });
  }

 private:
  using Element = std::function<Expr(Index sample, Index unit)>;

  int64_t padded() const { return slices_ * tiling_.slice(); }
  int first_state() const { return layer_.directions() + 1; }

  const Buffer* registers(const std::string& name, int64_t count) const {
    return kernel_.allocate(name, DType::kF32, Scope::kRegister, count);
  }

  const Buffer* shared(const std::string& name, int64_t rows) const {
    return kernel_.allocate(name, DType::kF32, Scope::kShared, rows * padded());
  }

  Index place(Index sample, Index unit) const {
    return linearize({at_.direction, sample, unit}, layer_.states[0].shape());
  }
  Index own_place() const { return place(sample_, unit_); }

  Expr initial(int state, Index sample, Index unit) const {
    return ports_.in(first_state() + state, {at_.direction, sample, unit});
  }

  Expr for_own_direction(const std::function<Expr(int)>& value) const {
    Expr chosen = value(0);
    for (int direction = 1; direction < layer_.directions(); ++direction) {
      chosen = if_then_else(equal(at_.direction, Index(direction)), value(direction), chosen);
    }
    return chosen;
  }

  Index time_of(Index step) const {
    Index backwards = layer_.backwards[0];
    for (int later = 1; later < layer_.directions(); ++later) {
      const Index is_reached = min(floordiv(at_.direction, later), 1);
      backwards = backwards + is_reached * (layer_.backwards[later] - layer_.backwards[later - 1]);
    }
    return step + backwards * (layer_.length() - 1 - step * 2);
  }

  /// All threads copy the block's samples to shared memory, with zeros around them.
  void stage(const Buffer* buffer, Index start, const Element& element) const {
    const int64_t threads = tiling_.units * tiling_.members;
    const int64_t vectors = tiling_.rows * padded() / kLanes;
    kernel_.loop("pass", ceildiv(vectors, threads), LoopKind::kUnrolled, [&](Index pass) {
      const Index vector = pass * threads + at_.unit_in_block * tiling_.members + at_.member;
      const Indices at = delinearize(vector, {tiling_.rows, padded() / kLanes});
      const Index sample = at_.first_sample + at[0];
      kernel_.when(less(vector, Index(vectors)), [&] {
        kernel_.loop("lane", kLanes, LoopKind::kVector, [&](Index lane) {
          const Index k = at[1] * kLanes + lane;
          const Expr exists = less(sample, layer_.batch()) && less(k, layer_.hidden());
          kernel_.store(buffer, start + vector * kLanes + lane,
                        if_then_else(exists, element(sample, k), literal(DType::kF32, 0)));
        });
      });
    });
  }

  void load_states(const std::function<Expr(int)>& value) const {
    for (int state = 0; state < std::ssize(layer_.states); ++state) {
      kernel_.store(states_, state, value(state));
    }
  }

  /// They are asked for before the products, which hide the wait.
  void load_inputs(Index step) const {
    for (int gate = 0; gate < layer_.gates; ++gate) {
      kernel_.store(inputs_, gate, for_own_direction([&](int direction) {
                      const Index time =
                          layer_.backwards[direction] == 0 ? step : layer_.length() - 1 - step;
                      return ports_.in(direction, {time, sample_, layer_.hidden() * gate + unit_});
                    }));
    }
  }

  void load_weights(const Buffer* buffer, Index start, Index slice, int gate) const {
    const int port = layer_.directions();
    kernel_.loop("lane", kLanes, LoopKind::kVector, [&](Index lane) {
      const Index offset = at_.member * kLanes + lane;
      if (is_constant(layer_.weights)) {
        const Expr packed = ports_.in(port, {at_.direction, slice, gate, unit_, offset});
        return kernel_.store(buffer, start + lane, packed);
      }
      const Index k = slice * tiling_.slice() + offset;
      const Expr weight = ports_.in(port, {at_.direction, layer_.hidden() * gate + unit_, k});
      kernel_.store(buffer, start + lane,
                    if_then_else(less(k, layer_.hidden()), weight, literal(DType::kF32, 0)));
    });
  }

  /// Loads the first slices into registers.
  void keep_weights() {
    kept_slices_ = std::min(slices_, kWeightRegisters / (layer_.gates * kLanes));
    kept_ = registers("kept_weights", kept_slices_ * layer_.gates * kLanes);
    kernel_.loop("slice", kept_slices_, LoopKind::kUnrolled, [&](Index slice) {
      for (int gate = 0; gate < layer_.gates; ++gate) {
        load_weights(kept_, (slice * layer_.gates + gate) * kLanes, slice, gate);
      }
    });
  }

  /// Sets the products of `gates` gates from `first_gate` on, with the rows at `start`.
  void multiply(const Buffer* rows, Index start, int first_gate, int gates) const {
    const Buffer* totals = registers("total", tiling_.rows * gates);
    for (int64_t k = 0; k < tiling_.rows * gates; ++k) {
      kernel_.store(totals, k, literal(DType::kF32, 0));
    }
    const auto add_slice = [&](Index slice, const Buffer* weights, Index first_weight) {
      kernel_.loop("row", tiling_.rows, LoopKind::kUnrolled, [&](Index row) {
        const Buffer* factors = registers("factors", kLanes);
        const Index first = start + row * padded() + slice * tiling_.slice() + at_.member * kLanes;
        kernel_.loop("lane", kLanes, LoopKind::kVector,
                     [&](Index lane) { kernel_.store(factors, lane, load(rows, first + lane)); });
        kernel_.loop("lane", kLanes, LoopKind::kUnrolled, [&](Index lane) {
          for (int64_t gate = 0; gate < gates; ++gate) {
            kernel_.multiply_add(totals, row * gates + gate, load(factors, lane),
                                 load(weights, first_weight + gate * kLanes + lane));
          }
        });
      });
    };
    kernel_.loop("slice", kept_slices_, LoopKind::kUnrolled, [&](Index slice) {
      add_slice(slice, kept_, (slice * layer_.gates + first_gate) * kLanes);
    });
    const int64_t rest = slices_ - kept_slices_;
    const bool unrolls = !tiling_.is_persistent && rest <= kMostUnrolledSlices;
    kernel_.loop("slice", rest, unrolls ? LoopKind::kUnrolled : LoopKind::kSerial, [&](Index more) {
      const Buffer* weights = registers("weights", gates * kLanes);
      for (int gate = 0; gate < gates; ++gate) {
        load_weights(weights, gate * kLanes, kept_slices_ + more, first_gate + gate);
      }
      add_slice(kept_slices_ + more, weights, 0);
    });
    for (int64_t gate = 0; gate < gates; ++gate) {
      Expr own = load(totals, gate);
      for (int64_t row = 0; row < tiling_.rows; ++row) {
        kernel_.all_reduce(totals, row * gates + gate, Fn::kAdd, LoopKind::kThreadX);
        const Expr is_own = equal(mod(at_.member, tiling_.rows), Index(row));
        own = select(is_own, load(totals, row * gates + gate), own);
      }
      kernel_.store(products_, first_gate + gate, own);
    }
  }

  /// A part of the own direction's step, on this thread's operands.
  Expr connect(Index step, const std::function<Expr(const StepResults&)>& part) const {
    StepOperands operands{.time = time_of(step)};
    for (int gate = 0; gate < layer_.gates; ++gate) {
      operands.inputs.push_back(load(inputs_, gate));
      operands.products.push_back(load(products_, gate));
    }
    for (int64_t state = 0; state < std::ssize(layer_.states); ++state) {
      operands.others.push_back(load(states_, state));
    }
    for (const Value extra : layer_.extras) {
      const Indices at = broadcast_indices({at_.direction, sample_, unit_}, extra.shape());
      const int port = first_state() + static_cast<int>(operands.others.size());
      operands.others.push_back(ports_.in(port, at));
    }
    const Exprs flat = operands.flat();
    return for_own_direction([&](int direction) {
      return replace_operands(part(layer_.steps[direction]),
                              [&](int number, const Indices&) { return flat.at(number); });
    });
  }

  Expr gated_state(Index step) const {
    return connect(step, [](const StepResults& results) { return results.gated; });
  }

  /// Writes the output, and replaces the states.
  void update(Index step) const {
    const int64_t states = std::ssize(layer_.states);
    const Buffer* next = registers("next", states + 1);
    for (int64_t k = 0; k <= states; ++k) {
      kernel_.store(next, k, connect(step, [&](const StepResults& results) {
                      return k < states ? results.states[k] : results.output;
                    }));
    }
    load_states([&](int state) { return load(next, state); });
    const Index address = time_of(step) * product(layer_.states[0].shape()) + own_place();
    kernel_.when(writes_,
                 [&] { kernel_.store(ports_.result_buffer(0), address, load(next, states)); });
  }

  void write_last_states() const {
    kernel_.when(writes_, [&] {
      for (int state = 0; state < std::ssize(layer_.states); ++state) {
        kernel_.store(ports_.result_buffer(1 + state), own_place(), load(states_, state));
      }
    });
  }

  KernelBuilder& kernel_;
  Ports& ports_;
  const Recurrence& layer_;
  const Tiling& tiling_;
  Position at_;
  int64_t slices_;
  int plain_gates_;  // those whose weights multiply the state itself
  Index unit_;
  Index sample_;
  Expr writes_;
  const Buffer* inputs_;
  const Buffer* products_;
  const Buffer* states_;
  const Buffer* kept_ = nullptr;  // the weights of the first slices
  int64_t kept_slices_ = 0;
};

void for_each_worker(KernelBuilder& kernel, Ports& ports, const Recurrence& layer,
                     const Tiling& tiling, const std::function<void(Worker)>& body) {
  const Shape blocks{ceildiv(layer.batch(), tiling.rows), layer.directions(),
                     ceildiv(layer.hidden(), tiling.units)};
  kernel.loop("block", product(blocks), LoopKind::kBlockX, [&](Index block) {
    const Indices at = delinearize(block, blocks);
    kernel.loop("unit_in_block", tiling.units, LoopKind::kThreadY, [&](Index unit) {
      kernel.loop("member", tiling.members, LoopKind::kThreadX, [&](Index member) {
        body(Worker(kernel, ports, layer, tiling,
                    {at[1], at[0] * tiling.rows, at[2] * tiling.units, unit, member}));
      });
    });
  });
}

}  // namespace

std::vector<KernelPlan> plan_recurrent(const Node& node, const Target& target) {
  const Recurrence layer = Recurrence::of(node.operands, node.attributes);
  if (layer.weights.dtype() != DType::kF32 || !layer.hidden().constant() ||
      product(node.result().shape()) == 0) {
    return {};
  }
  const bool packs = is_constant(layer.weights);
  const DType weight_type = packs ? instruction_for(DType::kF32, target).operands : DType::kF32;
  const std::optional<Tiling> chosen = choose_tiling(layer, weight_type, target);
  if (!chosen) return {};
  const Tiling tiling = *chosen;

  KernelPlan plan{.config = tiling.is_persistent ? "one launch" : "a launch per step",
                  .takes_epilogue = false};
  if (packs) plan.inputs[layer.directions()].packing = packing_of(layer, tiling, weight_type);
  plan.build = [=](KernelBuilder& kernel, Ports& ports) {
    if (tiling.is_persistent) {
      return for_each_worker(kernel, ports, layer, tiling,
                             [](Worker worker) { worker.run_all_steps(); });
    }
    // Even with no steps, the states must be written.
    const Shape launches{max(layer.length(), 1), layer.is_gated() ? 2 : 1};
    kernel.loop("launch", product(launches), LoopKind::kLaunches, [&](Index launch) {
      const Indices at = delinearize(launch, launches);
      for_each_worker(kernel, ports, layer, tiling,
                      [&](Worker worker) { worker.run_one_step(at[0], at[1]); });
    });
  };
  return {plan};
}

}  // namespace tecc::cuda
