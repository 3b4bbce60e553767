#include "tools/sim/machine/memory.h"

#include <sys/mman.h>

#include <new>

#include "tools/sim/fault.h"
#include "tools/sim/ptx/types.h"

namespace tecc::sim {
namespace {

constexpr uint64_t kGapBytes = 64 << 20;
constexpr uint64_t kHugePageBytes = 2 << 20;
constexpr uint64_t kPageBytes = 4096;

}  // namespace

Allocation& Memory::allocate(Allocation::Kind kind, int device, uint64_t bytes,
                             uint64_t alignment) {
  uint64_t host_alignment = kind == Allocation::Kind::kPinned ? kPageBytes : 64;
  if (bytes >= 2 * kHugePageBytes) host_alignment = kHugePageBytes;
  const uint64_t padded = round_up(bytes + 1, host_alignment);
  void* host = padded > bytes ? std::aligned_alloc(host_alignment, padded) : nullptr;
  if (host == nullptr) throw std::bad_alloc();
  if (host_alignment == kHugePageBytes) madvise(host, padded, MADV_HUGEPAGE);
  fill_words(static_cast<std::byte*>(host), bytes, kPoison);

  auto address = reinterpret_cast<uint64_t>(host);
  if (kind == Allocation::Kind::kDevice && !recycled_[bytes].empty()) {
    address = recycled_[bytes].back();
    recycled_[bytes].pop_back();
  } else if (kind != Allocation::Kind::kPinned) {
    // Aligned as promised and no better.
    address = next_address_ + alignment;
    next_address_ = round_up(address + bytes, kGapBytes) + kGapBytes;
    history_[address] = bytes;
  }
  Allocation& allocation = allocations_[address];
  allocation = {kind, device, address, bytes, static_cast<std::byte*>(host), {host, &std::free}};
  allocation.id = ++last_id_;
  return allocation;
}

void Memory::recycle(uint64_t address) {
  recycled_[allocations_.at(address).bytes].push_back(address);
  release(address);
}

Allocation& Memory::register_host(void* host, uint64_t bytes, int device) {
  const auto address = reinterpret_cast<uint64_t>(host);
  Allocation& allocation = allocations_[address];
  allocation = {Allocation::Kind::kRegistered, device, address, bytes,
                static_cast<std::byte*>(host)};
  allocation.id = ++last_id_;
  return allocation;
}

Allocation* Memory::find(uint64_t address) {
  const auto after = allocations_.upper_bound(address);
  if (after == allocations_.begin()) return nullptr;
  Allocation& allocation = std::prev(after)->second;
  return allocation.contains(address, 1) ? &allocation : nullptr;
}

std::string Memory::describe(uint64_t address) const {
  const auto relative_to = [&](uint64_t base, uint64_t bytes, const char* what) {
    return text(hex(address), ", offset ", static_cast<int64_t>(address - base), " of ", what,
                " of ", bytes, " bytes");
  };
  if (auto after = history_.upper_bound(address + kGapBytes / 2); after != history_.begin()) {
    const auto [base, bytes] = *std::prev(after);
    if (address < base + bytes + kGapBytes / 2) {
      const bool is_live = allocations_.contains(base);
      return relative_to(base, bytes, is_live ? "an allocation" : "a freed allocation");
    }
  }
  if (auto after = allocations_.upper_bound(address); after != allocations_.begin()) {
    const Allocation& near = std::prev(after)->second;
    if (address < near.address + near.bytes + kPageBytes) {
      return relative_to(near.address, near.bytes, "pinned host memory");
    }
  }
  return text(hex(address), ", which is neither device memory nor pinned");
}

}  // namespace tecc::sim
