// The reference runs again, and after each value that the library stored it goes on from the
// library's numbers. So every kernel is judged on its own inputs, and rounding does not add up.
#include "tools/compile/verify/first_difference.h"

#include <algorithm>
#include <ranges>

#include "codegen/package/progress.h"
#include "ir/eval/batch_evaluator.h"
#include "ir/eval/evaluator.h"
#include "ir/ops/quantized.h"
#include "tools/compile/verify/probe.h"
#include "tools/run/compare.h"

namespace tecc {
namespace {

constexpr size_t kMostNodesNamed = 12;
constexpr const char* kNoNodeDiffers =
    "no node differs once each result has memory of its own, so a kernel writes outside its "
    "result, or its result changes from run to run";
// Of a product whose input is rounded to 8 bits in blocks, which gives about a quarter of it.
constexpr double kToleranceOfRoundedInputs = 2e-2;

/// A pass may have given 8-bit codes the other sign.
bool hold_the_same(const ValueInfo& a, const ValueInfo& b) {
  return a.type.shape == b.type.shape &&
         (a.type.dtype == b.type.dtype || (is_byte(a.type.dtype) && is_byte(b.type.dtype)));
}

Tensor with_type(const Tensor& tensor, DType type) {
  if (tensor.dtype() == type) return tensor;
  const Indices axes = make_variables(tensor.type().shape);
  const Expr code = operand_expr(0, tensor.dtype(), axes);
  const Expr moved = bitwise_xor(code, integer_literal(code.type(), 128));
  return evaluate_elements(type, axes, cast(type, moved), {tensor});
}

/// Whether `value` has the integers that a quantize gave.
bool holds_codes(Value value) {
  return is_produced_by(strip_views(value), "quantize") && !is_float(value.dtype());
}

bool is_within_one_step(const Tensor& actual, const Tensor& expected) {
  if (actual.dims() != expected.dims()) return false;
  for (int64_t k = 0; k < actual.size(); ++k) {
    if (std::abs(actual.number_at(k) - expected.number_at(k)) > 1) return false;
  }
  return true;
}

std::vector<Tensor> evaluate_in_sight(const Graph& graph, const std::vector<Tensor>& parameters,
                                      const NodeObserver& observe) {
  Progress progress("evaluating", std::ssize(graph.main.nodes));
  return evaluate(graph, parameters,
                  [&](const Node& node, std::vector<Tensor>& results, const Substitution& symbols) {
                    observe(node, results, symbols);
                    progress.advance();
                  });
}

/// For values of the imported graph, their equals in the rewritten one. Passes keep the name of an
/// ONNX tensor, and of the nodes that bear it, the last one gives the tensor.
std::map<Value, Value> pair_values(const Graph& imported, const Graph& rewritten) {
  std::map<std::string, const Node*> last_with_name;
  for (const auto& node : rewritten.main.nodes) {
    // A result that a kernel must copy keeps its name, and has no origin.
    if (node->results.empty() || node->origins.empty()) continue;
    last_with_name[node->result().name()] = node.get();
  }
  std::map<Value, Value> pairs;
  for (const auto& node : std::views::reverse(imported.main.nodes)) {
    if (node->results.empty()) continue;
    const auto equal = last_with_name.find(node->result().name());
    if (equal == last_with_name.end() ||
        !std::ranges::equal(node->results, equal->second->results, hold_the_same)) {
      continue;
    }
    for (size_t k = 0; k < node->results.size(); ++k) {
      pairs[node->result(k)] = equal->second->result(k);
    }
    last_with_name.erase(equal);
  }
  for (size_t k = 0; k < imported.main.results.size(); ++k) {
    pairs[imported.main.results[k]] = rewritten.main.results[k];
  }
  return pairs;
}

/// The ONNX nodes between `value` and the values that agreed, in the model's order.
std::vector<std::string> nodes_behind(const Graph& graph, Value value,
                                      const std::set<Value>& agreed) {
  std::set<const Node*> behind{value.producer()};
  for (const auto& node : std::views::reverse(graph.main.nodes)) {
    if (!behind.contains(node.get())) continue;
    for (const Value operand : node->operands) {
      if (!agreed.contains(operand)) behind.insert(operand.producer());
    }
  }
  std::vector<std::string> names;
  for (const auto& node : graph.main.nodes) {
    const bool computes = !node->is("view") && !node->is("constant") && !node->is("symbolic");
    if (!behind.contains(node.get()) || !computes) continue;
    for (const std::string& origin : node->origins) {
      if (std::ranges::count(names, origin) == 0) names.push_back(origin);
    }
  }
  return names.empty() ? value.producer()->origins : names;
}

struct Difference {
  std::vector<std::string> nodes;  // the last gives the value, and the rest have no stored result
  std::string writer;
  std::string detail;
};

struct Findings {
  std::optional<Difference> fault;  // the first value that is wrong for its own inputs
  std::optional<Difference> drift;  // the first that is too far from the reference's
  std::vector<Tensor> outputs;      // of the kernels that were inspected, if there is no fault
};

Findings inspect(const Suspect& suspect, const Lowering& lowering, const Reference& reference,
                 double tolerance) {
  const Probe probe(suspect.rewritten, lowering, reference.inputs, suspect.library.parent_path());
  const std::map<Value, Value> pairs = pair_values(suspect.imported, suspect.rewritten);
  Findings findings;
  std::set<Value> agreed;
  const auto judge = [&](Value value, const Tensor& actual, const Tensor& expected) {
    const run::Verdict verdict = run::compare(actual, expected, tolerance);
    std::optional<Difference> difference;
    if (!verdict.matches && !(holds_codes(value) && is_within_one_step(actual, expected))) {
      difference = {nodes_behind(suspect.imported, value, agreed), probe.writer_of(pairs.at(value)),
                    cat("'", value.name(), "': ", verdict.detail)};
    }
    return difference;
  };
  struct Found : std::exception {};
  const auto observe = [&](const Node& node, std::vector<Tensor>& results,
                           const Substitution& symbols) {
    for (size_t k = 0; k < results.size(); ++k) {
      const Value value = node.result(k);
      if (!pairs.contains(value) || !probe.has(pairs.at(value))) continue;
      const Tensor actual = with_type(probe.read(pairs.at(value), symbols), value.dtype());
      findings.fault = judge(value, actual, results[k]);
      if (findings.fault) throw Found();
      if (!findings.drift) findings.drift = judge(value, actual, reference.values.at(value));
      results[k] = actual;
      agreed.insert(value);
    }
  };
  try {
    findings.outputs = evaluate_in_sight(suspect.imported, reference.parameters, observe);
  } catch (const Found&) {
    return findings;
  }
  return findings;
}

std::string quoted(const std::vector<std::string>& nodes) {
  std::vector<std::string> names;
  for (const std::string& node : nodes | std::views::take(kMostNodesNamed)) {
    names.push_back(cat("'", node, "'"));
  }
  if (nodes.size() > names.size()) names.push_back(cat(nodes.size() - names.size(), " more"));
  return join(names);
}

std::string describe(const Difference& difference) {
  const std::string node = difference.nodes.empty() ? "a copy" : quoted({difference.nodes.back()});
  return cat("the first node that differs is ", node, ", in ", difference.writer, "\nIts result ",
             difference.detail);
}

std::string describe_fault(const Difference& fault) {
  if (fault.nodes.size() <= 1) return describe(fault);
  return cat(describe(fault), "\nOne op stands for ", quoted(fault.nodes),
             ", so the cause may lie in any of them, or in the pattern that joined them");
}

std::string describe_drift(const Difference& drift) {
  return describe(drift) +
         "\nEach node is within the tolerance on its own inputs, so the model amplifies rounding: "
         "raise the precision of the nodes up to this one, or --verify-tolerance";
}

bool lies_within(const Difference& part, const Difference& whole) {
  return !part.nodes.empty() && std::ranges::count(whole.nodes, part.nodes.back()) != 0;
}

}  // namespace

void evaluate_reference(const Graph& graph, Reference& reference) {
  const auto keep = [&](const Node& node, std::vector<Tensor>& results, const Substitution&) {
    for (size_t k = 0; k < results.size(); ++k) reference.values[node.result(k)] = results[k];
  };
  reference.outputs = evaluate_in_sight(graph, reference.parameters, keep);
}

bool quantizes_activations(const Graph& graph) {
  bool found = false;
  for_each_node(graph.main, [&](const Node& node) {
    found |=
        (node.is("quantize") && !is_lazy(node)) || node.attributes.contains(kRoundsActivations);
  });
  return found;
}

std::optional<std::string> find_fault_between_roundings(const Suspect& suspect,
                                                        const Reference& reference,
                                                        const std::vector<Tensor>& outputs,
                                                        double tolerance) {
  const Progress progress("judging each kernel");
  // All codes are stored, so that the reference can go on from each of them.
  Lowering unfused = suspect.lowering;
  double allowed = tolerance;
  for_each_node(suspect.rewritten.main, [&](const Node& node) {
    if (node.attributes.contains(kRoundsActivations)) {
      allowed = std::max(allowed, kToleranceOfRoundedInputs);
    }
    if (!node.is("quantize")) return;
    unfused.fusion.unfused_nodes.insert(node.origins.begin(), node.origins.end());
  });
  const Findings apart = inspect(suspect, unfused, reference, allowed);
  if (apart.fault) return describe_fault(*apart.fault);
  const auto matches = [&](const Tensor& actual, const Tensor& expected) {
    return run::compare(actual, expected, tolerance).matches;
  };
  if (std::ranges::equal(outputs, apart.outputs, matches)) return std::nullopt;

  const Findings fused = inspect(suspect, suspect.lowering, reference, allowed);
  if (fused.fault) return describe_fault(*fused.fault);
  if (std::ranges::equal(outputs, fused.outputs, matches)) return std::nullopt;
  return kNoNodeDiffers;
}

std::string find_first_difference(const Suspect& suspect, const Reference& reference,
                                  double tolerance) {
  const Progress progress("finding the node");
  const Findings findings = inspect(suspect, suspect.lowering, reference, tolerance);
  if (findings.drift && !findings.fault) return describe_drift(*findings.drift);
  if (!findings.fault) return kNoNodeDiffers;
  const Difference& fault = *findings.fault;
  if (fault.nodes.size() <= 1) return describe_fault(fault);

  Lowering unfused = suspect.lowering;
  unfused.fusion.unfused_nodes.insert(fault.nodes.begin(), fault.nodes.end());
  const Findings apart = inspect(suspect, unfused, reference, tolerance);
  if (apart.fault && lies_within(*apart.fault, fault)) return describe_fault(*apart.fault);
  if (apart.drift && lies_within(*apart.drift, fault)) return describe_drift(*apart.drift);
  return cat(describe(fault), "\nIt differs only when ", quoted(fault.nodes),
             " are fused; --unfuse keeps them apart");
}

}  // namespace tecc
