#include "tools/compile/lowering.h"

#include <algorithm>

#include "codegen/package/progress.h"
#include "passes/graph/apply_patterns.h"
#include "passes/graph/copy_results.h"
#include "passes/graph/merge_matmuls.h"
#include "passes/graph/pair_convolutions.h"
#include "passes/graph/recognize_attention.h"
#include "passes/graph/simplify_matmuls.h"
#include "passes/host/plan_memory.h"
#include "passes/host/read_inputs_on_host.h"
#include "passes/loop/build_kernels.h"
#include "passes/plan/assign_layouts.h"
#include "passes/plan/expand_recurrences.h"
#include "passes/plan/fusion.h"
#include "passes/plan/narrow_storage.h"
#include "passes/quantization/fuse_quantization.h"
#include "passes/quantization/move_quantization.h"
#include "passes/quantization/tabulate_codes.h"

namespace tecc {

Graph Lowering::optimize(Graph graph, StageLog& log) const {
  // A rewrite asks the registry about the node that it makes, and about those that it replaces.
  const auto choice_for = [&](const Node& node) {
    return choose_implementation(node, registry, backend.target(), fusion);
  };
  const auto is_supported = [&](const Node& node) { return choice_for(node).has_value(); };
  const auto is_claimed = [&](const Node& node) {
    const auto all = registry.find(node.op->name, backend.target().device);
    if (std::ranges::all_of(all, &Implementation::is_builtin)) return false;
    const std::optional<Choice> choice = choice_for(node);
    return choice && !choice->implementation->is_builtin;
  };
  const auto is_wanted_in_floats = [&](const Node& node) {
    if (!fusion.forces_any({node.origins.begin(), node.origins.end()})) return is_claimed(node);
    const std::optional<Choice> choice = choice_for(node);
    return std::ranges::any_of(node.origins, [&](const std::string& origin) {
      const auto forced = fusion.implementations.find(origin);
      if (forced == fusion.implementations.end()) return fusion.precisions.contains(origin);
      return choice && choice->implementation->name == forced->second;
    });
  };
  const auto run = [&](const std::string& pass, Graph result) {
    log.after(pass, result);
    graph = std::move(result);
  };

  run("expand_recurrences", expand_recurrences(graph, is_supported));
  if (!patterns.empty()) run("apply_patterns", apply_patterns(graph, patterns, fusion));
  run("recognize_attention", recognize_attention(graph, fusion, is_supported));
  run("move_quantization", move_quantization(graph, backend.code_type()));
  run("tabulate_codes", tabulate_codes(graph, fusion));
  run("fuse_quantization", fuse_quantization(graph, is_supported, is_wanted_in_floats));
  run("merge_matmuls", merge_matmuls(graph, fusion));
  run("pair_convolutions", pair_convolutions(graph, fusion, is_supported, is_claimed));
  for (const Pass<Graph>& pass : backend.graph_passes()) run(pass.name, pass.run(graph));
  run("simplify_matmuls", simplify_matmuls(graph));
  run("read_inputs_on_host", read_inputs_on_host(graph));
  run("copy_results", copy_results(graph));
  return graph;
}

Lowered Lowering::lower(const Graph& graph) const {
  const Progress progress("building kernels");
  const Target& target = backend.target();
  const auto lower_sweeps = std::bind_front(&Backend::lower_sweeps, &backend);
  Lowered lowered;

  Choices choices = choose_implementations(graph, registry, target, fusion);
  lowered.notes = apply_tuning(choices, tuning, registry, target, fusion);
  lowered.fused = fuse(graph, choices, fusion);
  assign_layouts(graph, lowered.fused);
  narrow_storage(graph, target.precision, lowered.fused);
  lowered.program = build_kernels(graph, lowered.fused, lower_sweeps);
  lowered.program.isolates_tensors = isolates_tensors;
  return lowered;
}

DeviceCode Lowering::generate(const Program& program, StageLog& log) const {
  const Progress progress("generating code");
  std::vector<Kernel> kernels = program.kernels;
  log.after("build_kernels", kernels);

  for (const Pass<Block>& pass : backend.loop_passes()) {
    for (Kernel& kernel : kernels) kernel.body = pass.run(kernel.body);
    log.after(pass.name, kernels);
  }
  DeviceCode device_code = backend.generate(program, kernels, cache);
  device_code.arenas = plan_memory(program);
  return device_code;
}

void Lowering::build(const Program& program, const std::filesystem::path& library) const {
  const PackageOptions options{.library = library, .c_compiler = c_compiler};
  StageLog log;
  StagedLibrary({{&program, generate(program, log)}}, backend, options, cache).install();
}

}  // namespace tecc
