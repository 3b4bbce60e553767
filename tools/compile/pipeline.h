// The compiler from a graph to a library.
#pragma once

#include "codegen/package/packager.h"
#include "passes/plan/fusion_options.h"
#include "tecc/pattern.h"
#include "tools/compile/tune/tuner.h"
#include "tools/compile/verify/verify.h"

namespace tecc {

struct CompileOptions {
  Device device = Device::kCpu;
  std::optional<Precision> precision;  // by default the target's
  std::vector<std::string> archs;
  std::set<std::string> libraries;           // that the model may call where it finds them
  std::vector<std::string> states;           // each "auto" or OUTPUT=INPUT
  std::map<std::string, int64_t> last_axes;  // by output
  FusionOptions fusion;
  PackageOptions package;
  TuneOptions tune;
  VerifyOptions verify;
  /// Those that are empty are not written.
  std::filesystem::path ir_folder;
  std::filesystem::path report;
  std::filesystem::path picture;
  bool explains_fusion = false;
  bool isolates_tensors = false;
};

/// What plugins add to the pipeline. Their ops and importers go into the process's tables.
struct Extensions {
  std::vector<Pattern> patterns;  // in the order to try them
  /// Each is made for the tile code of the target in hand.
  std::vector<std::function<Implementation(Tensorizer)>> implementations;
};

/// Gives a few lines for the user on what was made.
std::string compile(Graph graph, const CompileOptions& options, Cache& cache,
                    const Extensions& extensions = {});

}  // namespace tecc
