#include "tools/sim/driver/cublas_stand_in.h"

#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>

#include "tools/sim/driver/error.h"

namespace tecc::sim {
namespace {

std::string find_in_toolkit(const char* root) {
  for (const char* folder : {"lib64", "lib", "lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu"}) {
    std::string path = text(root, '/', folder, "/libcublasLt.so.", CUDA_VERSION / 1000);
    if (access(path.c_str(), R_OK) == 0) return path;
  }
  return "";
}

std::string find_real_cublas() {
  const char* chosen = std::getenv("CUDA_HOME");
  if (chosen != nullptr && *chosen != '\0') return find_in_toolkit(chosen);
  const std::string built_with = find_in_toolkit(TECC_TOOLKIT_ROOT);
  return built_with.empty() ? find_in_toolkit("/usr/local/cuda") : built_with;
}

}  // namespace

const std::string& real_cublas_path() {
  // Never destroyed, since calls can come while the process exits.
  static const auto* const path = new std::string(find_real_cublas());
  return *path;
}

void load_cublas_stand_in() {
  Dl_info own{};
  if (real_cublas_path().empty() || dladdr(reinterpret_cast<void*>(&find_real_cublas), &own) == 0) {
    return;
  }
  std::string path = own.dli_fname;
  path.replace(path.rfind('/') + 1, std::string::npos, "cublas_stand_in.so");
  dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
}

}  // namespace tecc::sim
