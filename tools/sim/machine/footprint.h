#pragma once

#include <vector>

#include "tools/sim/machine/lanes.h"

namespace tecc::sim {

// The addresses of one warp's access, relative to that of its first active lane.
struct Pattern {
  Lanes<int32_t> delta;  // 0 in inactive lanes
  Mask active;
  uint32_t size;  // bytes per lane
};

inline constexpr uint32_t kSharedPieceBytes = 16;

// What follows from a pattern alone.
struct Footprint {
  uint64_t serial = 0;  // the same serial means the same pattern
  int64_t low = 0;      // the touched bytes lie in [low, high)
  int64_t high = 0;
  uint32_t delta_bits = 0;  // all deltas or-ed, for the alignment check
  uint32_t distinct_bytes = 0;
  uint32_t cost = 0;  // sectors of global memory, or cycles of shared memory
  uint32_t ideal_cost = 0;
  bool is_contiguous = false;  // all lanes, in order, with no gaps
  bool has_distinct_lanes = false;
  // For shared memory, where pipeline stages interleave: a bit for each piece that is touched, from
  // the one that holds `low` on. No words stand for all of [low, high).
  uint32_t piece_words = 0;
  std::array<uint64_t, 16> pieces{};
};

// Kernels repeat a few patterns at many addresses, so their footprints are remembered.
class FootprintCache {
 public:
  enum class Cost : uint8_t { kSectors, kBankCycles };

  explicit FootprintCache(Cost cost) : cost_(cost), entries_(1U << kIndexBits) {}

  // `address` is that of the first active lane.
  const Footprint& find(const Pattern& pattern, uint64_t address) {
    const uint32_t phase = address % (cost_ == Cost::kSectors ? kSectorBytes : kSharedPieceBytes);
    const auto& delta = pattern.delta;
    const uint32_t mixed = delta[1] + 3U * delta[2] + 7U * delta[4] + 19U * delta[8] +
                           43U * delta[16] + 101U * delta[31] + pattern.active + pattern.size +
                           1021U * phase;
    Entry& entry = entries_[(mixed * 0x9E3779B1U) >> (32 - kIndexBits)];
    uint32_t difference = (entry.pattern.active ^ pattern.active) |
                          (entry.pattern.size ^ pattern.size) | (entry.phase ^ phase);
    for (int lane = 0; lane < kLanes; ++lane) difference |= entry.pattern.delta[lane] ^ delta[lane];
    if (difference != 0) [[unlikely]] {
      entry = {pattern, phase, measure(pattern, phase)};
      entry.footprint.serial = ++measured_;
    }
    return entry.footprint;
  }

 private:
  static constexpr int kIndexBits = 10;
  static constexpr uint32_t kSectorBytes = 32;

  struct Entry {
    Pattern pattern{};
    uint32_t phase = 0;
    Footprint footprint;
  };

  Footprint measure(const Pattern& pattern, uint32_t phase) const;

  Cost cost_;
  uint64_t measured_ = 0;
  std::vector<Entry> entries_;
};

}  // namespace tecc::sim
