// What the implementations of matmul agree on.
#pragma once

#include "codegen/common/matrix_forms.h"
#include "codegen/cuda/tiles/instructions.h"
#include "ir/schedule/strategy.h"

namespace tecc::cuda {

/// Whether the GEMM is large enough for tiles, and of a type that they take.
bool suits_tiles(const Node& node, const GemmSizes& sizes);

/// Whether the second operand is a constant that is better stored anew for the GEMM.
bool is_worth_packing(Value b, const GemmSizes& sizes, const Instruction& instruction);

inline constexpr int64_t kFewRows = 4;

/// The condition under which the kernel for a few rows takes a matmul.
Expr has_few_rows(const Node& node);

/// An element of the second operand, however it is stored. K may run on to a multiple of 4.
using WeightReader = std::function<Expr(Ports&, Index batch, Index k, Index column)>;
KernelBuild build_few_rows(const Node& node, const WeightReader& weight);

}  // namespace tecc::cuda
