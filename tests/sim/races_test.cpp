// The race detector, with its log and its summaries, against a model that compares every pair.

#include "tools/sim/machine/races.h"

#include <gtest/gtest.h>

#include <random>

namespace tecc::sim {
namespace {

struct PastAccess {
  int block;
  int block_barriers;
  uint64_t warp_barriers;
  uint32_t thread;
  uint64_t offset;
  uint32_t size;
  bool writes;
};

bool races(const PastAccess& earlier, const PastAccess& later) {
  const bool overlap =
      earlier.offset < later.offset + later.size && later.offset < earlier.offset + earlier.size;
  if (!overlap || (!earlier.writes && !later.writes)) return false;
  if (earlier.block != later.block) return true;
  if (earlier.block_barriers != later.block_barriers || earlier.thread == later.thread) {
    return false;
  }
  return earlier.thread / kLanes != later.thread / kLanes ||
         earlier.warp_barriers == later.warp_barriers;
}

TEST(RaceDetector, FindsTheFirstRaceOfARandomProgramAndNoOther) {
  constexpr uint64_t kBytes = 4096;
  std::mt19937 random(1);
  // Clustered around the places where the detector's bit sets go from one word to the next.
  const auto random_offset = [&] { return 1024 * (1 + random() % 3) - 96 + random() % 192; };
  FootprintCache shared_footprints(FootprintCache::Cost::kBankCycles);
  FootprintCache global_footprints(FootprintCache::Cost::kSectors);
  Timeline timeline;
  ShadowPool pool;
  RaceDetector detector;
  int accesses = 0;
  for (int program = 0; program < 3000; ++program) {
    const uint32_t cell_bytes = 1U << (random() % 3);
    timeline.begin_launch();
    timeline.begin_block();
    pool.reclaim_all();
    detector.begin_launch({&timeline, &pool, kBytes, cell_bytes, kSharedPieceBytes});
    std::vector<PastAccess> history;
    std::array<uint64_t, 2> last_warp_barrier{};
    int block = 0;
    int block_barriers = 0;
    for (bool has_raced = false; !has_raced;) {
      const uint32_t warp = random() % 2;
      const uint32_t event = random() % 100;
      if (event == 0) {
        timeline.begin_block();
        ++block;
      } else if (event < 20) {
        timeline.pass_block_barrier();
        ++block_barriers;
      } else if (event < 35) {
        last_warp_barrier[warp] = timeline.tick();
      } else {
        const bool writes = event < 50;
        const uint32_t size = writes ? cell_bytes << (random() % 3) : 1U << (random() % 5);
        // One to three lanes, anywhere in the memory.
        Pattern pattern = {{}, static_cast<Mask>(1 + random() % 7), size};
        uint64_t first_offset = kBytes;
        for_each_lane(pattern.active, [&](int lane) {
          const uint64_t offset = random_offset() / size * size;
          if (first_offset == kBytes) first_offset = offset;
          pattern.delta[lane] = static_cast<int32_t>(offset - first_offset);
          const PastAccess access = {
              block, block_barriers, last_warp_barrier[warp], kLanes * warp + lane, offset,
              size,  writes};
          for (const PastAccess& earlier : history) has_raced |= races(earlier, access);
          history.push_back(access);
        });
        // Shared memory's footprints name each piece, and global memory's only the two ends.
        const Footprint& footprint =
            (program % 2 == 0 ? shared_footprints : global_footprints).find(pattern, first_offset);
        const Touch touch = {pattern, footprint, first_offset,
                             Stamp(timeline.now(), 0, kLanes * warp, 0),
                             timeline.clock(last_warp_barrier[warp])};
        const Conflicts found = writes ? detector.write(touch) : detector.read(touch);
        ASSERT_EQ((found.with_reads | found.with_writes) != 0, has_raced) << "program " << program;
        ++accesses;
      }
    }
  }
  EXPECT_GT(accesses, 30000) << "the programs are too short to show much";
}

}  // namespace
}  // namespace tecc::sim
