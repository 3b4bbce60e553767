#include "codegen/cuda/toolkit.h"

#include <dlfcn.h>
#include <nvrtc.h>

#include <atomic>
#include <cstdlib>
#include <future>
#include <iterator>
#include <sstream>

#include "codegen/cuda/gpus.h"
#include "codegen/files.h"
#include "codegen/process.h"

namespace tecc::cuda {
namespace {

namespace fs = std::filesystem;

/// An installed tecc may run far from the toolkit that it was built with.
fs::path default_toolkit() {
  std::vector<fs::path> roots{TECC_TOOLKIT_ROOT};
  const char* path = std::getenv("PATH");
  std::istringstream folders(path == nullptr ? "" : path);
  std::error_code error;
  for (std::string folder; std::getline(folders, folder, ':');) {
    const fs::path ptxas = fs::canonical(fs::path(folder) / "ptxas", error);
    if (!error && folder.starts_with('/')) roots.push_back(ptxas.parent_path().parent_path());
  }
  for (const fs::path& root : roots) {
    if (fs::exists(root / "bin/ptxas", error)) return root;
  }
  return "/usr/local/cuda";
}

fs::path find_toolkit() {
  const char* chosen = std::getenv("CUDA_HOME");
  const fs::path root = chosen != nullptr && *chosen != '\0' ? chosen : default_toolkit();
  if (!fs::exists(root / "bin/ptxas")) {
    refuse("there is no CUDA Toolkit at '", root.string(),
           "', as it has no bin/ptxas: set CUDA_HOME to the toolkit's folder");
  }
  return fs::absolute(root);
}

class Nvrtc {
 public:
  explicit Nvrtc(const fs::path& root) {
    for (const char* folder : {"lib64", "lib", "lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu"}) {
      for (const char* name : {"libnvrtc.so", "libnvrtc.so.13", "libnvrtc.so.12"}) {
        if (library_ == nullptr) library_ = dlopen((root / folder / name).c_str(), RTLD_LAZY);
      }
    }
    if (library_ == nullptr) {
      refuse("cannot load NVRTC from the CUDA Toolkit at '", root.string(), "'");
    }
  }

#define TECC_NVRTC(function) find<decltype(function)>(#function)

  int version() const {
    int major = 0;
    int minor = 0;
    TECC_NVRTC(nvrtcVersion)(&major, &minor);
    return 1000 * major + 10 * minor;
  }

  std::string compile(const SourceFile& source, int tier) const {
    const std::string arch = cat("-arch=compute_", tier);
    const std::string includes = "-I" + (installation_root() / "share/tecc").string();
    std::vector<const char*> options{arch.c_str(), includes.c_str(), "-std=c++17", "-w"};
    // Its cache, which came with CUDA 12.9, would load the GPU's driver.
    if (version() >= 12090) options.push_back("--no-cache");

    nvrtcProgram program = nullptr;
    TECC_NVRTC(nvrtcCreateProgram)(&program, source.text.c_str(), source.name.c_str(), 0, nullptr,
                                   nullptr);
    const nvrtcResult result =
        TECC_NVRTC(nvrtcCompileProgram)(program, static_cast<int>(options.size()), options.data());
    const bool succeeded = result == NVRTC_SUCCESS;
    size_t size = 1;
    (succeeded ? TECC_NVRTC(nvrtcGetPTXSize) : TECC_NVRTC(nvrtcGetProgramLogSize))(program, &size);
    std::string text(size, '\0');
    (succeeded ? TECC_NVRTC(nvrtcGetPTX) : TECC_NVRTC(nvrtcGetProgramLog))(program, text.data());
    text.pop_back();
    TECC_NVRTC(nvrtcDestroyProgram)(&program);
    if (!succeeded) refuse("NVRTC cannot compile ", source.name, ":\n", text.substr(0, 4000));
    return text;
  }

#undef TECC_NVRTC

 private:
  template <typename Function>
  Function* find(const char* name) const {
    void* address = dlsym(library_, name);
    if (address == nullptr) refuse("this NVRTC lacks ", name, ": tecc needs CUDA 12 or later");
    return reinterpret_cast<Function*>(address);
  }

  void* library_ = nullptr;  // stays loaded
};

void run_in_parallel(size_t count, const std::function<void(size_t)>& task) {
  std::atomic<size_t> next = 0;
  std::vector<std::future<void>> workers;
  while (workers.size() < std::min(count, core_count())) {
    workers.push_back(std::async(std::launch::async, [&] {
      for (size_t number = next++; number < count; number = next++) task(number);
    }));
  }
  for (std::future<void>& worker : workers) worker.get();
}

/// Reads what `ptxas -v` says of each kernel.
void read_resources(const std::string& log, int sm, Binaries& binaries) {
  std::istringstream stream(log);
  const std::vector<std::string> words{std::istream_iterator<std::string>(stream), {}};
  Resources* resources = nullptr;
  for (size_t k = 0; k + 3 < words.size(); ++k) {
    if (words[k] == "entry" && words[k + 1] == "function") {
      const std::string& quoted = words[k + 2];
      resources = &binaries.resources[quoted.substr(1, quoted.size() - 2)][sm];
    }
    if (resources == nullptr) continue;
    if (words[k] == "Used") resources->registers = std::stoll(words[k + 1]);
    if (words[k + 2] == "spill" && words[k + 3].starts_with("stores")) {
      resources->spill_bytes += std::stoll(words[k]);
    }
  }
}

std::string image_name(const SourceFile& module, int sm, bool is_ptx) {
  return cat(fs::path(module.name).stem().string(), is_ptx ? "_compute_" : "_sm_", sm,
             is_ptx ? ".ptx" : ".cubin");
}

}  // namespace

Binaries compile_modules(const std::vector<SourceFile>& modules,
                         const std::vector<std::string>& archs) {
  const fs::path root = find_toolkit();
  const Nvrtc nvrtc(root);
  Binaries binaries{.version = nvrtc.version()};
  std::set<int> tiers;
  for (const std::string& arch : archs) tiers.insert(tier_of(sm_of(arch)));

  Code rules;
  rules.line("\n# After editing a .cu file: `make cubins && make`, with the CUDA Toolkit on PATH.");
  rules.line(".PHONY: cubins\ncubins:");
  std::vector<Image>& images = binaries.images;
  for (size_t module = 0; module < modules.size(); ++module) {
    for (const int tier : tiers) {
      images.push_back({module, tier, true, {image_name(modules[module], tier, true)}});
      rules.line("\tnvcc -std=c++17 -w -I. -ptx -arch=compute_", tier, " ", modules[module].name,
                 " -o ", images.back().file.name);
    }
  }
  run_in_parallel(images.size(), [&](size_t k) {
    images[k].file.text = nvrtc.compile(modules[images[k].module], images[k].sm);
  });

  const TemporaryFolder scratch(fs::temp_directory_path());
  for (const Image& ptx : images) write_file(scratch.path() / ptx.file.name, {ptx.file.text});
  const size_t first_cubin = images.size();
  std::vector<Command> commands;
  for (size_t module = 0; module < modules.size(); ++module) {
    for (const std::string& arch : archs) {
      const int sm = sm_of(arch);
      images.push_back({module, sm, false, {image_name(modules[module], sm, false)}});
      const std::string ptx = image_name(modules[module], tier_of(sm), true);
      const std::string& cubin = images.back().file.name;
      commands.push_back({root / "bin/ptxas", "-v", "-arch=" + arch, ptx, "-o", cubin});
      rules.line("\tptxas -arch=", arch, " ", ptx, " -o ", cubin);
    }
  }
  const std::vector<std::string> logs = run_commands(commands, scratch.path());
  for (size_t k = 0; k < logs.size(); ++k) {
    Image& cubin = images[first_cubin + k];
    cubin.file.text = read_file(scratch.path() / cubin.file.name);
    read_resources(logs[k], cubin.sm, binaries);
  }
  binaries.make_rules = rules.text();
  return binaries;
}

}  // namespace tecc::cuda
