#include "codegen/cuda/tiles/split_k.h"

#include <algorithm>

#include "codegen/cuda/intrinsics.h"
#include "ir/loop/program.h"

namespace tecc::cuda {
namespace {

// It is older than any size, so it has one place in every minimum, and equal kernels print alike.
const Index kMoreThanAnyGpuHolds = INT32_MAX / 2;
// The sums of several parts are fetched together, as each fetch waits long for L2.
constexpr int64_t kMostFetched = 128;

}  // namespace

Index count_sharers(Index blocks, Index tiles) {
  // Each thread works this out, and with the bound it divides in 32 bits instead of 64.
  return floordiv(blocks, max(min(tiles, kMoreThanAnyGpuHolds), 1));
}

Index Split::share_of(Index steps) const {
  const Index share = ceildiv(steps, count);
  return share * count == steps ? share : max(min(share, steps - first_of(steps)), 0);
}

PartialSums::PartialSums(KernelBuilder& kernel, const ThreadBlock& threads, const Split& split,
                         const Accumulators& c, Index rows)
    : kernel_(kernel),
      threads_(threads),
      split_(split),
      c_(c),
      rows_(rows),
      parts_(kernel.allocate("partial_sums", c.type, Scope::kGlobal,
                             split.most_blocks * threads.size() * c.buffer->size)) {}

void PartialSums::for_each_fragment(Index part,
                                    const std::function<void(Index, Index)>& body) const {
  const int64_t across = c_.columns / 8;
  const int64_t fragments = c_.rows / 16 * across;
  const Index block =
      kernel_.let("part_block", split_.tile * split_.count + part, split_.most_blocks);
  unrolled(kernel_, "m", c_.rows / 16, [&](Index m) {
    kernel_.when(less(c_.row(2 * m), rows_), [&] {
      unrolled(kernel_, "n", across, [&](Index n) {
        const Index fragment = m * across + n;
        body(fragment,
             ((block * fragments + fragment) * threads_.size() + threads_.thread) * kLanes);
      });
    });
  });
}

void PartialSums::write() const {
  for_each_fragment(split_.own, [&](Index fragment, Index place) {
    kernel_.loop("lane", kLanes, LoopKind::kVector, [&](Index lane) {
      kernel_.store(parts_, place + lane, load(c_.buffer, fragment * kLanes + lane));
    });
  });
}

void PartialSums::read(Index part, const std::function<void(Index, Index, Expr)>& body) const {
  for_each_fragment(part, [&](Index fragment, Index place) {
    const Buffer* four = kernel_.allocate("four", c_.type, Scope::kRegister, kLanes);
    kernel_.loop("lane", kLanes, LoopKind::kVector,
                 [&](Index lane) { kernel_.store(four, lane, load(parts_, place + lane)); });
    const Indices at = delinearize(fragment, {c_.rows / 16, c_.columns / 8});
    for (int64_t lane = 0; lane < kLanes; ++lane) {
      body(2 * at[0] + lane / 2, 2 * at[1] + lane % 2, load(four, lane));
    }
  });
}

void PartialSums::add_all() const {
  const int64_t size = c_.buffer->size.value();
  const int64_t together = std::clamp<int64_t>(kMostFetched / size, 1, split_.count.upper_bound());
  const int64_t part_size = size * threads_.size();
  kernel_.loop("round", ceildiv(split_.count, together), [&](Index round) {
    for_each_fragment(round * together, [&](Index fragment, Index place) {
      unrolled(kernel_, "part", together, [&](Index part) {
        const Expr exists = boolean(together == 1) || less(round * together + part, split_.count);
        kernel_.loop("lane", kLanes, LoopKind::kVector, [&](Index lane) {
          const Expr sum = load(parts_, place + part * part_size + lane);
          kernel_.accumulate(c_.buffer, fragment * kLanes + lane, Fn::kAdd,
                             if_then_else(exists, sum, literal(c_.type, 0)));
        });
      });
    });
  });
}

Expr join_splits(KernelBuilder& kernel, const Split& split, const KernelBuilder::Body& write,
                 const KernelBuilder::Body& combine) {
  const Buffer* is_last = kernel.allocate("is_last", DType::kBool, Scope::kRegister);
  kernel.store(is_last, 0, boolean(true));
  kernel.when(less(Index(1), split.count), [&] {
    write();
    kernel.call(intrinsics::arrive,
                {address_of(arrival_counters(), split.tile), split.count, address_of(is_last)});
    kernel.when(load(is_last), combine);
  });
  return load(is_last);
}

}  // namespace tecc::cuda
