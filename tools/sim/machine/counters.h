#pragma once

#include <array>
#include <cstdint>
#include <utility>

namespace tecc::sim {

// What one launch did. docs/simulator.md defines each field.
struct Counters {
  uint64_t blocks = 0;
  uint64_t warp_instructions = 0;
  uint64_t tensor_multiply_adds = 0;
  uint64_t scalar_multiply_adds = 0;
  uint64_t global_bytes_read = 0;
  uint64_t global_bytes_written = 0;
  uint64_t global_sectors = 0;
  uint64_t global_sectors_ideal = 0;
  uint64_t shared_bytes_read = 0;
  uint64_t shared_bytes_written = 0;
  uint64_t shared_cycles = 0;
  uint64_t shared_cycles_ideal = 0;
  uint64_t local_bytes = 0;
};

inline constexpr auto kCounterFields = std::to_array<std::pair<const char*, uint64_t Counters::*>>({
    {"blocks", &Counters::blocks},
    {"warp_instructions", &Counters::warp_instructions},
    {"tensor_multiply_adds", &Counters::tensor_multiply_adds},
    {"scalar_multiply_adds", &Counters::scalar_multiply_adds},
    {"global_bytes_read", &Counters::global_bytes_read},
    {"global_bytes_written", &Counters::global_bytes_written},
    {"global_sectors", &Counters::global_sectors},
    {"global_sectors_ideal", &Counters::global_sectors_ideal},
    {"shared_bytes_read", &Counters::shared_bytes_read},
    {"shared_bytes_written", &Counters::shared_bytes_written},
    {"shared_cycles", &Counters::shared_cycles},
    {"shared_cycles_ideal", &Counters::shared_cycles_ideal},
    {"local_bytes", &Counters::local_bytes},
});

}  // namespace tecc::sim
