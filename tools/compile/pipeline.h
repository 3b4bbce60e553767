// The compiler from a graph to a library.
#pragma once

#include "codegen/packager.h"
#include "passes/fusion_options.h"

namespace tecc {

struct CompileOptions {
  Device device = Device::kCpu;
  std::optional<Precision> precision;  // by default the target's
  std::vector<std::string> archs;
  FusionOptions fusion;
  PackageOptions package;
  /// Those that are empty are not written.
  std::filesystem::path ir_folder;
  std::filesystem::path report;
};

/// Gives a few lines for the user on what was made.
std::string compile(Graph graph, const CompileOptions& options);

}  // namespace tecc
