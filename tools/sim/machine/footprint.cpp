#include "tools/sim/machine/footprint.h"

#include <algorithm>
#include <span>

namespace tecc::sim {
namespace {

constexpr int kBanks = 32;

// The distinct values of (delta + phase) >> shift among some lanes, in order.
class DistinctUnits {
 public:
  DistinctUnits(const Pattern& pattern, Mask lanes, uint32_t phase, int shift) {
    for_each_lane(lanes, [&](int lane) {
      units_[count_++] = (int64_t{pattern.delta[lane]} + phase) >> shift;
    });
    const std::span<int64_t> all(units_.data(), count_);
    if (!std::ranges::is_sorted(all)) std::ranges::sort(all);
    count_ -= std::ranges::unique(all).size();
  }

  std::span<const int64_t> values() const { return {units_.data(), count_}; }

 private:
  std::array<int64_t, kLanes> units_{};
  size_t count_ = 0;
};

// Shared memory serves a whole warp at once for accesses of up to 4 bytes, half of it for 8 and a
// quarter for 16. Each group takes as many cycles as its busiest bank has distinct words.
void count_bank_cycles(const Pattern& pattern, uint32_t phase, Footprint& footprint) {
  const int group_lanes = kLanes / static_cast<int>(std::max(pattern.size / 4, 1U));
  for (int first = 0; first < kLanes; first += group_lanes) {
    const Mask group = pattern.active & (kAllLanes >> (kLanes - group_lanes) << first);
    if (group == 0) continue;
    std::array<uint8_t, kBanks> words_in_bank{};
    const DistinctUnits words(pattern, group, phase, 2);
    for (const int64_t word : words.values()) ++words_in_bank[word & (kBanks - 1)];
    footprint.cost += std::ranges::max(words_in_bank);
    footprint.ideal_cost += 1;
  }
}

void mark_pieces(const Pattern& pattern, uint32_t phase, Footprint& footprint) {
  const DistinctUnits pieces(pattern, pattern.active, phase, std::countr_zero(kSharedPieceBytes));
  const int64_t first = pieces.values().front();
  const size_t words = (pieces.values().back() - first) / 64 + 1;
  if (words > footprint.pieces.size()) return;
  footprint.piece_words = words;
  for (const int64_t piece : pieces.values()) {
    footprint.pieces[(piece - first) / 64] |= uint64_t{1} << ((piece - first) % 64);
  }
}

}  // namespace

Footprint FootprintCache::measure(const Pattern& pattern, uint32_t phase) const {
  Footprint footprint;
  const DistinctUnits starts(pattern, pattern.active, 0, 0);
  footprint.low = starts.values().front();
  footprint.high = starts.values().back() + pattern.size;
  footprint.distinct_bytes = starts.values().size() * pattern.size;
  footprint.has_distinct_lanes = std::ssize(starts.values()) == std::popcount(pattern.active);
  for (const int32_t delta : pattern.delta) footprint.delta_bits |= delta;
  footprint.is_contiguous = pattern.active == lanes_where([&](int lane) {
                              return pattern.delta[lane] == lane * static_cast<int>(pattern.size);
                            }) &&
                            pattern.active == kAllLanes;
  if (cost_ == Cost::kBankCycles) {
    count_bank_cycles(pattern, phase, footprint);
    mark_pieces(pattern, phase, footprint);
  } else {
    const int sector_shift = std::countr_zero(kSectorBytes);
    footprint.cost = DistinctUnits(pattern, pattern.active, phase, sector_shift).values().size();
    footprint.ideal_cost = (footprint.distinct_bytes + kSectorBytes - 1) / kSectorBytes;
  }
  return footprint;
}

}  // namespace tecc::sim
