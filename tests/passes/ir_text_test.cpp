#include "tests/passes/ir_text.h"

namespace tecc {
namespace {

// Every kind of attribute, index and expression, exactly as it is printed.
constexpr const char* kEverything = R"ir(graph(%x: f32[n<1:512>, m], %ids: i64[3]) {
  %0: f16[2] = constant() value=tensor f16[2](-0.5, inf) from "a \042name\042"
  %1: f32[m, n] = view(%x) view=view(0)[m: 1][n: m] from "one" from "two"
  %2: f32[m, n] = map(%1) body={mul($0=neg(in0:f32), add($0, f32(1e-05)))} dtype="f32"
  %3: f32[3] = compute(%x, %ids) axes=[i<3>] body={if(less(in1:i64[i], i64[n]), let[at<n>](in1:i64[i], reduce:max[k<m>](in0:f32[at, k])), fault:f32("bad"))} dtype="f32"
  %4: i32[2] = symbolic() dtype="i32" elements=[{i32[-n + floordiv(m, 2) * 3 - 1]}, {cast:i32(sqrt(cast:f32(i64[n])))}] shape=[2]
  require() condition={less(i64[n], i64[m])} message="too long"
  %5: f32[size] = if() binds=[size] condition={equal(i64[m], i64(4))} shapes=[size] region() {
    return %3
  } region() {
    %6: f32[n * m] = view(%2) view=view(0)[m: n, n: 1]
    return %6
  }
  return %0, %4, %5
}
)ir";

TEST(IrText, ReadsWhatThePrinterWrites) {
  const Graph graph = parse_graph(kEverything);
  verify(graph, "parsing");
  EXPECT_EQ(print_graph(graph), kEverything);
}

TEST(IrText, SaysWhereAndWhatIsWrong) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"%y = frob(%x)", "line 2, column 6: there is no op 'frob'"},
      {"%y = matmul(%x, %z)", "line 2, column 19: %z is not defined"},
      {"%y = matmul(%x, %x)", "line 2, column 6: cannot multiply f32[2, 3] by f32[2, 3]"},
      {"%x = concat(%x) axis=0", "%x is defined twice"},
      {"%y: f32[2, 3] = concat(%x, %x) axis=0", "%y is f32[4, 3], and not f32[2, 3]"},
      {"%y: f33[2] = concat(%x) axis=0", "'f33' is no type"},
      {"%y = concat(%x axis=0", "line 2, column 16: expected ')', and found 'axis'"},
      {"%y = constant() value=tensor f32[99](...)", "was left out"},
      {"%y = constant() value=tensor f32[2](1)", "1 elements do not fill f32[2]"},
      {"%y = map(%x) body={add(in0:f32)}", "expected 2 operands, and found 1"},
      {"%y = map(%x) body={reduce:add[k](in0:f32)}", "k is no variable"},
      {"%y = map(%x) dtype=\"f32", "a string does not end"},
  };
  for (const auto& [line, message] : cases) {
    const std::string text = cat("graph(%x: f32[2, 3]) {\n", line, "\nreturn %x }");
    EXPECT_THAT([&] { parse_graph(text); },
                testing::ThrowsMessage<UserError>(testing::HasSubstr(message)));
  }
}

TEST(IrText, RefusesNestingThatWouldOverflowTheStack) {
  const std::vector<std::pair<std::string, std::string>> starts_and_steps{
      {"graph(%x: f32[", "min(1, "},
      {"graph(%x: f32[", "i<"},
      {"graph() { require() condition={", "neg("},
      {"graph() { require() condition={", "$0="},
      {"graph() {", " if() region() {"}};
  for (const auto& [start, step] : starts_and_steps) {
    const std::string text = start + join(std::vector(200'000, step), "");
    EXPECT_THAT([&] { parse_graph(text); },
                testing::ThrowsMessage<UserError>(testing::HasSubstr("nests more than")));
  }
}

TEST(IrText, RefusesEveryTruncation) {
  const std::string_view text = kEverything;
  for (size_t size = 0; size <= text.rfind('}'); ++size) {
    EXPECT_THROW(parse_graph(text.substr(0, size)), UserError) << size;
  }
}

}  // namespace
}  // namespace tecc
