#include "tools/sim/machine/races.h"

#include <algorithm>

namespace tecc::sim {
namespace {

constexpr size_t kMostLoggedAccesses = 1 << 21;
constexpr size_t kMostLoggedPatterns = 1 << 17;
constexpr uint64_t kOnes = ~uint64_t{0};

}  // namespace

ShadowCell* ShadowPool::take_page() {
  if (used_ == pages_.size()) pages_.emplace_back(kPageCells);
  return pages_[used_++].data();
}

void RaceDetector::begin_launch(const Setup& setup) {
  setup_ = setup;
  cell_shift_ = std::countr_zero(setup.cell_bytes);
  pages_.assign((setup.bytes >> cell_shift_) / ShadowPool::kPageCells + 1, nullptr);
  piece_shift_ = std::countr_zero(setup.piece_bytes);
  pieces_.assign((setup.bytes >> piece_shift_) / 64 + 1, {});
  reads_.clear();
  writes_.clear();
  horizon_ = Stamp(setup.timeline->launch_start(), 0, 0, 0).bits();
}

void RaceDetector::forget() {
  std::ranges::fill(pieces_, Pieces{});
  reads_.clear();
  writes_.clear();
  horizon_ = Stamp(setup_.timeline->now(), 0, 0, 0).bits();
}

// Accesses are aligned, so a lane's cells never straddle a page.
template <typename Visit>
void RaceDetector::for_each_cell(const Pattern& pattern, uint64_t offset, Visit visit) {
  const int shift = cell_shift_;
  const uint32_t count = ((pattern.size - 1) >> shift) + 1;
  ShadowCell** const pages = pages_.data();
  for_each_lane(pattern.active, [&](int lane) {
    const uint64_t index = (offset + pattern.delta[lane]) >> shift;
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

// Notes the access in its pieces, and returns what was known of them before, or-ed together.
inline RaceDetector::Pieces RaceDetector::mark(const Touch& touch, uint64_t Pieces::* kind) {
  const Footprint& footprint = touch.footprint;
  const uint64_t first = (touch.offset + footprint.low) >> piece_shift_;
  const uint64_t last = (touch.offset + footprint.high - 1) >> piece_shift_;
  const uint64_t shift = first % 64;
  const uint64_t count = last / 64 - first / 64 + 1;
  const uint32_t piece_words = footprint.piece_words;
  Pieces* const words = &pieces_[first / 64];
  Pieces before;
  uint64_t carried = 0;
  for (uint64_t index = 0; index < count; ++index) {
    uint64_t own = piece_words == 0 ? kOnes : 0;
    if (index < piece_words) own = footprint.pieces[index];
    uint64_t bits = own << shift | carried;
    carried = own >> 1 >> (63 - shift);
    if (index + 1 == count) bits &= kOnes >> (63 - last % 64);
    Pieces& word = words[index];
    before.written |= word.written & bits;
    before.read |= word.read & bits;
    word.*kind |= bits;
  }
  return before;
}

inline void RaceDetector::Log::add(const Touch& touch) {
  const uint64_t serial = touch.footprint.serial;
  uint32_t& index = recent_patterns_[serial % recent_patterns_.size()];
  if (index >= patterns_.size() || patterns_[index].second != serial) {
    index = patterns_.size();
    patterns_.emplace_back(touch.pattern, serial);
  }
  entries_.emplace_back(index, touch.offset, touch.stamp, touch.clock);
}

inline bool RaceDetector::Log::is_full() const {
  return entries_.size() == kMostLoggedAccesses || patterns_.size() == kMostLoggedPatterns;
}

template <typename Visit>
void RaceDetector::Log::replay(Visit visit) {
  for (const Entry& entry : entries_) visit(patterns_[entry.pattern].first, entry);
  clear();
}

void RaceDetector::Log::clear() {
  entries_.clear();
  patterns_.clear();
}

void RaceDetector::replay_reads() {
  reads_.replay([&](const Pattern& pattern, const auto& read) {
    for_each_cell(pattern, read.offset, [&](int lane, ShadowCell& cell) {
      cell.readers = add_reader(cell.readers, read.stamp.for_lane(lane), read.clock);
    });
  });
}

void RaceDetector::replay_writes() {
  writes_.replay([&](const Pattern& pattern, const auto& write) {
    for_each_cell(pattern, write.offset, [stamp = write.stamp](int lane, ShadowCell& cell) {
      cell.writer = stamp.for_lane(lane);
    });
  });
}

void RaceDetector::replay_near(Pieces near) {
  if (near.written != 0) replay_writes();
  if (near.read != 0) replay_reads();
}

Conflicts RaceDetector::read(const Touch& touch) {
  const Pieces near = mark(touch, &Pieces::read);
  if (near.written != 0) {
    replay_near(near);
    return read_cells(touch);
  }
  if (reads_.is_full()) replay_reads();
  reads_.add(touch);
  return {};
}

Conflicts RaceDetector::write(const Touch& touch) {
  const Pieces near = mark(touch, &Pieces::written);
  if ((near.written | near.read) != 0 || !touch.footprint.has_distinct_lanes) {
    replay_near(near);
    return write_cells(touch);
  }
  if (writes_.is_full()) replay_writes();
  writes_.add(touch);
  return {};
}

Conflicts RaceDetector::read_cells(const Touch& touch) {
  Conflicts found;
  const auto visit = [&](int lane, ShadowCell& cell) {
    const Stamp reader = touch.stamp.for_lane(lane);
    if (conflicts(cell.writer, reader, touch.clock)) {
      if (found.with_writes == 0) found.write = cell.writer;
      found.with_writes |= kLaneBits[lane];
    }
    cell.readers = add_reader(cell.readers, reader, touch.clock);
  };
  for_each_cell(touch.pattern, touch.offset, visit);
  return found;
}

Conflicts RaceDetector::write_cells(const Touch& touch) {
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
  for_each_cell(touch.pattern, touch.offset, visit);
  return found;
}

}  // namespace tecc::sim
