#include "passes/quantization/fuse_quantization.h"

#include <cmath>
#include "ir/ops/ops.h"
#include "passes/quantization/move_quantization.h"
#include "passes/quantization/tabulate_codes.h"
#include "passes/quantization/transpose_filters.h"
#include "tests/passes/ir_text.h"

namespace tecc {
namespace {

std::string dequantize(std::string_view operands, std::string_view type) {
  return cat("dequantize(", operands, ") body={mul(sub(cast:f32(in0:", type,
             "), cast:f32(in2:", type, R"()), in1:f32)} dtype="f32" format=")",
             type == "u8" ? "uint8" : "int8", "\"\n");
}

std::string quantize(std::string_view operands, std::string_view type) {
  return cat("quantize(", operands, ") body={cast:", type, "(add(round(div(in0:f32, in1:f32)), ",
             "cast:f32(in2:", type, ")))} dtype=\"", type, "\" plain=1\n");
}

std::string transposed_between(std::string_view second_scale) {
  return cat(R"(graph(%x: u8[m, 4]) {
    %s = constant() value=tensor f32[1, 1](0.5)
    %z = constant() value=tensor u8[1, 1](3)
    %real = )",
             dequantize("%x, %s, %z", "u8"), R"(
    %turned = view(%real) view=view(0)[4: 1][m: 4]
    %t = constant() value=tensor f32[1, 1]()",
             second_scale, R"()
    %y = )",
             quantize("%turned, %t, %z", "u8"), "return %y }");
}

TEST(MoveQuantization, LetsAViewWorkOnCodesOfTheSameScale) {
  const auto pass = [](const Graph& graph) { return move_quantization(graph, std::nullopt); };
  expect_rewrite(pass, transposed_between("0.5"),
                 "graph(%x: u8[m, 4]) { %y = view(%x) view=view(0)[4: 1][m: 4] return %y }");
  expect_unchanged(pass, transposed_between("0.25"));
}

TEST(MoveQuantization, GivesCodesTheSignThatTheTargetWants) {
  const auto round_trip = [](std::string_view type, int zero_point) {
    return cat("graph(%x: f32[m]) { %s = constant() value=tensor f32[1](0.5)\n",
               "%z = constant() value=tensor ", type, "[1](", zero_point, ")\n",
               "%codes = ", quantize("%x, %s, %z", type),
               "%y = ", dequantize("%codes, %s, %z", type), "return %y }");
  };
  expect_rewrite([](const Graph& graph) { return move_quantization(graph, DType::kU8); },
                 round_trip("i8", -3), round_trip("u8", 125));
}

std::string between_codes(std::string_view function) {
  return cat(R"(graph(%x: u8[m]) {
    %s = constant() value=tensor f32[1](0.125)
    %z = constant() value=tensor u8[1](128)
    %real = )",
             dequantize("%x, %s, %z", "u8"), "%bent = map(%real) body={", function,
             "(in0:f32)} dtype=\"f32\"\n%y = ", quantize("%bent, %s, %z", "u8"), "return %y }");
}

TEST(TabulateCodes, LooksUpACostlyFunctionAndLeavesACheapOne) {
  const auto pass = [](const Graph& graph) { return tabulate_codes(graph, {}); };
  std::vector<int64_t> codes;
  for (int code = -128; code < 128; ++code)
    codes.push_back(std::lrint(std::tanh(code / 8.0) * 8) + 128);
  expect_rewrite(
      pass, between_codes("tanh"),
      cat("graph(%x: u8[m]) { %table = constant() value=tensor i32[256](", join(codes), R"()
    %y = compute(%x, %table) axes=[i0<m>] dtype="u8"
        body={cast:u8(let[at<256>](cast:i64(in0:u8[i0]), in1:i32[at]))}
    return %y })"));
  const Graph result = pass(parse_graph(between_codes("tanh")));
  const Tensor& table = tensor_of(*result.main.nodes.front());
  for (int code = 0; code < table.size(); ++code) EXPECT_EQ(table.number_at(code), codes[code]);
  expect_unchanged(pass, between_codes("abs"));
}

TEST(TransposeFilters, PutsTheFiltersLastUnlessTheCodesHaveAnotherReader) {
  const auto graph = [](std::string_view dims, auto code_at, std::string_view more) {
    std::vector<int> codes(96);
    for (int k = 0; k < std::ssize(codes); ++k) codes[k] = code_at(k);
    return cat(
        "graph(%x: f32[1, 2, n]) { %codes = constant() value=tensor i8", dims, "(", join(codes),
        R"()
      %wide = map(%codes) body={cast:f32(in0:i8)} dtype="f32" lazy=1
      )",
        more, " dilations=[1] groups=1 pads_after=[0] pads_before=[0] strides=[1] return %y");
  };
  const std::string given = graph("[48, 2, 1]", std::identity(), "%y = conv(%x, %wide)");
  const std::string turned = graph(
      "[1, 2, 48]", [](int k) { return k % 48 * 2 + k / 48; },
      "%w = view(%wide) view=view(0)[48: 1][2: 48][] %y = conv(%x, %w)");
  expect_rewrite(transpose_filters, given + " }", turned + " }");
  expect_unchanged(transpose_filters, given + ", %codes }");
}

std::string product_with_scales(std::string_view shape) {
  return cat("graph(%a: u8[m, 8], %b: i8[8, 4], %s: f32[1, 1], %t: f32", shape,
             ", %a0: u8[1, 1], %b0: i8[1, 1]) {\n%x = ", dequantize("%a, %s, %a0", "u8"),
             "%w = ", dequantize("%b, %t, %b0", "i8"), "%y = matmul(%x, %w) return %y }");
}

Graph fuse_if(bool is_supported, const Graph& graph) {
  return fuse_quantization(
      graph, [=](const Node&) { return is_supported; }, [](const Node&) { return false; });
}

TEST(FuseQuantization, MultipliesCodesAndScalesTheSums) {
  expect_rewrite(std::bind_front(fuse_if, true), product_with_scales("[1, 4]"),
                 R"(graph(%a: u8[m, 8], %b: i8[8, 4], %s: f32[1, 1], %t: f32[1, 4], %a0: u8[1, 1],
                          %b0: i8[1, 1]) {
    %sums = integer_matmul(%a, %b, %a0, %b0)
    %scale = map(%s, %t) body={mul(in0:f32, in1:f32)} dtype="f32"
    %y = map(%sums, %scale) body={mul(cast:f32(in0:i32), in1:f32)} dtype="f32"
    return %y
  })");
}

TEST(FuseQuantization, LeavesWhatHasNoIntegerFormOrNoKernel) {
  expect_unchanged(std::bind_front(fuse_if, true), product_with_scales("[8, 1]"));
  expect_unchanged(std::bind_front(fuse_if, false), product_with_scales("[1, 4]"));
}

}  // namespace
}  // namespace tecc
