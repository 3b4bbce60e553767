#include "codegen/cpu/kernels/kernels.h"
#include "tests/passes/ir_text.h"

namespace tecc::cpu {
namespace {

TEST(QuickForms, UsesTheShortExponentialOnlyBesideAOne) {
  expect_loops(use_quick_forms, R"(
    %sigmoid:f32[0] = div(f32(1), add(exp(%x:f32[0]), f32(1)))
    %other:f32[0] = div(f32(1), add(exp(%x[0]), f32(1e-30))))",
               R"(
    %sigmoid:f32[0] = div(f32(1), add(@exp_for_sum(%x:f32[0]), f32(1)))
    %other:f32[0] = div(f32(1), add(exp(%x[0]), f32(1e-30))))");
}

TEST(QuickForms, KeepsAWideIntegerInFloats) {
  expect_loops(use_quick_forms, "%y:f32[0] = cast:f32(cast:u32(%x:f32[0]))",
               "%y:f32[0] = @integer_part(min(max(%x:f32[0], f32(0)), f32(4294967296)))");
}

TEST(QuickForms, RoundsToACodeInOneStepIfItsZeroPointIsOne) {
  expect_loops(use_quick_forms, R"(
    %y:u8[0] = cast:u8(add(round(%x:f32[0]), f32(3)))
    %z:u8[0] = cast:u8(add(round(%x[0]), f32(0.5))))",
               R"(
    %y:u8[0] = @nearest_code(u8(3), %x:f32[0])
    %z:u8[0] = cast:u8(add(round(%x[0]), f32(0.5))))");
}

}  // namespace
}  // namespace tecc::cpu
