#include "codegen/cpu/hoist_invariants.h"
#include "codegen/cpu/kernels/kernels.h"
#include "codegen/cpu/stage_transposes.h"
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

TEST(QuickForms, RoundsToAHalfTypeInFloats) {
  expect_loops(use_quick_forms, "%y:f32[0] = cast:f32(cast:f16(%x:f32[0]))",
               "%y:f32[0] = @nearest_f16(%x:f32[0])");
}

TEST(QuickForms, RoundsToACodeInOneStepIfItsZeroPointIsOne) {
  expect_loops(use_quick_forms, R"(
    %y:u8[0] = cast:u8(add(round(%x:f32[0]), f32(3)))
    %z:u8[0] = cast:u8(add(round(%x[0]), f32(0.5))))",
               R"(
    %y:u8[0] = @nearest_code(u8(3), %x:f32[0])
    %z:u8[0] = cast:u8(add(round(%x[0]), f32(0.5))))");
}

TEST(StageTransposes, CopiesWordsTileByTile) {
  expect_loops(stage_transposes,
               "for i<32> { vector j<64> { %y:f32[i * 64 + j] = %x:f32[j * 32 + i] } }", R"(
    for band<2> {
      @transpose_words(&%y:f32[band * 1024], i64(64), &%x:f32[band * 16], i64(32), i64(64), i64(16))
    })");
}

TEST(StageTransposes, GivesArithmeticATileToReadFrom) {
  expect_loops(stage_transposes,
               "for i<16> { vector j<8> { %y:f32[i * 8 + j] = exp(%x:f32[j * 16 + i]) } }", R"(
    scratch %transposed:f32[1024]
    @transpose_words(&%transposed[0], i64(64), &%x:f32[0], i64(16), i64(8), i64(16))
    for row<16> {
      vector column<8> { %y:f32[row * 8 + column] = exp(%transposed[row * 64 + column]) }
    })");
}

TEST(StageTransposes, LeavesALoadThatAGuardProtects) {
  const char* text = R"(
    for i<16> {
      vector j<8> { %y:f32[i * 8 + j] = if(less(i64[j], i64[n]), %x:f32[j * 16 + i], f32(0)) }
    })";
  expect_loops(stage_transposes, text, text);
}

TEST(HoistInvariants, TakesOnlyWhatTheLoopDoesNotChange) {
  expect_loops(hoist_invariants, "vector i<n> { %y:f32[i] = add(log(%x:f32[0]), log(%y[0])) }", R"(
    if less(i64(0), i64[n]) {
      register %invariant:f32[1]
      %invariant[0] = log(%x:f32[0])
      vector i<n> { %y:f32[i] = add(%invariant[0], log(%y[0])) }
    })");
}

}  // namespace
}  // namespace tecc::cpu
