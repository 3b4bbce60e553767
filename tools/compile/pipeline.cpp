#include "tools/compile/pipeline.h"

#include <algorithm>
#include <list>

#include "codegen/common/irregular.h"
#include "codegen/package/files.h"
#include "passes/graph/rewrite_graph.h"
#include "passes/state/keep_last.h"
#include "passes/state/keep_state.h"
#include "tools/compile/report/explain.h"
#include "tools/compile/report/report.h"
#include "tools/compile/tune/tuning_file.h"
#include "tools/run/library.h"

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

Registry make_registry(const Backend& backend, const CompileOptions& options,
                       const Extensions& extensions) {
  Registry registry;
  register_irregular_implementations(registry);
  backend.register_implementations(registry);
  for (const std::string& library : options.libraries) backend.register_library(library, registry);
  for (const auto& make : extensions.implementations) registry.add(make(backend.tensorizer()));
  return registry;
}

/// The model for one of the lesser processors that the library serves.
struct LowerLevel {
  LowerLevel(std::unique_ptr<Backend> its_backend, const Lowering& best, const Graph& graph,
             const CompileOptions& options, const Extensions& extensions)
      : backend(std::move(its_backend)),
        registry(make_registry(*backend, options, extensions)),
        lowering{*backend,
                 registry,
                 best.cache,
                 best.patterns,
                 best.fusion,
                 best.tuning,
                 best.isolates_tensors,
                 best.c_compiler},
        lowered(lowering.lower(graph)) {}

  std::unique_ptr<Backend> backend;
  Registry registry;
  Lowering lowering;
  Lowered lowered;
  std::string name;
};

/// A level is left out if the one above it needs nothing more, as its kernels have no use for it.
void add_levels(std::list<LowerLevel>& lower, std::vector<Level>& levels) {
  for (LowerLevel& level : lower) {
    Program& program = level.lowered.program;
    for (Kernel& kernel : program.kernels) kernel.name += cat("_level", levels.size());
    StageLog no_log;
    DeviceCode device_code = level.lowering.generate(program, no_log);
    const auto is_same = [&](const Level& other) {
      return other.device_code.level == device_code.level;
    };
    if (std::ranges::any_of(levels, is_same)) continue;
    level.name = device_code.level;
    levels.push_back({&program, std::move(device_code)});
  }
}

/// That of the level which this machine runs.
const Lowering& lowering_in_use(const std::filesystem::path& library, const Lowering& best,
                                const std::list<LowerLevel>& lower) {
  if (lower.empty()) return best;
  const std::string chosen = run::Library(library).signature().chosen_arch;
  const auto level = std::ranges::find(lower, chosen, &LowerLevel::name);
  return level == lower.end() ? best : level->lowering;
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
  const Registry registry = make_registry(*backend, options, extensions);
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
  check_node_names(graph, options.fusion);
  if (!options.last_axes.empty()) {
    graph = keep_last(graph, options.last_axes);
    log.after("keep_last", graph);
  }
  Graph imported = options.verify.is_on ? graph : Graph();
  if (!options.states.empty()) {
    const std::vector<StatePair> pairs = find_state_pairs(graph, options.states);
    if (options.verify.is_on) imported = as_one_step(imported, pairs);
    graph = keep_state(graph, pairs);
    log.after("keep_state", graph);
  }
  graph = lowering.optimize(std::move(graph), log);

  const std::string tuning_notes =
      tune_options.measures
          ? tune(tuning, list_candidates(graph, lowering),
                 std::bind_front(build_trial, std::cref(graph), lowering), tune_options)
          : "";
  lowering.tuning = tuning.choices;
  const Lowered lowered = lowering.lower(graph);
  const Program& program = lowered.program;

  std::vector<Level> levels;
  levels.push_back({&program, lowering.generate(program, log)});
  std::list<LowerLevel> lower;
  for (std::unique_ptr<Backend>& lesser : backend->lower_levels()) {
    lower.emplace_back(std::move(lesser), lowering, graph, options, extensions);
  }
  add_levels(lower, levels);

  std::list<StagedFile> side_files;
  if (!options.report.empty()) {
    side_files.emplace_back(options.report, write_report(program, *backend, levels[0].device_code));
  }
  if (!options.picture.empty()) {
    side_files.emplace_back(options.picture, draw_fused_graph(lowered.fused, program));
  }
  const StagedLibrary library(levels, *backend, options.package, cache);
  const std::string verdict =
      options.verify.is_on ? verify_library({library.path(), imported, graph,
                                             lowering_in_use(library.path(), lowering, lower)},
                                            options.verify)
                           : "";
  library.install();
  for (const StagedFile& file : side_files) file.install();
  const std::string explanation =
      options.explains_fusion ? explain_fusion(lowered.fused, program) : "";
  return tuning_notes + lowered.notes + explanation +
         summarize(program, *backend, options.package) + verdict;
}

}  // namespace tecc
