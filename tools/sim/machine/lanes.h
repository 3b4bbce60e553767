#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

namespace tecc::sim {

inline constexpr int kLanes = 32;

// One bit per lane of a warp.
using Mask = uint32_t;
inline constexpr Mask kAllLanes = ~Mask{0};

// A NaN as f16, bf16, f32 and f64, and a wild index as an integer.
inline constexpr uint32_t kPoison = 0x7FF77FF7;
// The same for the destination of a cp.async in flight.
inline constexpr uint32_t kInFlightPoison = 0x7FF57FF5;

// One value per lane.
template <typename T>
struct alignas(32) Lanes : std::array<T, kLanes> {};

// What a register holds a T in: narrow values are extended to 32 bits.
template <typename T>
using Stored = std::conditional_t<(sizeof(T) < 4), uint32_t, T>;

// Vectors for the few hot loops that the compiler cannot vectorise by itself.
using Words4 = uint32_t __attribute__((vector_size(16)));
using Words8 = uint32_t __attribute__((vector_size(32)));
using Floats8 = float __attribute__((vector_size(32)));

inline constexpr Lanes<uint32_t> kLaneBits = [] {
  Lanes<uint32_t> bits{};
  for (int lane = 0; lane < kLanes; ++lane) bits[lane] = 1U << lane;
  return bits;
}();

inline bool has_lane(Mask mask, int lane) {
  return (mask & kLaneBits[lane]) != 0;
}
inline int first_lane(Mask mask) {
  return std::countr_zero(mask);
}

template <typename Visit>
inline void for_each_lane(Mask mask, Visit visit) {
  for (; mask != 0; mask &= mask - 1) visit(first_lane(mask));
}

// Tests all 32 lanes, so that the loop vectorises.
template <typename Test>
inline Mask lanes_where(Test test) {
  Mask mask = 0;
  for (int lane = 0; lane < kLanes; ++lane)
    mask |= kLaneBits[lane] & -static_cast<Mask>(test(lane));
  return mask;
}

template <typename T>
inline void assign(Lanes<T>& target, const Lanes<T>& values, Mask active) {
  if (active == kAllLanes) [[likely]] {
#pragma GCC ivdep
    for (int lane = 0; lane < kLanes; ++lane) target[lane] = values[lane];
    return;
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    target[lane] = has_lane(active, lane) ? values[lane] : target[lane];
  }
}

template <typename T>
inline T read_as(const void* address) {
  T value;
  std::memcpy(&value, address, sizeof(T));
  return value;
}

template <typename T>
inline void write_as(void* address, T value) {
  std::memcpy(address, &value, sizeof(T));
}

inline void fill_words(std::byte* begin, size_t bytes, uint32_t word) {
  for (size_t offset = 0; offset < bytes; offset += sizeof word) write_as(begin + offset, word);
}

}  // namespace tecc::sim
