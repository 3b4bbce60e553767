#pragma once

#include "ir/ops/ops.h"
#include "ir/schedule/strategy.h"

namespace tecc::irregular {

/// What an irregular kernel is built with. It writes `result` itself, and takes no epilogue.
struct Launches {
  const Node& node;
  Device device;
  KernelBuilder& kernel;
  Ports& ports;
  const Buffer* result;

  /// One launch that runs `body` for each position in `shape`, in any order and in parallel.
  void for_each(const Shape& shape, const std::function<void(const Indices&)>& body) const;
  /// The same as a part of a launch.
  void spread(const Shape& shape, const std::function<void(const Indices&)>& body) const;
  /// A variable of the current thread.
  const Buffer* local(const std::string& name, Expr initial) const;
};

/// The least number of bits that counts to `count`.
Index bits_for(KernelBuilder& kernel, Index count);
/// Two to the power of `bits`, which is known to be at most `most`.
Index power_of_two(KernelBuilder& kernel, Index bits, Index most);
/// 1 if `size` is above `limit`, and else 0.
Index exceeds(Index size, int64_t limit);

void build_cumulative(const Launches& launches);
void build_scatter(const Launches& launches);
void build_suppress(const Launches& launches);
void build_tree_ensemble(const Launches& launches);

/// An element of an argsort's operand as an unsigned integer. Lesser ones come first.
Expr sort_key(const Launches& launches, Index row, Index place);

/// The ways to an argsort with a thread per row: for a very few, for a part, and for all of a short
/// or a long row. Selection keeps the best so far, and sorts them again whenever as many new ones
/// have beaten their last.
void build_insertion_sort(const Launches& launches);
void build_selection(const Launches& launches);
void build_merge_sort(const Launches& launches);
void build_radix_sort(const Launches& launches);

/// With a thread per element, and a launch for each level of merges. A row of up to
/// kMostRankedAtOnce has one level.
void build_rank_sort(const Launches& launches);
inline constexpr int64_t kMostRankedAtOnce = 64;
/// The same for the places in `selected`, which has the result's shape, unless `is_needed` is 0.
void sort_by_ranks(const Launches& launches, const Buffer* selected, Index is_needed);

}  // namespace tecc::irregular
