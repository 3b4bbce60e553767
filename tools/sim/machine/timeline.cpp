#include "tools/sim/machine/timeline.h"

#include <algorithm>

namespace tecc::sim {

void Timeline::begin_launch() {
  launch_start_ = tick();
  releases_.clear();
}

void Timeline::begin_block() {
  block_start_ = block_barrier_ = tick();
  if (!acquires_.empty()) acquires_ = {};
}

void Timeline::release(uint64_t address, const Clock& clock, uint32_t thread) {
  if (last_fence_ > block_start_) releases_.push_back({address, last_fence_, clock, thread});
}

void Timeline::acquire(uint64_t address, uint32_t thread) {
  if (!releases_.empty()) acquires_[address].emplace_back(now_, 0, thread, 0);
}

bool Timeline::has_acquired(uint64_t address, const Clock& clock, uint32_t thread) const {
  const auto found = acquires_.find(address);
  return found != acquires_.end() && std::ranges::any_of(found->second, [&](Stamp acquire) {
           return clock.follows(acquire, thread);
         });
}

bool Timeline::follows(Stamp earlier, const Clock& clock, uint32_t thread) const {
  if (earlier.time() < launch_start_ || clock.follows(earlier, thread)) return true;
  if (acquires_.empty()) return false;
  if (earlier.scope() == Stamp::Scope::kGrid) {
    // Of the readers in many blocks only the last is known, so it answers for all.
    earlier = earlier.with_scope(Stamp::Scope::kThread);
    if (clock.follows(earlier, thread)) return true;
  }
  if (earlier.time() >= clock.block_start) return false;
  auto release = std::ranges::upper_bound(releases_, earlier.time(), {}, &Release::fence);
  for (; release != releases_.end() && release->clock.block_start <= earlier.time(); ++release) {
    if (release->clock.follows(earlier, release->thread) &&
        has_acquired(release->address, clock, thread)) {
      return true;
    }
  }
  return false;
}

}  // namespace tecc::sim
