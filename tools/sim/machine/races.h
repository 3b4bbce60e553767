#pragma once

#include <memory>
#include <vector>

#include "tools/sim/machine/footprint.h"
#include "tools/sim/machine/timeline.h"

namespace tecc::sim {

// One warp's access, as the race detector sees it.
struct Touch {
  const Pattern& pattern;
  uint64_t offset;  // of the first active lane
  uint64_t low;     // the touched bytes lie in [low, high)
  uint64_t high;
  Stamp stamp;  // of lane 0
  Clock clock;
};

// The lanes whose access is not ordered after an earlier one, and the first such earlier access.
struct Conflicts {
  Mask with_reads = 0;
  Mask with_writes = 0;
  Stamp read;
  Stamp write;
};

// A set of byte ranges, rounded outward to a power of two.
class RangeSet {
 public:
  void reset(uint64_t bytes, int shift);
  void clear();
  void insert(uint64_t low, uint64_t high);
  bool overlaps(uint64_t low, uint64_t high) const;

 private:
  std::vector<uint64_t> words_;
  int shift_ = 0;
  bool is_empty_ = true;
};

// The last writer and the readers of a few bytes.
struct ShadowCell {
  Stamp writer;
  Stamp readers;
};

// Lends shadow cells for the length of a launch.
class ShadowPool {
 public:
  static constexpr size_t kPageCells = 1024;

  ShadowCell* take_page();
  void reclaim_all() { used_ = 0; }

 private:
  std::vector<std::vector<ShadowCell>> pages_;
  size_t used_ = 0;
};

// Finds unordered accesses to one piece of memory: an allocation, or a block's shared memory.
//
// Most reads lie far from every write. These are only logged, and reach the shadow cells if a
// write comes near them later. So the check is exact, and the usual read costs next to nothing.
class RaceDetector {
 public:
  struct Setup {
    const Timeline* timeline;
    ShadowPool* pool;
    uint64_t bytes;
    uint32_t cell_bytes;   // no store may be narrower
    uint32_t range_bytes;  // how near is "near"
  };

  void begin_launch(const Setup& setup);
  // Declares everything so far ordered before everything to come.
  void forget();

  Conflicts read(const Touch& touch);
  Conflicts write(const Touch& touch);

 private:
  struct LoggedRead {
    Lanes<int32_t> delta;
    Mask active;
    uint32_t size;
    uint64_t offset;
    Stamp stamp;
    Clock clock;
  };

  template <typename Visit>
  void for_each_cell(const Lanes<int32_t>& delta, Mask active, uint32_t size, uint64_t offset,
                     Visit visit);
  bool conflicts(Stamp earlier, Stamp current, const Clock& clock) const;
  Stamp add_reader(Stamp readers, Stamp reader, const Clock& clock) const;
  void replay_log();

  Setup setup_{};
  int cell_shift_ = 0;
  uint64_t horizon_ = 0;  // stamps with smaller bits are forgotten
  std::vector<ShadowCell*> pages_;
  RangeSet written_;
  RangeSet logged_;
  std::vector<LoggedRead> log_;
};

}  // namespace tecc::sim
