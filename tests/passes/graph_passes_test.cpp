#include "passes/graph/apply_patterns.h"
#include "passes/graph/copy_results.h"
#include "passes/graph/mark_thresholds.h"
#include "passes/graph/merge_matmuls.h"
#include "passes/graph/pair_convolutions.h"
#include "passes/graph/recognize_attention.h"
#include "passes/graph/rewrite_graph.h"
#include "passes/graph/shrink_masks.h"
#include "passes/graph/simplify_matmuls.h"
#include "passes/host/read_inputs_on_host.h"
#include "tecc/tensor_ops.h"
#include "tests/passes/ir_text.h"

namespace tecc {
namespace {

TEST(RemoveDeadNodes, KeepsResultsAndChecks) {
  expect_rewrite(remove_dead_nodes, R"(graph(%x: f32[n]) {
    %dead = map(%x) body={exp(in0:f32)} dtype="f32"
    %dead_too = map(%dead) body={neg(in0:f32)} dtype="f32"
    require() condition={less(i64[n], i64(9))} message="too long"
    %y = map(%x) body={abs(in0:f32)} dtype="f32"
    return %y
  })",
                 R"(graph(%x: f32[n]) {
    require() condition={less(i64[n], i64(9))} message="too long"
    %y = map(%x) body={abs(in0:f32)} dtype="f32"
    return %y
  })");
}

TEST(RemoveDeadNodes, FoldsAHeadSplitAndItsMerge) {
  expect_rewrite(remove_dead_nodes, R"(graph(%x: f32[b, s, 12]) {
    %heads = view(%x) view=view(0)[b: s * 12][3: 4][s: 12][4: 1]
    %merged = view(%heads) view=view(0)[b: s * 12][s: 4][3: s * 4, 4: 1]
    return %merged
  })",
                 "graph(%x: f32[b, s, 12]) { return %x }");
}

std::string masked_attention(const std::string& first_query) {
  return R"(graph(%x: f32[n, 8], %padding: f32[1, n]) {
    %places = compute() axes=[i<n>, 0] body={i64[i]} dtype="i64"
    %mask = map(%places, %padding) body={select(less(in0:i64, i64()" +
         first_query + R"()), f32(-inf), in1:f32)} dtype="f32"
    %y = attention(%x, %x, %x, %mask) scale={f64(1)} zero_nan_rows=0
    return %y
  })";
}

TEST(ShrinkMasks, KeepsOneRowOnlyIfAllAreTheSame) {
  expect_rewrite(shrink_masks, masked_attention("0"), R"(graph(%x: f32[n, 8], %padding: f32[1, n]) {
    %row = compute(%padding) axes=[0, i1<n>] body={in0:f32[0, i1]} dtype="f32"
    %y = attention(%x, %x, %x, %row) scale={f64(1)} zero_nan_rows=0
    return %y
  })");
  expect_unchanged(shrink_masks, masked_attention("1"));
}

TEST(ReadInputsOnHost, LeavesNoKernelBetweenAnInputAndASymbol) {
  expect_rewrite(read_inputs_on_host, R"(graph(%k: i32[1]) {
    %wide = map(%k) body={cast:i64(in0:i32)} dtype="i64"
    bind_symbol(%wide) binds=[n]
    require() condition={less(i64[n], i64(9))} message="too long"
    return %k
  })",
                 R"(graph(%k: i32[1]) {
    bind_symbol(%k) binds=[k<-9223372036854775807:9223372036854775807>]
    %wide = symbolic() dtype="i64" elements=[{i64[k]}] shape=[1]
    bind_symbol(%wide) binds=[n]
    require() condition={less(i64[n], i64(9))} message="too long"
    return %k
  })");
}

TEST(SimplifyMatmuls, TurnsOneColumnIntoARowSum) {
  expect_rewrite(simplify_matmuls, R"(graph(%a: f32[m, 8], %b: f32[8, 1]) {
    %y = matmul(%a, %b)
    return %y
  })",
                 R"(graph(%a: f32[m, 8], %b: f32[8, 1]) {
    %row = view(%b) view=view(0)[][8: 1]
    %terms = map(%a, %row) body={mul(in0:f32, in1:f32)} dtype="f32"
    %y = reduce(%terms) axes=[1] combiner="add"
    return %y
  })");
  expect_unchanged(simplify_matmuls,
                   "graph(%a: f32[m, 8], %b: f32[8, n]) { %y = matmul(%a, %b) return %y }");
}

std::string projections(std::string_view results) {
  return cat(R"(graph(%x: f32[m, 2], %v: f32[m, 3]) {
    %wq = constant() value=tensor f32[2, 1](1, 2)
    %wk = constant() value=tensor f32[2, 1](3, 4)
    %bias = constant() value=tensor f32[1, 1](5)
    %q = matmul(%x, %wq) from "q"
    %plain = matmul(%x, %wk) from "k"
    %k = map(%plain, %bias) body={add(in0:f32, in1:f32)} dtype="f32" from "k"
    %y = attention(%q, %k, %v) scale={f64(1)} zero_nan_rows=0
    return )",
             results, "}");
}

TEST(MergeMatmuls, JoinsTheProjectionsThatOnlyAttentionReads) {
  const auto pass = [](const Graph& graph) { return merge_matmuls(graph, {}); };
  expect_rewrite(pass, projections("%y"), R"(graph(%x: f32[m, 2], %v: f32[m, 3]) {
    %w = constant() value=tensor f32[2, 2](1, 3, 2, 4) from "k" from "q"
    %plain = matmul(%x, %w) from "k" from "q"
    %bias = constant() value=tensor f32[1, 2](0, 5) from "k" from "q"
    %both = map(%plain, %bias) body={add(in0:f32, in1:f32)} dtype="f32" from "k" from "q"
    %q = view(%both) view=view(0)[m: 2][] from "k" from "q"
    %k = view(%both) view=view(1)[m: 2][] from "k"
    %y = attention(%q, %k, %v) scale={f64(1)} zero_nan_rows=0
    return %y
  })");
  expect_unchanged(pass, projections("%y, %q"));
}

constexpr const char* kWindow = " dilations=[1] pads_after=[0] pads_before=[0] strides=[1] ";

std::string inverted_block(std::string_view results) {
  return cat(R"(graph(%x: f32[1, 2, n], %mix: f32[4, 2, 1], %w: f32[4, 1, 3]) {
    %wide = conv(%x, %mix) groups=1)",
             kWindow, R"(from "a"
    %active = map(%wide) body={tanh(in0:f32)} dtype="f32" from "b"
    %y = conv(%active, %w) groups=4)",
             kWindow, R"(from "c"
    return )",
             results, "}");
}

auto pairing(bool is_supported, const std::string& claimed = "") {
  return [=](const Graph& graph) {
    return pair_convolutions(
        graph, {}, [&](const Node&) { return is_supported; },
        [&](const Node& node) { return node.origins.at(0) == claimed; });
  };
}

TEST(PairConvolutions, JoinsWhatNothingElseReadsOrClaims) {
  expect_rewrite(pairing(true), inverted_block("%y"),
                 cat(R"(graph(%x: f32[1, 2, n], %mix: f32[4, 2, 1], %w: f32[4, 1, 3]) {
    %y = pointwise_depthwise(%x, %mix, %w) between={tanh(in0:f32)} groups=4)",
                     kWindow, R"(from "a" from "b" from "c"
    return %y })"));
  expect_unchanged(pairing(true), inverted_block("%y, %active"));
  expect_unchanged(pairing(false), inverted_block("%y"));
  expect_unchanged(pairing(true, "a"), inverted_block("%y"));
  expect_unchanged(pairing(true, "c"), inverted_block("%y"));
}

std::string two_convolutions(std::string_view mark, std::string_view tail) {
  return cat(R"(graph(%x: f32[1, 2, 9], %w: f32[2, 2, 1]) {
    %first = conv(%x, %w) groups=1)",
             kWindow, R"(
    %second = conv(%first, %w) groups=1)",
             kWindow, mark, R"(
    %peak = reduce(%second) axes=[2] combiner="max"
    %y = map(%peak) )",
             tail, " return %y }");
}

TEST(MarkThresholds, MarksOnlyTheLastConvolutionBeforeAStep) {
  for (const char* step :
       {R"(body={floor(in0:f32)} dtype="f32")", R"(body={less(in0:f32, f32(0))} dtype="bool")",
        R"(body={select(less(in0:f32, f32(0)), f32(-1), f32(1))} dtype="f32")"}) {
    expect_rewrite(mark_thresholds, two_convolutions("", step),
                   two_convolutions("thresholded=1", step));
  }
  const char* leaky =
      R"(body={select(less(in0:f32, f32(0)), mul(in0:f32, f32(0.1)), in0:f32)} dtype="f32")";
  expect_unchanged(mark_thresholds, two_convolutions("", leaky));
}

TEST(CopyResults, GivesEachResultAKernel) {
  expect_rewrite(copy_results, R"(graph(%x: f32[n]) {
    %y = map(%x) body={neg(in0:f32)} dtype="f32"
    return %x, %y, %y
  })",
                 R"(graph(%x: f32[n]) {
    %y = map(%x) body={neg(in0:f32)} dtype="f32"
    %x_copy = map(%x) body={in0:f32} dtype="f32"
    %y_copy = map(%y) body={in0:f32} dtype="f32"
    return %x_copy, %y, %y_copy
  })");
}

TEST(CopyResults, LetsARunningTotalWriteItsReshapedResult) {
  expect_rewrite(copy_results, R"(graph(%x: f32[1, n, 1]) {
    %totals = cumulative(%x) combiner="add"
    %y = view(%totals) view=view(0)[n: 1]
    return %y
  })",
                 R"(graph(%x: f32[1, n, 1]) {
    %totals = cumulative(%x) combiner="add" shape=[n]
    return %totals
  })");
}

constexpr const char* kAttention = R"(graph(%q: f32[m, 8], %kt: f32[8, n], %v: f32[n, 4]) {
  %scores = matmul(%q, %kt) from "a"
  %peak = reduce(%scores) axes=[1] combiner="max" from "b"
  %powers = map(%scores, %peak) body={exp(sub(in0:f32, in1:f32))} dtype="f32" from "b"
  %total = reduce(%powers) axes=[1] combiner="add" from "b"
  %weights = map(%powers, %total) body={div(in0:f32, in1:f32)} dtype="f32" from "b"
  %y = matmul(%weights, %v) from "c"
  return %y
})";

auto attention_pass(const FusionOptions& options) {
  return [=](const Graph& graph) {
    return recognize_attention(graph, options, [](const Node&) { return true; });
  };
}

TEST(RecognizeAttention, ReplacesTheFormulaUnlessFusionIsLimited) {
  expect_rewrite(attention_pass({}), kAttention,
                 R"(graph(%q: f32[m, 8], %kt: f32[8, n], %v: f32[n, 4]) {
    %k = view(%kt) view=view(0)[n: 1][8: n] from "a" from "b" from "c"
    %y = attention(%q, %k, %v) scale={f64(1)} zero_nan_rows=0 from "a" from "b" from "c"
    return %y
  })");
  expect_unchanged(attention_pass({.max_depth = 2}), kAttention);
}

TEST(RecognizeAttention, LeavesWeightsThatAreNeededAnyway) {
  std::string text(kAttention);
  text.insert(text.rfind("%y"), "%weights, ");
  expect_unchanged(attention_pass({}), text);
}

/// -(a b) is (-a) b.
auto negation_pass(const FusionOptions& options) {
  const Pattern pattern = [](Match& match) -> Value {
    if (!is_pointwise(match.root(), Fn::kNeg)) return {};
    const Node* inner = match.take(match.root().operands[0], "matmul");
    if (inner == nullptr) return {};
    Builder& builder = match.builder();
    return matmul(builder, map(builder, Fn::kNeg, {inner->operands[0]}), inner->operands[1]);
  };
  return [=](const Graph& graph) { return apply_patterns(graph, {pattern}, options); };
}

std::string negated_product(std::string_view results) {
  return cat(R"(graph(%a: f32[2, 3], %b: f32[3, 4]) {
    %product = matmul(%a, %b) from "first"
    %y = map(%product) body={neg(in0:f32)} dtype="f32" from "second"
    return )",
             results, "}");
}

TEST(ApplyPatterns, ReplacesAMatchAndKeepsItsOrigins) {
  expect_rewrite(negation_pass({}), negated_product("%y"), R"(graph(%a: f32[2, 3], %b: f32[3, 4]) {
    %negated = map(%a) body={neg(in0:f32)} dtype="f32" from "first" from "second"
    %y = matmul(%negated, %b) from "first" from "second"
    return %y
  })");
}

TEST(ApplyPatterns, TakesNoNodeThatIsSharedOrKeptApart) {
  expect_unchanged(negation_pass({}), negated_product("%y, %product"));
  expect_unchanged(negation_pass({.max_depth = 1}), negated_product("%y"));
  expect_unchanged(negation_pass({.unfused_nodes = {"first"}}), negated_product("%y"));
}

}  // namespace
}  // namespace tecc
