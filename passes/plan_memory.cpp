#include "passes/plan_memory.h"

#include <algorithm>
#include <set>
#include <utility>

namespace tecc {
namespace {

struct Lifetime {
  const Buffer* buffer;
  size_t first;
  size_t last;
  int64_t bytes = 0;  // typical, like the offset
  int64_t offset = 0;

  bool overlaps(const Lifetime& other) const { return first <= other.last && other.first <= last; }
};

/// Largest first, each into the lowest gap that holds it.
void place_at_typical_sizes(std::vector<Lifetime>& lifetimes) {
  for (Lifetime& lifetime : lifetimes) {
    lifetime.bytes = std::max<int64_t>(typical_value(lifetime.buffer->size), 1) *
                     byte_size(lifetime.buffer->type);
  }
  std::ranges::stable_sort(lifetimes, std::greater(), &Lifetime::bytes);
  std::vector<Lifetime> placed;  // by rising offset
  for (Lifetime next : lifetimes) {
    for (const Lifetime& other : placed) {
      if (!other.overlaps(next)) continue;
      if (next.offset + next.bytes <= other.offset) break;
      next.offset = std::max(next.offset, other.offset + other.bytes);
    }
    placed.insert(std::ranges::upper_bound(placed, next.offset, {}, &Lifetime::offset), next);
  }
  lifetimes = std::move(placed);
}

Arena make_arena(std::vector<Lifetime> lifetimes) {
  place_at_typical_sizes(lifetimes);
  Arena arena;
  for (size_t upper = 0; upper < lifetimes.size(); ++upper) {
    Placement placement{lifetimes[upper].buffer, {}};
    for (size_t lower = 0; lower < upper; ++lower) {
      if (!lifetimes[lower].overlaps(lifetimes[upper])) continue;
      // What lies below this one needs no mention of its own.
      std::erase_if(placement.below, [&](size_t entry) {
        return std::ranges::count(arena[lower].below, entry) != 0;
      });
      placement.below.push_back(lower);
    }
    arena.push_back(std::move(placement));
  }
  return arena;
}

class Planner {
 public:
  explicit Planner(const Program& program) : program_(program) {
    placed_.insert(arrival_counters());
    for (const auto& [buffer, data] : program.weights) placed_.insert(buffer);
    for (const Value output : program.graph->main.results)
      placed_.insert(program.buffers.at(output));
    for (const auto& [value, buffer] : program.buffers) {
      if (value.producer() == nullptr || !value.producer()->regions.empty()) placed_.insert(buffer);
    }
    plan_region(program.steps, {});
  }

  std::map<const Step*, Arena> take() { return std::move(arenas_); }

 private:
  std::vector<const Buffer*> buffers_used_by(const Step& step) const {
    if (step.launch) return step.launch->buffers;
    std::vector<const Buffer*> buffers;
    for (const Value operand : step.node->operands) buffers.push_back(program_.buffers.at(operand));
    for (const Steps& region : step.regions) {
      for (const Step& inner : region) {
        const auto used = buffers_used_by(inner);
        buffers.insert(buffers.end(), used.begin(), used.end());
      }
    }
    return buffers;
  }

  void plan_region(const Steps& steps, const Values& results) {
    std::map<const Buffer*, size_t> last_use;
    for (size_t time = 0; time < steps.size(); ++time) {
      for (const Buffer* buffer : buffers_used_by(steps[time])) last_use[buffer] = time;
    }
    for (const Value result : results) last_use[program_.buffers.at(result)] = steps.size();

    std::vector<Lifetime> lifetimes;
    const auto close_arena = [&] {
      if (lifetimes.empty()) return;
      const Step* first_step = &steps[lifetimes[0].first];
      arenas_[first_step] = make_arena(std::exchange(lifetimes, {}));
    };
    for (size_t time = 0; time < steps.size(); ++time) {
      const Step& step = steps[time];
      if (step.launch) {
        for (const Buffer* buffer : step.launch->buffers) {
          if (placed_.insert(buffer).second) lifetimes.push_back({buffer, time, last_use[buffer]});
        }
        continue;
      }
      close_arena();
      for (size_t k = 0; k < step.regions.size(); ++k)
        plan_region(step.regions[k], step.node->regions[k].results);
    }
    close_arena();
  }

  const Program& program_;
  std::set<const Buffer*> placed_;
  std::map<const Step*, Arena> arenas_;
};

}  // namespace

std::map<const Step*, Arena> plan_memory(const Program& program) {
  return Planner(program).take();
}

}  // namespace tecc
