// The CUDA Toolkit's compilers: NVRTC makes PTX, and ptxas assembles it.
#pragma once

#include <map>

#include "codegen/backend.h"

namespace tecc::cuda {

/// A module's code for one architecture.
struct Image {
  size_t module;
  std::string arch;  // as in sm_90a
  bool is_ptx;
  SourceFile file;
};

struct Resources {
  int64_t registers = 0;
  int64_t spill_bytes = 0;
  int64_t local_bytes = 0;    // spills, and arrays that did not stay in registers
  int64_t wgmma_notices = 0;  // that ptxas serialised a wgmma, or added a fence or a wait for one
};

struct Binaries {
  int version;  // of the toolkit, as in 13000
  std::vector<Image> images;
  std::map<std::string, std::map<int, Resources>> resources;  // by kernel, then architecture
  std::string make_rules;                                     // that do the same with nvcc
};

/// Gives each .cu file's PTX for each tier of `archs`, and its cubin for each of them. The toolkit
/// is the one at $CUDA_HOME, or else the one that tecc was built with.
Binaries compile_modules(const std::vector<SourceFile>& modules,
                         const std::vector<std::string>& archs, Cache& cache);

}  // namespace tecc::cuda
