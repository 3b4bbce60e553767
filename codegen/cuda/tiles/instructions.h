// The table of the GPUs' matrix instructions.
#pragma once

#include "codegen/common/instruction.h"
#include "ir/loop/intrinsic.h"
#include "tecc/graph.h"

namespace tecc::cuda {

/// See `choose_instruction`. The node's result is stored as `type`: a float, or an i32 for bytes.
const Instruction& instruction_for(DType type, const Target& target, std::string_view name = "");

/// The row of another family that gives the same precision, or null if the target has none.
const Instruction* counterpart(const Instruction& instruction, Instruction::Family family,
                               const Target& target);

/// Of a row of the mma.sync family: the function that runtime/kernel/cuda_matrix.h has for it.
const Intrinsic& mma_function(const Instruction& instruction);

/// Of a row of the wgmma family, at a width of `n`: see runtime/kernel/cuda_warpgroup.h.
const Intrinsic& wgmma_function(const Instruction& instruction, int64_t n, bool takes_fragment);

/// The word for it in the names of configurations, which tuning files hold.
std::string config_word(const Instruction& instruction);

}  // namespace tecc::cuda
