// Stable sorts, of which only the first places may be wanted.
#include "codegen/common/irregular_kernels.h"

namespace tecc::irregular {
namespace {

// A level of the rank sort merges 16 runs.
constexpr int kFanInBits = 4;
constexpr int kMostLevels = 11;
// Selection passes over so many elements at once, if their best is no good.
constexpr int64_t kBatch = 32;
constexpr int64_t kDigitBits = 8;
constexpr int64_t kDigits = 1 << kDigitBits;

Expr number(int64_t value) {
  return Index(value);
}

struct Sort {
  const Launches& launches;
  KernelBuilder& kernel = launches.kernel;
  Index rows = launches.node.operands[0].dim(0);
  Index length = launches.node.operands[0].dim(1);
  Index count = launches.node.result().dim(1);
  bool is_descending = launches.node.integer("descending") != 0;

  Expr element(Index row, Expr place) const {
    return with_index(place, length, [&](Index at) { return launches.ports.in(0, {row, at}); });
  }

  /// Whether the element `a` must come before `b`.
  Expr precedes(Expr a, Expr b) const {
    if (is_descending) std::swap(a, b);
    return is_float(a.type()) ? equal(a, a) && !less_equal(b, a) : less(a, b);
  }
};

/// cpu: a list of keys with their places. Two halves take turns as source and target of a pass.
class Candidates {
 public:
  Candidates(const Sort& sort, Index row, Index capacity)
      : sort_(sort), kernel_(sort.kernel), row_(row), half_(capacity + 1) {
    keys_ = kernel_.allocate("keys", key_of(0).type(), Scope::kScratch, half_ * 2);
    places_ = kernel_.allocate("places", DType::kI64, Scope::kScratch, half_ * 2);
  }

  Index slot(const std::string& name, Expr value) const { return kernel_.let(name, value, half_); }
  Expr key_at(Index slot) const { return load(keys_, slot); }
  Expr place_at(Index slot) const { return load(places_, slot); }

  void put_place(Index slot, Index place) const { kernel_.store(places_, slot, place); }

  void find_keys(Index size) const {
    kernel_.loop("slot", size, [&](Index slot) {
      kernel_.store(keys_, slot, key_of(kernel_.let("place", place_at(slot), sort_.length)));
    });
  }

  /// Both sorts leave the best of the first `size` at the front, in order.
  void merge_sort(Index size) const {
    const Index passes = bits_for(kernel_, size);
    kernel_.loop("pass", passes, [&](Index pass) {
      merge_runs(size, mod(pass, 2) * half_, mod(pass + 1, 2) * half_,
                 power_of_two(kernel_, pass, half_));
    });
    kernel_.loop("slot", sort_.count * mod(passes, 2), [&](Index to) { move(half_ + to, to); });
  }

  /// From the lowest digit on. A digit that all keys share costs only its count.
  void radix_sort(Index size) const {
    const DType type = keys_->type;
    const Buffer* starts = kernel_.allocate("starts", DType::kI64, Scope::kScratch, kDigits);
    const Buffer* source = sort_.launches.local("source", number(0));
    kernel_.loop("pass", byte_size(type), [&](Index pass) {
      const Index from = kernel_.let("half", load(source), 2) * half_;
      const auto digit_at = [&](Index slot) {
        const Expr shifted = shift_right(key_at(from + slot), cast(type, pass * kDigitBits));
        return kernel_.let("digit", bitwise_and(shifted, integer_literal(type, kDigits - 1)),
                           kDigits);
      };
      kernel_.loop("digit", kDigits, [&](Index digit) { kernel_.store(starts, digit, number(0)); });
      kernel_.loop("slot", size, [&](Index slot) {
        kernel_.accumulate(starts, digit_at(slot), Fn::kAdd, number(1));
      });
      kernel_.when(less(load(starts, digit_at(0)), size), [&] {
        turn_counts_into_starts(starts);
        kernel_.loop("slot", size, [&](Index own) {
          const Index digit = digit_at(own);
          const Index to = slot("to", load(starts, digit));
          kernel_.store(starts, digit, to + 1);
          move(from + own, half_ - from + to);
        });
        kernel_.store(source, 0, number(1) - load(source));
      });
    });
    const Index is_moved = kernel_.let("half", load(source), 2);
    kernel_.loop("slot", sort_.count * is_moved, [&](Index to) { move(half_ + to, to); });
  }

  void write_result() const {
    kernel_.loop("slot", sort_.count, [&](Index slot) {
      kernel_.store(sort_.launches.result, row_ * sort_.count + slot, place_at(slot));
    });
  }

 private:
  Expr key_of(Index place) const { return sort_key(sort_.launches, row_, place); }

  void move(Index from, Index to) const {
    kernel_.store(keys_, to, key_at(from));
    kernel_.store(places_, to, place_at(from));
  }

  void turn_counts_into_starts(const Buffer* counts) const {
    const Buffer* total = sort_.launches.local("total", number(0));
    kernel_.loop("digit", kDigits, [&](Index digit) {
      const Index count = slot("count", load(counts, digit));
      kernel_.store(counts, digit, load(total));
      kernel_.accumulate(total, 0, Fn::kAdd, count);
    });
  }

  void merge_runs(Index size, Index source, Index target, Index width) const {
    kernel_.loop("pair", ceildiv(size, width * 2), [&](Index pair) {
      const Index start = slot("start", pair * width * 2);
      const Index middle = min(start + width, size);
      const Index end = min(start + width * 2, size);
      const Buffer* next_left = sort_.launches.local("next_left", start);
      // With no branch on the keys, which no processor could predict.
      kernel_.loop("step", end - start, [&](Index step) {
        const Index left = slot("left", load(next_left));
        const Index right = slot("right", middle + start + step - left);
        const Expr is_ahead = less_equal(key_at(source + left), key_at(source + right));
        const Index takes_left = kernel_.let(
            "takes_left", less(left, middle) && (less_equal(end, right) || is_ahead), 2);
        move(source + right + takes_left * (left - right), target + start + step);
        kernel_.store(next_left, 0, left + takes_left);
      });
    });
  }

  const Sort& sort_;
  KernelBuilder& kernel_;
  Index row_;
  Index half_;
  const Buffer* keys_;
  const Buffer* places_;
};

void sort_whole_rows(const Launches& launches, void (Candidates::*method)(Index) const) {
  const Sort sort{launches};
  launches.for_each({sort.rows * min(sort.count, 1)}, [&](const Indices& task) {
    const Candidates all(sort, task[0], sort.length);
    launches.kernel.loop("place", sort.length, [&](Index place) { all.put_place(place, place); });
    all.find_keys(sort.length);
    (all.*method)(sort.length);
    all.write_result();
  });
}

/// False only if none of `size` elements from `first` on goes before `bound`.
Expr may_precede(const Sort& sort, Index row, Index first, Index size, Expr bound) {
  const Buffer* best = sort.launches.local("best", bound);
  sort.kernel.loop("offset", size, LoopKind::kVector, [&](Index offset) {
    sort.kernel.accumulate(best, 0, sort.is_descending ? Fn::kMax : Fn::kMin,
                           sort.launches.ports.in(0, {row, first + offset}));
  });
  return !equal(load(best), bound);
}

/// One level of the rank sort. Only the first `count` places of each run are kept.
struct Level {
  const Sort& sort;
  Index length;
  Index width_bits;
  Index width;
  std::function<Expr(Index)> place_at;

  Index kept(Index run) const { return min(min(width, length - run * width), sort.count); }

  /// Adds to `rank` how many elements of `run` go before `own`, by binary search.
  void count_before(const Buffer* rank, Index row, Index run, Expr own, Expr wins_ties) const {
    KernelBuilder& kernel = sort.kernel;
    const Buffer* passed = sort.launches.local("passed", number(0));
    kernel.loop("bit", width_bits + 1, [&](Index bit) {
      const Expr probe = load(passed) + call(Fn::kShiftRight, {width, bit});
      kernel.when(less_equal(probe, kept(run)), [&] {
        const Index offset = kernel.let("offset", probe - number(1), width);
        const Expr other = sort.element(row, place_at(run * width + offset));
        const Expr goes_before =
            select(wins_ties, !sort.precedes(own, other), sort.precedes(other, own));
        kernel.when(goes_before, [&] { kernel.store(passed, 0, offset + 1); });
      });
    });
    kernel.store(rank, 0, load(rank) + load(passed));
  }

  /// An element finds its own slot in the merged run: no thread waits for another.
  void merge(Index row, Index slot, Index fan_in, const std::function<void(Index)>& move_to) const {
    KernelBuilder& kernel = sort.kernel;
    const Index own_run = floordiv(slot, width);
    const Index first = floordiv(own_run, fan_in) * fan_in;
    kernel.when(less(mod(slot, width), sort.count), [&] {
      const Buffer* own = sort.launches.local("own", sort.element(row, place_at(slot)));
      const Buffer* rank = sort.launches.local("rank", mod(slot, width));
      kernel.loop("run", min(fan_in, ceildiv(length, width) - first), [&](Index offset) {
        const Index run = first + offset;
        kernel.when(!equal(run, own_run) && less(load(rank), sort.count),
                    [&] { count_before(rank, row, run, load(own), less(run, own_run)); });
      });
      kernel.when(less(load(rank), sort.count),
                  [&] { move_to(first * width + kernel.let("slot", load(rank), sort.count)); });
    });
  }
};

}  // namespace

Expr sort_key(const Launches& launches, Index row, Index place) {
  const Expr x = launches.ports.in(0, {row, place});
  const DType type = byte_size(x.type()) == 8 ? DType::kU64 : DType::kU32;
  const Expr top_bit =
      shift_left(integer_literal(type, 1), integer_literal(type, int64_t{8} * byte_size(type) - 1));
  Expr key;
  if (is_float(x.type())) {
    // Both zeros get one key, and so do all NaNs.
    const Expr bits = bitcast(type, x);
    const Expr ordered =
        select(less(x, literal(x.type(), 0)), bitwise_not(bits), bitwise_or(bits, top_bit));
    key = select(equal(x, x), ordered, bitwise_not(integer_literal(type, 0)));
  } else {
    key = is_signed_integer(x.type()) ? bitwise_xor(cast(type, x), top_bit) : cast(type, x);
  }
  return launches.node.integer("descending") != 0 ? bitwise_not(key) : key;
}

void build_insertion_sort(const Launches& launches) {
  const Sort sort{launches};
  KernelBuilder& kernel = launches.kernel;
  launches.for_each({sort.rows * min(sort.count, 1)}, [&](const Indices& task) {
    const Index row = task[0];
    const Index first = row * sort.count;
    const auto place_at = [&](Index slot) { return load(launches.result, first + slot); };
    kernel.loop("place", sort.length, [&](Index place) {
      const auto beats = [&](Index slot) {
        return sort.precedes(sort.element(row, place), sort.element(row, place_at(slot)));
      };
      kernel.when(if_then_else(less(place, sort.count), boolean(true), beats(sort.count - 1)), [&] {
        const Index last = min(place, sort.count - 1);
        const Buffer* gap = launches.local("gap", last);
        kernel.loop("back", last, [&](Index back) {
          const Index slot = last - 1 - back;
          kernel.when(beats(slot), [&] {
            kernel.store(launches.result, first + slot + 1, place_at(slot));
            kernel.store(gap, 0, slot);
          });
        });
        kernel.store(launches.result, first + kernel.let("slot", load(gap), sort.count), place);
      });
    });
  });
}

void build_merge_sort(const Launches& launches) {
  sort_whole_rows(launches, &Candidates::merge_sort);
}

void build_radix_sort(const Launches& launches) {
  sort_whole_rows(launches, &Candidates::radix_sort);
}

void build_selection(const Launches& launches) {
  const Sort sort{launches};
  KernelBuilder& kernel = launches.kernel;
  const Index enough = sort.count * 2 + kBatch;
  launches.for_each({sort.rows * min(sort.count, 1)}, [&](const Indices& task) {
    const Index row = task[0];
    const Candidates best(sort, row, min(enough + kBatch, sort.length));
    const Buffer* size = launches.local("size", number(0));
    // From the first sort on, an element must beat the last of those that it kept.
    const Buffer* kept = launches.local("kept", number(0));
    const Expr takes_all = equal(load(kept), number(0));
    const Buffer* bound = launches.local("bound", launches.ports.in(0, {row, 0}));
    const Index batches = ceildiv(sort.length, kBatch);
    kernel.loop("batch", batches, [&](Index batch) {
      const Index first = batch * kBatch;
      const Index elements = min(kBatch, sort.length - first);
      kernel.when(may_precede(sort, row, first, elements, load(bound)) || takes_all, [&] {
        kernel.loop("offset", elements, [&](Index offset) {
          const Expr element = launches.ports.in(0, {row, first + offset});
          // With no branch: the next element overwrites one that is no good.
          best.put_place(best.slot("slot", load(size)), first + offset);
          kernel.accumulate(size, 0, Fn::kAdd,
                            cast(DType::kI64, sort.precedes(element, load(bound)) || takes_all));
        });
      });
      kernel.when(less_equal(enough, load(size)) || equal(batch, batches - 1), [&] {
        const Index gathered = best.slot("gathered", load(size));
        best.find_keys(gathered);
        best.radix_sort(gathered);
        for (const Buffer* counter : {size, kept}) kernel.store(counter, 0, sort.count);
        kernel.store(bound, 0, sort.element(row, best.place_at(sort.count - 1)));
      });
    });
    best.write_result();
  });
}

void sort_by_ranks(const Launches& launches, const Buffer* selected, Index is_needed) {
  const Sort sort{launches};
  KernelBuilder& kernel = launches.kernel;
  const Index length = selected == nullptr ? sort.length : sort.count;
  const bool is_short = length.upper_bound() <= kMostRankedAtOnce;
  Index levels = 1;
  for (int level = 1; level < kMostLevels && !is_short; ++level) {
    levels = levels + exceeds(length, int64_t{1} << (level * kFanInBits));
  }
  // The levels take turns with its halves.
  const Buffer* runs = kernel.allocate("runs", DType::kI64, Scope::kGlobal, sort.rows * length * 2);
  kernel.loop("level", levels * is_needed, LoopKind::kLaunches, [&](Index level) {
    launches.spread({sort.rows, length}, [&](const Indices& at) {
      const auto address = [&](Index half, Index slot) {
        return linearize({mod(half, 2), at[0], slot}, {2, sort.rows, length});
      };
      const auto place_at = [&](Index slot) {
        const Expr first = selected == nullptr ? Expr(slot) : load(selected, at[0] * length + slot);
        return if_then_else(equal(level, Index(0)), first, load(runs, address(level + 1, slot)));
      };
      const Index bits = level * kFanInBits;
      const Level merging{sort, length, bits, power_of_two(kernel, bits, length), place_at};
      merging.merge(at[0], at[1], is_short ? kMostRankedAtOnce : 1 << kFanInBits, [&](Index slot) {
        kernel.when(
            equal(level, levels - 1),
            [&] { kernel.store(launches.result, at[0] * sort.count + slot, place_at(at[1])); },
            [&] { kernel.store(runs, address(level, slot), place_at(at[1])); });
      });
    });
  });
  kernel.next_launch();
}

void build_rank_sort(const Launches& launches) {
  sort_by_ranks(launches, nullptr, 1);
}

}  // namespace tecc::irregular
