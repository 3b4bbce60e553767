#include "codegen/cuda/tiles/warpgroup_mma.h"

#include "codegen/cuda/intrinsics.h"

namespace tecc::cuda {
namespace {

Index first_row_of(KernelBuilder& kernel, const ThreadBlock& threads, int64_t rows) {
  const int64_t count = threads.size() / kWarpgroupSize;
  return count == 1 ? 0 : kernel.let("warpgroup", intrinsics::warpgroup_index(), count) * rows;
}

}  // namespace

Warpgroup::Warpgroup(KernelBuilder& kernel, const Instruction& instruction,
                     const ThreadBlock& threads, int64_t rows)
    : kernel_(kernel),
      instruction_(instruction),
      first_row_(first_row_of(kernel, threads, rows)),
      layout_{.rows = rows / 4,
              .first_row = floordiv(threads.warp(), 4) * rows + mod(threads.warp(), 4) * 16,
              .lane = threads.lane(),
              .fragment_stride = kWgmmaRows} {}

void Warpgroup::start_tiles(const Accumulators& c, const Tile& a, const Tile& b, int64_t k_count,
                            bool adds) const {
  // Rows that are multiples of 8 have no swizzle, so these are the addresses that wgmma wants.
  if (instruction_.is_tf32()) {
    TECC_ASSERT(adds);
    std::vector<Fragments> rounded;
    for (int64_t k = 0; k < k_count; k += instruction_.k) {
      rounded.push_back(load_rows(kernel_, instruction_, c, a, k));
    }
    return start_fragments(c, rounded, b, [&](int64_t k) { return b.address(0, k); });
  }
  kernel_.call(intrinsics::wgmma_fence);
  for (int64_t k = 0; k < k_count; k += instruction_.k) {
    unrolled(kernel_, "m", c.rows / 16, [&](Index m) {
      kernel_.call(wgmma_function(instruction_, c.columns, false),
                   {Index(adds || k > 0 ? 1 : 0), address_of(c.buffer, c.index(2 * m, 0)),
                    address_of(a.buffer, a.address(first_row_, 0)),
                    a.address(m * kWgmmaRows, k) * byte_size(a.type()), address_of(b.buffer, 0),
                    b.address(0, k) * byte_size(b.type())});
    });
  }
  kernel_.call(intrinsics::wgmma_commit);
}

void Warpgroup::start_accumulators(const Accumulators& c, const Accumulators& a,
                                   const Tile& b) const {
  std::vector<Fragments> packed;
  for (int64_t k = 0; k < a.columns; k += instruction_.k) {
    packed.push_back(pack_rows(kernel_, instruction_, a, k));
  }
  pin(c.buffer);
  start_fragments(c, packed, b, [&](int64_t k) { return b.address(k, 0); });
}

void Warpgroup::start_fragments(const Accumulators& c, const std::vector<Fragments>& a,
                                const Tile& b,
                                const std::function<Index(int64_t k)>& b_address) const {
  const Index line_bytes = b.rows * kChunksPerLine * kChunkBytes;
  for (const Fragments& fragments : a) pin(fragments.values);
  kernel_.call(intrinsics::wgmma_fence);
  for (int64_t step = 0; step < std::ssize(a); ++step) {
    unrolled(kernel_, "m", c.rows / 16, [&](Index m) {
      kernel_.call(
          wgmma_function(instruction_, c.columns, true),
          {line_bytes, address_of(c.buffer, c.index(2 * m, 0)), address_of(a[step].values, 4 * m),
           address_of(b.buffer, 0), b_address(step * instruction_.k) * byte_size(b.type())});
    });
  }
  kernel_.call(intrinsics::wgmma_commit);
}

void Warpgroup::wait(int64_t pending) const {
  kernel_.call(intrinsics::wgmma_wait, {Index(pending)});
}

void Warpgroup::pin(const Buffer* registers) const {
  unrolled(kernel_, "own", registers->size.value(), [&](Index own) {
    kernel_.call(intrinsics::pin_register, {address_of(registers, own)});
  });
}

}  // namespace tecc::cuda
