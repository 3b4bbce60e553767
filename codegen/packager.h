// From generated code to a shared library.
#pragma once

#include <filesystem>

#include "codegen/backend.h"

namespace tecc {

struct PackageOptions {
  std::filesystem::path library;  // the header goes beside it
  std::string c_compiler = "cc";
  std::string symbol_prefix = "model";
  /// If not empty, gets a project that builds the same library with `make`.
  std::filesystem::path source_folder;
};

/// An earlier library stays as it was unless the new one is complete.
void package(const Program& program, const Backend& backend, const DeviceCode& device_code,
             const PackageOptions& options);

}  // namespace tecc
