#pragma once

#include <utility>

#include "tools/sim/machine/warp.h"

namespace tecc::sim {

template <auto Function, typename Result, typename... Inputs>
inline void apply_to_rows(Lanes<Result>& target, Mask active, const Lanes<Inputs>&... inputs) {
  if (active == kAllLanes) [[likely]] {
    // Rows are either the same or apart, so no lane depends on another.
#pragma GCC ivdep
    for (int lane = 0; lane < kLanes; ++lane) target[lane] = Function(inputs[lane]...);
    return;
  }
  Lanes<Result> result;
  for (int lane = 0; lane < kLanes; ++lane) result[lane] = Function(inputs[lane]...);
  assign(target, result, active);
}

template <typename Signature>
struct Lanewise;

template <typename Result, typename... Inputs>
struct Lanewise<Result (*)(Inputs...)> {
  static constexpr size_t kInputs = sizeof...(Inputs);

  template <auto Function, size_t... Index>
  static void run(Warp& warp, const Instruction& instruction, Mask active,
                  std::index_sequence<Index...> /*inputs*/) {
    apply_to_rows<Function>(warp.row<Result>(instruction.operands[0]), active,
                            warp.row<Inputs>(instruction.operands[Index + 1])...);
  }
};

template <auto Function>
inline constexpr size_t kInputCount = Lanewise<decltype(Function)>::kInputs;

// The handler for `result = Function(inputs...)`. Inactive lanes are computed too, so the function
// must accept any input.
template <auto Function>
void lanewise(Warp& warp, const Instruction& instruction, Mask active) {
  Lanewise<decltype(Function)>::template run<Function>(
      warp, instruction, active, std::make_index_sequence<kInputCount<Function>>());
}

template <typename To, typename From>
To convert(From value) {
  return static_cast<To>(value);
}

}  // namespace tecc::sim
