// The first few places of an argsort. A block finds the last key that is wanted a digit at a time,
// from histograms, and then gathers the keys up to that one. A long row is first cut into chunks,
// whose winners make up a shorter row.
#include <algorithm>
#include <bit>

#include "codegen/common/irregular_kernels.h"
#include "codegen/cuda/gpus.h"
#include "codegen/cuda/intrinsics.h"
#include "codegen/cuda/kernels/kernels.h"

namespace tecc::cuda {
namespace {

constexpr int64_t kBins = 256;  // a digit is a byte
constexpr int64_t kBinsPerLane = kBins / kWarpSize;
constexpr int64_t kMostHeldKeys = 16;  // in a thread's registers
constexpr int64_t kUsualThreads = 256;
constexpr int64_t kLeastChunk = kUsualThreads * kMostHeldKeys;
constexpr int64_t kLeastShrinkage = 8;  // of a chunk
constexpr int kMostRounds = 2;
// So many winners are sorted by the block that found them, with each compared to each.
constexpr int64_t kMostSortedInBlock = 512;

Expr count_of(int64_t number) {
  return integer_literal(DType::kU32, number);
}

Expr one_if(Expr condition) {
  return cast(DType::kU32, condition);
}

/// Rows of keys with their places in the operand, by rising place.
struct Candidates {
  Index length;
  std::function<Expr(Index row, Index slot)> key;
  std::function<Expr(Index row, Index slot)> place;
};

/// One block's work on a chunk of a row. Each warp takes a stretch of it.
class Selection {
 public:
  using Emit = std::function<void(Index slot, Expr key, Expr place)>;

  struct Chunk {
    Index row;
    Index first;
    Index size;
    Index capacity;  // the same in all blocks
  };

  Selection(const irregular::Launches& launches, const Candidates& source, const Chunk& chunk,
            Index warp, Index lane)
      : launches_(launches),
        kernel_(launches.kernel),
        source_(source),
        chunk_(chunk),
        warp_(warp),
        lane_(lane),
        type_(source.key(0, 0).type()) {
    const int64_t most_steps = ceildiv(chunk.capacity, threads()).upper_bound();
    steps_ = most_steps <= kMostHeldKeys ? most_steps : ceildiv(chunk.size, threads());
    if (most_steps > kMostHeldKeys) return;
    const Buffer* held = kernel_.allocate("held", type_, Scope::kRegister, steps_);
    for_each_key([&](Index step, Expr key, Expr) { kernel_.store(held, step, key); });
    held_ = held;
  }

  Index threads() const { return warp_.extent() * kWarpSize; }

  void for_each_slot(Index count, const std::function<void(Index)>& body) const {
    kernel_.loop("round", ceildiv(count, threads()), [&](Index round) {
      const Index slot = round * threads() + warp_ * kWarpSize + lane_;
      kernel_.when(less(slot, count), [&] { body(slot); });
    });
  }

  /// Gives the `count` least keys to `emit`, in the order that they had.
  void gather(Index count, const Emit& emit) const {
    const Buffer* last = launches_.local("last_key", integer_literal(type_, 0));
    const Buffer* ties = launches_.local("ties_wanted", cast(DType::kU32, count));
    find_last_key(last, ties);

    const auto marks = [&](Expr key, Expr exists) {
      return Exprs{exists && less(key, load(last)), exists && equal(key, load(last))};
    };
    const std::vector<const Buffer*> before = count_in_earlier_warps(marks);
    const Expr lower_lanes = shift_left(count_of(1), cast(DType::kU32, lane_)) - count_of(1);
    for_each_key([&](Index step, Expr read, Expr exists) {
      const Expr key = load(launches_.local("key", read));
      const Exprs is = marks(key, exists);
      Exprs ranks;
      for (const size_t kind : {0, 1}) {
        const Expr lanes = load(launches_.local("lanes", intrinsics::lanes_where({is[kind]})));
        const Expr earlier = intrinsics::count_bits({bitwise_and(lanes, lower_lanes)});
        ranks.push_back(load(launches_.local("rank", load(before[kind]) + earlier)));
        kernel_.accumulate(before[kind], 0, Fn::kAdd, intrinsics::count_bits({lanes}));
      }
      kernel_.when(is[0] || (is[1] && less(ranks[1], load(ties))), [&] {
        emit(kernel_.let("slot", ranks[0] + min(ranks[1], load(ties)), count), key,
             source_.place(chunk_.row, chunk_.first + slot_at(step)));
      });
    });
  }

 private:
  Index slot_at(Index step) const { return (warp_ * steps_ + step) * kWarpSize + lane_; }

  /// All lanes run `body`, also where their key does not exist.
  void for_each_key(const std::function<void(Index step, Expr key, Expr exists)>& body) const {
    const bool is_short = steps_.constant() && steps_.value() <= kMostHeldKeys;
    kernel_.loop("step", steps_, is_short ? LoopKind::kUnrolled : LoopKind::kSerial,
                 [&](Index step) {
                   const Expr exists = less(slot_at(step), chunk_.size);
                   const Expr stored = source_.key(chunk_.row, chunk_.first + slot_at(step));
                   body(step,
                        held_ != nullptr ? load(held_, step)
                                         : if_then_else(exists, stored, integer_literal(type_, 0)),
                        exists);
                 });
  }

  /// The sum of `own` over the lanes below this one.
  const Buffer* sum_below(Expr own) const {
    const Buffer* total = launches_.local("total", own);
    const Buffer* below = launches_.local("below", count_of(0));
    for (int64_t distance = 1; distance < kWarpSize; distance *= 2) {
      const Expr other =
          load(launches_.local("other", intrinsics::shuffle_xor({load(total), Index(distance)})));
      const Expr is_upper = equal(mod(floordiv(lane_, distance), 2), Index(1));
      kernel_.accumulate(below, 0, Fn::kAdd, select(is_upper, other, count_of(0)));
      kernel_.accumulate(total, 0, Fn::kAdd, other);
    }
    return below;
  }

  /// The digit at which a histogram reaches `wanted`, which loses the counts of the digits below.
  /// A lane takes neighbouring bins, and they lie a warp apart.
  Expr choose_digit(const Buffer* histograms, Index start, const Buffer* wanted) const {
    Exprs counts;
    Expr own = count_of(0);
    for (int64_t bin = 0; bin < kBinsPerLane; ++bin) {
      counts.push_back(load(histograms, start + bin * kWarpSize + lane_));
      own = own + counts.back();
    }
    const Buffer* running = sum_below(own);
    const Buffer* digit = launches_.local("digit", count_of(0));
    const Buffer* passed = launches_.local("passed", count_of(0));
    for (const Expr count : counts) {
      kernel_.accumulate(running, 0, Fn::kAdd, count);
      const Expr is_short = one_if(less(load(running), load(wanted)));
      kernel_.accumulate(digit, 0, Fn::kAdd, is_short);
      kernel_.accumulate(passed, 0, Fn::kAdd, is_short * count);
    }
    kernel_.all_reduce(digit, 0, Fn::kAdd, LoopKind::kThreadX);
    kernel_.all_reduce(passed, 0, Fn::kAdd, LoopKind::kThreadX);
    kernel_.store(wanted, 0, load(wanted) - load(passed));
    return load(digit);
  }

  /// `wanted` ends as the number of keys to take among those that equal `last`.
  void find_last_key(const Buffer* last, const Buffer* wanted) const {
    const int64_t digits = byte_size(type_);
    const Buffer* histograms =
        kernel_.allocate("histograms", DType::kU32, Scope::kShared, digits * kBins);
    for_each_slot(digits * kBins,
                  [&](Index slot) { kernel_.store(histograms, slot, count_of(0)); });
    kernel_.barrier();
    kernel_.loop("pass", digits, [&](Index pass) {
      const Expr shift = cast(type_, (digits - 1 - pass) * 8);
      for_each_key([&](Index, Expr key, Expr exists) {
        // It is below the number of bins only if the digits so far are those of the last key.
        const Expr digit =
            load(launches_.local("rest", shift_right(bitwise_xor(key, load(last)), shift)));
        kernel_.when(exists && less(digit, integer_literal(type_, kBins)), [&] {
          const Index bin = kernel_.let("bin", digit, kBins);
          const Index slot = mod(bin, kBinsPerLane) * kWarpSize + floordiv(bin, kBinsPerLane);
          kernel_.call(intrinsics::count_in, {address_of(histograms, pass * kBins + slot)});
        });
      });
      kernel_.barrier();
      const Expr digit = choose_digit(histograms, pass * kBins, wanted);
      kernel_.store(last, 0, bitwise_or(load(last), shift_left(cast(type_, digit), shift)));
    });
  }

  /// For each of two marks, how many keys of the warps before this one have it.
  std::vector<const Buffer*> count_in_earlier_warps(
      const std::function<Exprs(Expr key, Expr exists)>& marks) const {
    std::vector counts{launches_.local("lesser", count_of(0)),
                       launches_.local("tied", count_of(0))};
    const Index warps = warp_.extent();
    if (warps == 1) return counts;
    for_each_key([&](Index, Expr key, Expr exists) {
      for (const int kind : {0, 1}) {
        kernel_.accumulate(counts[kind], 0, Fn::kAdd, one_if(marks(key, exists)[kind]));
      }
    });
    const Buffer* by_warp = kernel_.allocate("by_warp", DType::kU32, Scope::kShared, warps * 2);
    for (const int kind : {0, 1}) {
      kernel_.all_reduce(counts[kind], 0, Fn::kAdd, LoopKind::kThreadX);
      kernel_.when(equal(lane_, Index(0)),
                   [&] { kernel_.store(by_warp, warps * kind + warp_, load(counts[kind])); });
    }
    kernel_.barrier();
    for (const int kind : {0, 1}) {
      kernel_.store(
          counts[kind], 0,
          if_then_else(less(lane_, warp_), load(by_warp, warps * kind + lane_), count_of(0)));
      kernel_.all_reduce(counts[kind], 0, Fn::kAdd, LoopKind::kThreadX);
    }
    return counts;
  }

  const irregular::Launches& launches_;
  KernelBuilder& kernel_;
  const Candidates& source_;
  Chunk chunk_;
  Index warp_;
  Index lane_;
  DType type_;
  Index steps_;
  const Buffer* held_ = nullptr;  // null if the keys are read again in each sweep
};

int64_t warps_for(Index capacity) {
  const int64_t most = capacity.upper_bound();
  if (most > int64_t{1} << 40) return kUsualThreads / kWarpSize;
  const int64_t warps = ceildiv(most, kWarpSize * kMostHeldKeys).value();
  return std::min<int64_t>(std::bit_ceil(static_cast<uint64_t>(warps)), kMostThreads / kWarpSize);
}

/// A launch with a block for each chunk of each row.
void for_each_chunk(
    const irregular::Launches& launches, const Candidates& source, Index capacity,
    const std::function<void(const Selection&, const Selection::Chunk&, Index)>& body) {
  KernelBuilder& kernel = launches.kernel;
  const bool is_whole = capacity == source.length;
  const Shape blocks{launches.node.result().dim(0),
                     is_whole ? 1 : ceildiv(source.length, capacity)};
  kernel.loop("block", product(blocks), LoopKind::kBlockX, [&](Index block) {
    const Indices at = delinearize(block, blocks);
    const Index first = at[1] * capacity;
    const Selection::Chunk chunk{at[0], first, min(capacity, source.length - first), capacity};
    kernel.loop("warp", warps_for(capacity), LoopKind::kThreadY, [&](Index warp) {
      kernel.loop("lane", kWarpSize, LoopKind::kThreadX, [&](Index lane) {
        body(Selection(launches, source, chunk, warp, lane), chunk, at[1]);
      });
    });
  });
  kernel.next_launch();
}

Candidates winners_of_chunks(const irregular::Launches& launches, const Candidates& source,
                             Index capacity) {
  KernelBuilder& kernel = launches.kernel;
  const Index count = launches.node.result().dim(1);
  const Index length =
      floordiv(source.length, capacity) * count + min(count, mod(source.length, capacity));
  const Index size = launches.node.result().dim(0) * length;
  const Buffer* keys = kernel.allocate("keys", source.key(0, 0).type(), Scope::kGlobal, size);
  const Buffer* places = kernel.allocate("places", DType::kI64, Scope::kGlobal, size);
  for_each_chunk(launches, source, capacity,
                 [&](const Selection& selection, const Selection::Chunk& chunk, Index number) {
                   selection.gather(min(count, chunk.size), [&](Index slot, Expr key, Expr place) {
                     const Index address = chunk.row * length + number * count + slot;
                     kernel.store(keys, address, key);
                     kernel.store(places, address, place);
                   });
                 });
  return {length, [=](Index row, Index slot) { return load(keys, row * length + slot); },
          [=](Index row, Index slot) { return load(places, row * length + slot); }};
}

void select_and_sort(const irregular::Launches& launches, const Candidates& source) {
  KernelBuilder& kernel = launches.kernel;
  const Index count = launches.node.result().dim(1);
  const Expr are_few = less_equal(count, Index(kMostSortedInBlock));
  const Buffer* selected = kernel.allocate("selected", DType::kI64, Scope::kGlobal,
                                           product(launches.node.result().shape()));
  for_each_chunk(
      launches, source, source.length,
      [&](const Selection& selection, const Selection::Chunk& chunk, Index) {
        const Index room = std::min(count.upper_bound(), kMostSortedInBlock);
        const Buffer* keys = kernel.allocate("keys", source.key(0, 0).type(), Scope::kShared, room);
        const Buffer* places = kernel.allocate("places", DType::kI64, Scope::kShared, room);
        selection.gather(count, [&](Index slot, Expr key, Expr place) {
          const auto keep = [&] {
            kernel.store(keys, slot, key);
            kernel.store(places, slot, place);
          };
          kernel.when(are_few, keep,
                      [&] { kernel.store(selected, chunk.row * count + slot, place); });
        });
        kernel.barrier();
        kernel.when(are_few, [&] {
          selection.for_each_slot(count, [&](Index slot) {
            const Expr own = load(launches.local("own", load(keys, slot)));
            const Index other = Index::variable("other", count);
            const Expr goes_before = less(load(keys, other), own) ||
                                     (equal(load(keys, other), own) && less(other, slot));
            const Index rank = kernel.let("rank", sum({other}, one_if(goes_before)), count);
            kernel.store(launches.result, chunk.row * count + rank, load(places, slot));
          });
        });
      });
  irregular::sort_by_ranks(launches, selected, irregular::exceeds(count, kMostSortedInBlock));
}

}  // namespace

std::vector<KernelPlan> plan_radix_select(const Node& node, const Target& /*target*/) {
  const Index length = node.operands[0].dim(1);
  const Index count = node.result().dim(1);
  const bool keeps_most = count == length || (count.lower_bound() > kMostSortedInBlock &&
                                              always_at_most(length, count * 4));
  if (keeps_most || length.upper_bound() <= irregular::kMostRankedAtOnce) return {};
  const auto build = [&node, length, count](KernelBuilder& kernel, Ports& ports) {
    const irregular::Launches launches{node, Device::kCuda, kernel, ports, ports.result_buffer(0)};
    Candidates source{
        length, [&](Index row, Index slot) { return irregular::sort_key(launches, row, slot); },
        [](Index, Index slot) { return Expr(slot); }};
    const Index capacity = max(count * kLeastShrinkage, kLeastChunk);
    const Index fits_block = max(capacity, kMostThreads * kMostHeldKeys);
    for (int round = 0; round < kMostRounds && !always_at_most(source.length, fits_block);
         ++round) {
      source = winners_of_chunks(launches, source, capacity);
    }
    select_and_sort(launches, source);
  };
  return {{.takes_epilogue = false, .build = build}};
}

}  // namespace tecc::cuda
