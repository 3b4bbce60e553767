#include "codegen/cuda/tiles/instructions.h"

#include <algorithm>
#include <array>

#include "codegen/cuda/gpus.h"

namespace tecc::cuda {
namespace {

using enum Instruction::Family;
using enum DType;
using P = Precision;

// The first row of a precision that the target has is the default.
constexpr auto kInstructions = std::to_array<Instruction>({
    {"mma.m16n8k16.f16", kMmaSync, 16, 8, 16, kF16, kF32, P::kFp16},
    {"mma.m16n8k8.f16", kMmaSync, 16, 8, 8, kF16, kF32, P::kFp16},
    {"mma.m16n8k16.bf16", kMmaSync, 16, 8, 16, kBF16, kF32, P::kBf16, "sm_80"},
    {"mma.m16n8k8.bf16", kMmaSync, 16, 8, 8, kBF16, kF32, P::kBf16, "sm_80"},
    {"mma.m16n8k8.tf32", kMmaSync, 16, 8, 8, kF32, kF32, P::kTf32, "sm_80"},
    {"mma.m16n8k8.3xtf32", kMmaSync, 16, 8, 8, kF32, kF32, P::kFp32, "fast_tf32"},
    {"fma.bf16", kFma, 1, 1, 1, kBF16, kF32, P::kBf16},
    {"fma.f32", kFma, 1, 1, 1, kF32, kF32, P::kFp32},
    {"wgmma.f16", kWgmma, 64, 256, 16, kF16, kF32, P::kFp16, "sm_90a"},
    {"wgmma.bf16", kWgmma, 64, 256, 16, kBF16, kF32, P::kBf16, "sm_90a"},
    {"wgmma.tf32", kWgmma, 64, 256, 8, kF32, kF32, P::kTf32, "sm_90a"},
});

// Its b is signed. It stands apart, as no schedule may round floats to it.
constexpr Instruction kBytes{
    "mma.m16n8k32.u8s8", kMmaSync, 16, 8, 32, kU8, kI32, P::kFp32, "sm_80"};

const Intrinsic& declare(const std::string& name, const std::vector<Parameter>& parameters) {
  if (const Intrinsic* declared = Intrinsic::named(name)) return *declared;
  return *new Intrinsic(name, {Signature::Form::kStatement, parameters, {}, true});
}

std::string type_word(const Instruction& instruction) {
  if (instruction.operands == kU8) return "u8s8";
  return instruction.operands == kF32 ? "tf32" : to_string(instruction.operands);
}

}  // namespace

const Instruction& instruction_for(DType type, const Target& target, std::string_view name) {
  return type == kI32 ? kBytes : choose_instruction(kInstructions, name, type, target);
}

const Instruction* counterpart(const Instruction& instruction, Instruction::Family family,
                               const Target& target) {
  const auto* found = std::ranges::find_if(kInstructions, [&](const Instruction& row) {
    return row.family == family && row.precision == instruction.precision &&
           (row.feature.empty() || has_feature(target, row.feature));
  });
  return found == kInstructions.end() ? nullptr : found;
}

const Intrinsic& mma_function(const Instruction& instruction) {
  return declare(cat("mma_m", instruction.m, "n", instruction.n, "k", instruction.k, "_",
                     type_word(instruction)),
                 {Parameter::updates(instruction.accumulators), Parameter::reads(kU32),
                  Parameter::reads(kU32)});
}

const Intrinsic& wgmma_function(const Instruction& instruction, int64_t n, bool takes_fragment) {
  const Parameter offset = Parameter::value(DType::kI64);
  std::vector parameters{Parameter::immediate(), Parameter::updates(instruction.accumulators),
                         Parameter::reads()};
  if (!takes_fragment) parameters.push_back(offset);
  parameters.insert(parameters.end(), {Parameter::reads(), offset});
  return declare(cat("wgmma_m", instruction.m, "n", n, "k", instruction.k, "_",
                     type_word(instruction), takes_fragment ? "_fragment" : ""),
                 parameters);
}

std::string config_word(const Instruction& instruction) {
  if (!instruction.on_tensor_cores()) return "fma";
  return cat(instruction.family == kWgmma ? "wgmma " : "", instruction.is_3xtf32() ? "3x" : "",
             type_word(instruction));
}

}  // namespace tecc::cuda
