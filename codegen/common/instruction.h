// Matrix instructions. Each target has a table of them, which its tile code is written against.
#pragma once

#include <span>
#include <string_view>

#include "tecc/expr.h"
#include "tecc/target.h"

namespace tecc {

/// accumulators[m, n] += a[m, k] b[k, n]
struct Instruction {
  /// It fixes how the operands and accumulators are spread over registers, given the shape.
  enum class Family : uint8_t {
    kFma,      // a multiply-add for each element or lane
    kMmaSync,  // a warp's fragments, as the PTX manual lays them out
    kWgmma,    // four warps' accumulators, and operands in shared memory; any n up to the row's
  };

  std::string_view name;
  Family family;
  int64_t m;
  int64_t n;
  int64_t k;
  DType operands;
  DType accumulators;
  Precision precision;       // that its operands are rounded to
  std::string_view feature;  // among `Target::features`; empty if every target has it

  bool on_tensor_cores() const { return family == Family::kMmaSync || family == Family::kWgmma; }
  /// Whether it reaches fp32's accuracy by three tf32 products of split operands.
  bool is_3xtf32() const {
    return on_tensor_cores() && operands == DType::kF32 && precision == Precision::kFp32;
  }
  bool is_tf32() const { return precision == Precision::kTf32; }
};

/// The row of that name, or with no name the first that has the precision of a node whose tensors
/// are stored as `type`. Refuses one that the target lacks, or that would round more than allowed.
const Instruction& choose_instruction(std::span<const Instruction> table, std::string_view name,
                                      DType type, const Target& target);

}  // namespace tecc
