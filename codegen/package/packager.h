// From generated code to a shared library.
#pragma once

#include "codegen/backend.h"
#include "codegen/package/files.h"
#include "codegen/package/output_guard.h"

namespace tecc {

struct PackageOptions {
  std::filesystem::path library;  // the header and any external weights go beside it
  std::string c_compiler = "cc";
  std::string symbol_prefix = "model";
  bool has_external_weights = false;
  std::map<std::string, std::string> metadata;  // the model's own
  /// If not empty, gets a project that builds the same library with `make`.
  std::filesystem::path source_folder;
  /// Judges the files of that project, whose names only the compile finds.
  OutputGuard guard;
};

/// Adds the library, the files that go beside it, and the folder of its sources.
void add_package_outputs(OutputGuard& guard, const PackageOptions& options);

/// The model's code for one of the processors or sets of GPUs that a library serves.
struct Level {
  const Program* program;
  DeviceCode device_code;
};

/// A finished library in a temporary folder. Until it is installed, the earlier files stay whole.
class StagedLibrary {
 public:
  /// `levels` has the best first, which is `backend`'s.
  StagedLibrary(const std::vector<Level>& levels, const Backend& backend, PackageOptions options,
                Cache& cache);

  std::filesystem::path path() const { return folder_.path() / "model.so"; }

  /// Moves the files to where the options say.
  void install() const;

 private:
  PackageOptions options_;
  TemporaryFolder folder_;  // beside the library, so that moving a file is one atomic step
};

}  // namespace tecc
