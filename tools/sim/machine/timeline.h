#pragma once

#include <cstdint>
#include <unordered_map>
#include <vector>

namespace tecc::sim {

// Who made an access, where in the code, and when. Later stamps compare greater.
class Stamp {
 public:
  // The smallest group that holds every thread that the stamp stands for.
  enum class Scope : uint8_t { kThread, kWarp, kBlock, kGrid };

  static constexpr uint64_t kStrong = 4;
  static constexpr uint64_t kReadOnly = 8;
  static constexpr uint32_t kUnknownSite = 0xFFFF;

  Stamp() = default;
  Stamp(uint64_t time, uint32_t site, uint32_t thread, uint64_t flags)
      : bits_(time << 30 | uint64_t{site < kUnknownSite ? site : kUnknownSite} << 14 | thread << 4 |
              flags) {}

  uint64_t bits() const { return bits_; }
  uint64_t time() const { return bits_ >> 30; }
  uint32_t site() const { return (bits_ >> 14) & kUnknownSite; }
  uint32_t thread() const { return (bits_ >> 4) & 1023; }
  Scope scope() const { return static_cast<Scope>(bits_ & 3); }
  bool has(uint64_t flag) const { return (bits_ & flag) != 0; }

  Stamp for_lane(int lane) const { return Stamp(bits_ + (static_cast<uint64_t>(lane) << 4)); }
  Stamp with_scope(Scope scope) const { return Stamp((bits_ & ~3ULL) | static_cast<int>(scope)); }
  Stamp with(uint64_t flag, bool on) const { return Stamp(on ? bits_ | flag : bits_ & ~flag); }

 private:
  explicit Stamp(uint64_t bits) : bits_(bits) {}

  uint64_t bits_ = 0;
};

// The times of the latest synchronisations that a warp took part in.
struct Clock {
  uint64_t block_start = 0;
  uint64_t block_barrier = 0;
  uint64_t warp_barrier = 0;

  // Whether program order and barriers alone put `earlier` before what `thread` does now.
  bool follows(Stamp earlier, uint32_t thread) const {
    if (earlier.time() < block_start || earlier.scope() == Stamp::Scope::kGrid) return false;
    if (earlier.time() < block_barrier) return true;
    if (earlier.scope() == Stamp::Scope::kBlock || earlier.thread() / 32 != thread / 32)
      return false;
    return earlier.time() < warp_barrier ||
           (earlier.scope() == Stamp::Scope::kThread && earlier.thread() == thread);
  }
};

// The happens-before order of a launch. Time never restarts, so old stamps need no clearing.
class Timeline {
 public:
  uint64_t now() const { return now_; }
  uint64_t launch_start() const { return launch_start_; }
  Clock clock(uint64_t warp_barrier) const { return {block_start_, block_barrier_, warp_barrier}; }

  uint64_t tick() { return ++now_; }
  void begin_launch();
  void begin_block();
  void pass_block_barrier() { block_barrier_ = tick(); }
  void fence() { last_fence_ = tick(); }

  // A strong write publishes what came before the block's last fence...
  void release(uint64_t address, const Clock& clock, uint32_t thread);
  // ...to whoever makes a strong read of the same address.
  void acquire(uint64_t address, uint32_t thread);

  bool follows(Stamp earlier, const Clock& clock, uint32_t thread) const;

 private:
  struct Release {
    uint64_t address;
    uint64_t fence;
    Clock clock;
    uint32_t thread;
  };

  bool has_acquired(uint64_t address, const Clock& clock, uint32_t thread) const;

  uint64_t now_ = 0;
  uint64_t launch_start_ = 0;
  uint64_t block_start_ = 0;
  uint64_t block_barrier_ = 0;
  uint64_t last_fence_ = 0;
  std::vector<Release> releases_;                              // in order of time
  std::unordered_map<uint64_t, std::vector<Stamp>> acquires_;  // of this block, by address
};

}  // namespace tecc::sim
