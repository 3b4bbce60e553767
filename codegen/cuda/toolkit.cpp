#include "codegen/cuda/toolkit.h"

#include <dlfcn.h>
#include <malloc.h>
#include <nvrtc.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <future>
#include <iterator>
#include <ranges>
#include <sstream>

#include "codegen/cuda/gpus.h"
#include "codegen/package/cache.h"
#include "codegen/package/digest.h"
#include "codegen/package/files.h"
#include "codegen/package/process.h"
#include "codegen/package/progress.h"
#include "ir/ops/ops.h"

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

/// As in compute_80, for sm_80.
std::string virtual_arch(const std::string& arch) {
  return "compute" + arch.substr(arch.find('_'));
}

class Nvrtc {
 public:
  explicit Nvrtc(const fs::path& root) {
    for (const char* folder : {"lib64", "lib", "lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu"}) {
      for (const char* name : {"libnvrtc.so", "libnvrtc.so.13", "libnvrtc.so.12"}) {
        if (library_ != nullptr) continue;
        path_ = root / folder / name;
        library_ = dlopen(path_.c_str(), RTLD_LAZY);
      }
    }
    if (library_ == nullptr) {
      refuse("cannot load NVRTC from the CUDA Toolkit at '", root.string(), "'");
    }
    // NVRTC asks the loader for this by name, and in NVIDIA's wheels has no path that leads to it.
    const std::string builtins =
        cat("libnvrtc-builtins.so.", version() / 1000, ".", version() % 1000 / 10);
    dlopen((path_.parent_path() / builtins).c_str(), RTLD_LAZY);
  }

#define TECC_NVRTC(function) find<decltype(function)>(#function)

  int version() const {
    int major = 0;
    int minor = 0;
    TECC_NVRTC(nvrtcVersion)(&major, &minor);
    return 1000 * major + 10 * minor;
  }

  std::string compile(const SourceFile& source, const std::string& tier, Cache& cache) const {
    const std::string arch = "-arch=" + virtual_arch(tier);
    const std::string includes = "-I" + (installation_root() / "share/tecc").string();
    std::vector<const char*> options{arch.c_str(), "-std=c++17", "-w"};
    // It names each rounding in the PTX, which keeps ptxas from fusing a multiply and an add too.
    options.push_back("--fmad=false");
    // Or else it would take the prelude from the working folder, if a project was emitted there.
    options.push_back("--no-source-include");
    // Its cache, which came with CUDA 12.9, would load the GPU's driver.
    if (version() >= 12090) options.push_back("--no-cache");
    const std::string key =
        digest_of({identify_file(path_), cat(version(), " ", join(options, " ")), preludes_digest(),
                   source.name, source.text});
    if (std::optional<std::string> ptx = cache.find(key)) return *std::move(ptx);
    options.push_back(includes.c_str());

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
    cache.store(key, text);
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

  fs::path path_;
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
  const auto of_kernel = [&](const std::string& quoted) {
    return &binaries.resources[quoted.substr(1, quoted.size() - 2)][sm];
  };
  for (size_t k = 0; k + 3 < words.size(); ++k) {
    if (words[k] == "entry" && words[k + 1] == "function") resources = of_kernel(words[k + 2]);
    if (words[k] == "serialized" || words[k] == "injected") {
      const auto is_quoted = [](const std::string& word) { return word.starts_with('\''); };
      const auto name = std::ranges::find_if(words | std::views::drop(k), is_quoted);
      if (name != words.end()) ++of_kernel(*name)->wgmma_notices;
    }
    if (resources == nullptr) continue;
    if (words[k] == "Used") resources->registers = std::stoll(words[k + 1]);
    if (words[k + 2] == "stack" && words[k + 3].starts_with("frame")) {
      resources->local_bytes += std::stoll(words[k]);
    }
    if (words[k + 2] == "spill" && words[k + 3].starts_with("stores")) {
      resources->spill_bytes += std::stoll(words[k]);
    }
  }
}

std::string image_name(const SourceFile& module, const std::string& arch, bool is_ptx) {
  return cat(fs::path(module.name).stem().string(), "_", is_ptx ? virtual_arch(arch) : arch,
             is_ptx ? ".ptx" : ".cubin");
}

/// The library holds the PTX, of which comments and spaces are a fifth.
std::string compact(const std::string& ptx) {
  std::string text;
  std::istringstream lines(ptx);
  for (std::string line; std::getline(lines, line);) {
    std::istringstream words(line.substr(0, line.find("//")));
    std::string kept;
    for (std::string word; words >> word; kept += word) {
      if (!kept.empty() && kept.back() != ',') kept += ' ';
    }
    if (!kept.empty()) text += kept + '\n';
  }
  return text;
}

void compile_to_ptx(const Nvrtc& nvrtc, const std::vector<SourceFile>& modules,
                    std::vector<Image>& images, Cache& cache) {
  Progress progress("compiling to PTX", std::ssize(images));
  run_in_parallel(images.size(), [&](size_t k) {
    images[k].file.text = compact(nvrtc.compile(modules[images[k].module], images[k].arch, cache));
    progress.advance();
  });
  // Or else what NVRTC has freed would add to the peak while the weights are packed.
  malloc_trim(0);
}

struct Assembly {
  SourceFile ptx;
  Image cubin;

  Command arguments() const { return {"-arch=" + cubin.arch, ptx.name, "-o", cubin.file.name}; }
};

/// Adds the cubins to `binaries`. The cache keeps what ptxas printed, a zero byte, and the cubin.
void assemble(const fs::path& ptxas, const std::vector<Assembly>& assemblies, Binaries& binaries,
              Cache& cache) {
  const TemporaryFolder scratch(fs::temp_directory_path());
  std::vector<std::string> results;
  std::vector<Command> commands;
  std::vector<std::pair<size_t, std::string>> missing;  // by command: the assembly and its key
  for (const Assembly& assembly : assemblies) {
    const Command command = concatenated({ptxas, "-v"}, assembly.arguments());
    const std::string key =
        digest_of({identify_file(ptxas), join(command, " "), assembly.ptx.text});
    results.push_back(cache.find(key).value_or(""));
    if (!results.back().empty()) continue;
    write_file(scratch.path() / assembly.ptx.name, {assembly.ptx.text});
    commands.push_back(command);
    missing.emplace_back(results.size() - 1, key);
  }
  Progress progress("assembling", std::ssize(commands));
  run_commands(commands, scratch.path(), [&](size_t command, const std::string& log) {
    const auto& [number, key] = missing[command];
    results[number] = log + '\0' + read_file(scratch.path() / assemblies[number].cubin.file.name);
    cache.store(key, results[number]);
    progress.advance();
  });
  for (size_t k = 0; k < assemblies.size(); ++k) {
    const size_t log_size = results[k].find('\0');
    Image& cubin = binaries.images.emplace_back(assemblies[k].cubin);
    cubin.file.text = results[k].substr(log_size + 1);
    read_resources(results[k].substr(0, log_size), sm_of(cubin.arch), binaries);
  }
}

}  // namespace

Binaries compile_modules(const std::vector<SourceFile>& modules,
                         const std::vector<std::string>& archs, Cache& cache) {
  const fs::path root = find_toolkit();
  const Nvrtc nvrtc(root);
  Binaries binaries{.version = nvrtc.version()};
  std::set<std::string> tiers;
  for (const std::string& arch : archs) tiers.insert(tier_of(arch));

  Code rules;
  rules.line("\n# After editing a .cu file: `make cubins && make`, with the CUDA Toolkit on PATH.");
  rules.line(".PHONY: cubins\ncubins:");
  std::vector<Image>& images = binaries.images;
  for (size_t module = 0; module < modules.size(); ++module) {
    for (const std::string& tier : tiers) {
      images.push_back({module, tier, true, {image_name(modules[module], tier, true)}});
      rules.line("\tnvcc -std=c++17 --fmad=false -w -I. -ptx -arch=", virtual_arch(tier), " ",
                 modules[module].name, " -o ", images.back().file.name);
    }
  }
  compile_to_ptx(nvrtc, modules, images, cache);

  std::vector<Assembly> assemblies;
  for (const Image& ptx : images) {
    for (const std::string& arch : archs) {
      if (tier_of(arch) != ptx.arch) continue;
      const Image cubin{ptx.module, arch, false, {image_name(modules[ptx.module], arch, false)}};
      rules.line("\tptxas ", join(assemblies.emplace_back(ptx.file, cubin).arguments(), " "));
    }
  }
  assemble(root / "bin/ptxas", assemblies, binaries, cache);
  binaries.make_rules = rules.text();
  return binaries;
}

}  // namespace tecc::cuda
