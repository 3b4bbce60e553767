#include "tools/compile/pipeline.h"

#include <algorithm>
#include <list>

#include "codegen/common/irregular.h"
#include "codegen/package/files.h"
#include "passes/graph/rewrite_graph.h"
#include "tools/compile/report/explain.h"
#include "tools/compile/report/report.h"
#include "tools/compile/tune/tuning_file.h"

namespace tecc {
namespace {

Contender build_trial(const Graph& graph, Lowering lowering, const Tuning& tuning,
                      const std::filesystem::path& library) {
  lowering.tuning = tuning;
  const Program program = lowering.lower(graph).program;
  lowering.build(program, library);
  Contender contender{library};
  for_each_launch(program.steps, [&](const Launch& launch) {
    contender.labels.push_back(tuning_key(*launch.root, lowering.backend.target()));
  });
  return contender;
}

Candidates list_candidates(const Graph& graph, const Lowering& lowering) {
  const Target& target = lowering.backend.target();
  Candidates by_key;
  for_each_node(graph.main, [&](const Node& node) {
    std::vector<Pick> picks;
    for (const Choice& choice : list_choices(node, lowering.registry, target, lowering.fusion)) {
      if (choice.plan.is_worth_timing) picks.push_back(pick_of(choice));
    }
    if (picks.size() > 1) by_key.emplace(tuning_key(node, target), picks);
  });
  return by_key;
}

/// Reads the tuning file if there is one, and has the backend plan for the caches that it names.
TuningFile open_tuning(const TuneOptions& options, Backend& backend) {
  const bool is_new = options.measures && !std::filesystem::exists(options.file);
  TuningFile tuning = is_new || options.file.empty() ? TuningFile() : read_tuning(options.file);
  const Target& target = backend.target();
  if (target.device == Device::kCpu) {
    const CacheSizes own{target.l1_bytes, target.l2_bytes};
    const CacheSizes sizes = tuning.caches.emplace(target.archs[0], own).first->second;
    backend.assume_caches(sizes.l1_bytes, sizes.l2_bytes);
  }
  return tuning;
}

}  // namespace

std::string compile(Graph graph, const CompileOptions& options, Cache& cache,
                    const Extensions& extensions) {
  const auto make_backend = options.device == Device::kCpu ? make_cpu_backend : make_cuda_backend;
  const std::unique_ptr<Backend> backend = make_backend(options.archs, options.precision);
  const TuneOptions& tune_options = options.tune;
  TuningFile tuning = open_tuning(tune_options, *backend);
  for (const auto& [node, precision] : options.fusion.precisions) {
    make_backend(options.archs, precision);  // refuses one that the hardware lacks
  }
  Registry registry;
  register_irregular_implementations(registry);
  backend->register_implementations(registry);
  for (const std::string& library : options.libraries) backend->register_library(library, registry);
  for (const auto& make : extensions.implementations) registry.add(make(backend->tensorizer()));
  Lowering lowering{.backend = *backend,
                    .registry = registry,
                    .cache = cache,
                    .patterns = extensions.patterns,
                    .fusion = options.fusion,
                    .isolates_tensors = options.isolates_tensors,
                    .c_compiler = options.package.c_compiler};

  StageLog log(options.ir_folder);
  graph = remove_dead_nodes(graph);
  log.after("import", graph);
  const Graph imported = options.verify.is_on ? graph : Graph();
  check_node_names(graph, options.fusion);
  graph = lowering.optimize(std::move(graph), log);

  const std::string tuning_notes =
      tune_options.measures
          ? tune(tuning, list_candidates(graph, lowering),
                 std::bind_front(build_trial, std::cref(graph), lowering), tune_options)
          : "";
  lowering.tuning = tuning.choices;
  const Lowered lowered = lowering.lower(graph);
  const Program& program = lowered.program;

  const DeviceCode device_code = lowering.generate(program, log);
  std::list<StagedFile> side_files;
  if (!options.report.empty()) {
    side_files.emplace_back(options.report, write_report(program, *backend, device_code));
  }
  if (!options.picture.empty()) {
    side_files.emplace_back(options.picture, draw_fused_graph(lowered.fused, program));
  }
  const StagedLibrary library(program, *backend, device_code, options.package, cache);
  const std::string verdict =
      options.verify.is_on
          ? verify_library({library.path(), imported, graph, lowering}, options.verify)
          : "";
  library.install();
  for (const StagedFile& file : side_files) file.install();
  const std::string explanation =
      options.explains_fusion ? explain_fusion(lowered.fused, program) : "";
  return tuning_notes + lowered.notes + explanation +
         summarize(program, *backend, options.package) + verdict;
}

}  // namespace tecc
