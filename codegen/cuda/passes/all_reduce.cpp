#include "codegen/cuda/passes/all_reduce.h"

#include <bit>
#include <numeric>

#include "codegen/cuda/gpus.h"
#include "codegen/cuda/intrinsics.h"
#include "ir/loop/sweeps.h"

namespace tecc::cuda {

void lower_all_reduce(KernelBuilder& kernel, const Stmt& all_reduce, const Indices& threads) {
  const auto axis = static_cast<size_t>(all_reduce.loop) - static_cast<size_t>(LoopKind::kThreadX);
  Shape sizes = extents_of(threads);
  int64_t stride = 1;
  for (size_t inner = 0; inner < axis; ++inner) stride *= sizes[inner].value();
  // The neighbours along the axis that are always in one warp, and are a power of two apart.
  const bool can_shuffle = std::has_single_bit(static_cast<uint64_t>(stride)) &&
                           stride < kWarpSize && is_multiple(product(sizes), kWarpSize);
  const int64_t neighbours = can_shuffle ? std::gcd(sizes[axis].value(), kWarpSize / stride) : 1;

  const Buffer* total = all_reduce.buffer;
  const Expr own = load(total, all_reduce.index);
  for (int64_t distance = neighbours / 2; distance > 0; distance /= 2) {
    kernel.accumulate(total, all_reduce.index, all_reduce.combiner,
                      intrinsics::shuffle_xor({own, Index(distance * stride)}));
  }
  sizes[axis] = floordiv(sizes[axis], neighbours);
  if (sizes[axis] == 1) return;

  const Buffer* parts = kernel.allocate("parts", total->type, Scope::kShared, product(sizes));
  const auto place_of = [&](Index part) {
    Indices at = threads;
    at[axis] = part;
    return linearize({at[2], at[1], at[0]}, {sizes[2], sizes[1], sizes[0]});
  };
  kernel.when(equal(mod(threads[axis], neighbours), Index(0)),
              [&] { kernel.store(parts, place_of(floordiv(threads[axis], neighbours)), own); });
  kernel.barrier();
  const Index part = Index::variable("part", sizes[axis]);
  kernel.store(total, all_reduce.index,
               reduce(all_reduce.combiner, {part}, load(parts, place_of(part))));
  kernel.barrier();  // a loop may come back here
}

}  // namespace tecc::cuda
