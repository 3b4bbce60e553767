#pragma once

#include <cstdlib>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "tools/sim/machine/lanes.h"

namespace tecc::sim {

struct Allocation {
  enum class Kind : uint8_t { kDevice, kModuleVariable, kPinned, kRegistered };

  Kind kind = Kind::kDevice;
  int device = 0;
  uint64_t address = 0;
  uint64_t bytes = 0;
  std::byte* host = nullptr;
  std::unique_ptr<void, decltype(&std::free)> storage{nullptr, &std::free};
  uint64_t id = 0;  // unlike the address, never used again

  bool is_on_host() const { return kind == Kind::kPinned || kind == Kind::kRegistered; }
  bool contains(uint64_t begin, uint64_t count) const {
    return begin - address < bytes && count <= bytes - (begin - address);
  }
  std::byte* host_at(uint64_t at) const { return host + (at - address); }
};

// The unified address space. Device addresses mean nothing on the host.
class Memory {
 public:
  // Fresh memory holds poison. Throws std::bad_alloc.
  Allocation& allocate(Allocation::Kind kind, int device, uint64_t bytes, uint64_t alignment = 256);
  Allocation& register_host(void* host, uint64_t bytes, int device);
  void release(uint64_t address) { allocations_.erase(address); }
  // Also keeps the address for the next device allocation of the same size.
  void recycle(uint64_t address);

  // The allocation that holds `address`, or null.
  Allocation* find(uint64_t address);
  // Places an address in words, relative to the nearest allocation.
  std::string describe(uint64_t address) const;

  const std::map<uint64_t, Allocation>& allocations() const { return allocations_; }

 private:
  std::map<uint64_t, Allocation> allocations_;
  std::map<uint64_t, uint64_t> history_;  // the size of every device allocation ever made
  std::map<uint64_t, std::vector<uint64_t>> recycled_;  // addresses by size
  uint64_t last_id_ = 0;
  uint64_t next_address_ = 0x2000'0000'0000;
};

}  // namespace tecc::sim
