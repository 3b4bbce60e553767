#include "tools/sim/machine/races.h"

#include <algorithm>

namespace tecc::sim {
namespace {

constexpr size_t kMostLoggedReads = 1 << 18;
constexpr uint64_t kOnes = ~uint64_t{0};

}  // namespace

void RangeSet::reset(uint64_t bytes, int shift) {
  shift_ = shift;
  words_.assign((bytes >> shift) / 64 + 1, 0);
  is_empty_ = true;
}

void RangeSet::clear() {
  if (!is_empty_) std::ranges::fill(words_, 0);
  is_empty_ = true;
}

void RangeSet::insert(uint64_t low, uint64_t high) {
  const uint64_t first = low >> shift_;
  const uint64_t last = (high - 1) >> shift_;
  uint64_t bits = kOnes << (first % 64);
  for (uint64_t word = first / 64; word < last / 64; ++word, bits = kOnes) words_[word] |= bits;
  words_[last / 64] |= bits & (kOnes >> (63 - last % 64));
  is_empty_ = false;
}

bool RangeSet::overlaps(uint64_t low, uint64_t high) const {
  if (is_empty_) return false;
  const uint64_t first = low >> shift_;
  const uint64_t last = (high - 1) >> shift_;
  uint64_t bits = kOnes << (first % 64);
  for (uint64_t word = first / 64; word < last / 64; ++word, bits = kOnes) {
    if ((words_[word] & bits) != 0) return true;
  }
  return (words_[last / 64] & bits & (kOnes >> (63 - last % 64))) != 0;
}

ShadowCell* ShadowPool::take_page() {
  if (used_ == pages_.size()) pages_.emplace_back(kPageCells);
  return pages_[used_++].data();
}

void RaceDetector::begin_launch(const Setup& setup) {
  setup_ = setup;
  cell_shift_ = std::countr_zero(setup.cell_bytes);
  pages_.assign((setup.bytes >> cell_shift_) / ShadowPool::kPageCells + 1, nullptr);
  written_.reset(setup.bytes, std::countr_zero(setup.range_bytes));
  logged_.reset(setup.bytes, std::countr_zero(setup.range_bytes));
  log_.clear();
  horizon_ = Stamp(setup.timeline->launch_start(), 0, 0, 0).bits();
}

void RaceDetector::forget() {
  written_.clear();
  logged_.clear();
  log_.clear();
  horizon_ = Stamp(setup_.timeline->now(), 0, 0, 0).bits();
}

// Accesses are aligned, so a lane's cells never straddle a page.
template <typename Visit>
void RaceDetector::for_each_cell(const Lanes<int32_t>& delta, Mask active, uint32_t size,
                                 uint64_t offset, Visit visit) {
  const int shift = cell_shift_;
  const uint32_t count = ((size - 1) >> shift) + 1;
  ShadowCell** const pages = pages_.data();
  for_each_lane(active, [&](int lane) {
    const uint64_t index = (offset + delta[lane]) >> shift;
    ShadowCell*& page = pages[index / ShadowPool::kPageCells];
    if (page == nullptr) [[unlikely]] {
      page = setup_.pool->take_page();
    }
    ShadowCell* cells = page + index % ShadowPool::kPageCells;
    for (uint32_t cell = 0; cell < count; ++cell) visit(lane, cells[cell]);
  });
}

bool RaceDetector::conflicts(Stamp earlier, Stamp current, const Clock& clock) const {
  if (earlier.bits() < horizon_) return false;
  if (earlier.has(Stamp::kReadOnly) || current.has(Stamp::kReadOnly)) return true;
  if (earlier.has(Stamp::kStrong) && current.has(Stamp::kStrong)) return false;
  // Where the whole warp reads, being the writer's own lane is not enough.
  if (current.scope() == Stamp::Scope::kWarp && earlier.scope() == Stamp::Scope::kThread) {
    earlier = earlier.with_scope(Stamp::Scope::kWarp);
  }
  if (clock.follows(earlier, current.thread())) return false;
  return !setup_.timeline->follows(earlier, clock, current.thread());
}

Stamp RaceDetector::add_reader(Stamp readers, Stamp reader, const Clock& clock) const {
  if (readers.bits() < horizon_) return reader;
  if (readers.has(Stamp::kReadOnly)) return readers;
  if (clock.follows(readers, reader.thread())) return reader;
  Stamp::Scope scope = Stamp::Scope::kWarp;
  if (readers.thread() / kLanes != reader.thread() / kLanes) scope = Stamp::Scope::kBlock;
  if (readers.time() < clock.block_start) scope = Stamp::Scope::kGrid;
  return reader.with_scope(std::max(scope, readers.scope()))
      .with(Stamp::kStrong, readers.has(Stamp::kStrong) && reader.has(Stamp::kStrong));
}

void RaceDetector::replay_log() {
  for (const LoggedRead& read : log_) {
    for_each_cell(read.delta, read.active, read.size, read.offset, [&](int lane, ShadowCell& cell) {
      cell.readers = add_reader(cell.readers, read.stamp.for_lane(lane), read.clock);
    });
  }
  log_.clear();
  logged_.clear();
}

Conflicts RaceDetector::read(const Touch& touch) {
  const Pattern& pattern = touch.pattern;
  Conflicts found;
  if (!written_.overlaps(touch.low, touch.high)) [[likely]] {
    if (log_.size() == kMostLoggedReads) replay_log();
    log_.emplace_back(pattern.delta, pattern.active, pattern.size, touch.offset, touch.stamp,
                      touch.clock);
    logged_.insert(touch.low, touch.high);
    return found;
  }
  if (logged_.overlaps(touch.low, touch.high)) replay_log();
  const auto visit = [&](int lane, ShadowCell& cell) {
    const Stamp reader = touch.stamp.for_lane(lane);
    if (conflicts(cell.writer, reader, touch.clock)) {
      if (found.with_writes == 0) found.write = cell.writer;
      found.with_writes |= kLaneBits[lane];
    }
    cell.readers = add_reader(cell.readers, reader, touch.clock);
  };
  for_each_cell(pattern.delta, pattern.active, pattern.size, touch.offset, visit);
  return found;
}

Conflicts RaceDetector::write(const Touch& touch) {
  if (logged_.overlaps(touch.low, touch.high)) replay_log();
  written_.insert(touch.low, touch.high);
  Conflicts found;
  const auto visit = [&, horizon = horizon_, stamp = touch.stamp](int lane, ShadowCell& cell) {
    const Stamp writer = stamp.for_lane(lane);
    if (cell.readers.bits() >= horizon) [[unlikely]] {
      if (conflicts(cell.readers, writer, touch.clock)) {
        if (found.with_reads == 0) found.read = cell.readers;
        found.with_reads |= kLaneBits[lane];
      }
      cell.readers = {};
    }
    if (cell.writer.bits() >= horizon && conflicts(cell.writer, writer, touch.clock)) [[unlikely]] {
      if (found.with_writes == 0) found.write = cell.writer;
      found.with_writes |= kLaneBits[lane];
    }
    cell.writer = writer;
  };
  const Pattern& pattern = touch.pattern;
  for_each_cell(pattern.delta, pattern.active, pattern.size, touch.offset, visit);
  return found;
}

}  // namespace tecc::sim
