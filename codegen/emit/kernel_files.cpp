#include "codegen/emit/kernel_files.h"

#include "codegen/package/digest.h"

namespace tecc {
namespace {

// In typical files. Reached only by a long run of bad luck. Compilers then still share out the
// work.
constexpr size_t kLargestFile = 3;

/// True with a chance in proportion to the kernel's length.
bool ends_file(const std::string& kernel, size_t typical_bytes) {
  const uint64_t draw = std::stoull(digest_of({kernel}).substr(0, 8), nullptr, 16);
  return draw % typical_bytes < kernel.size();
}

}  // namespace

size_t KernelFiles::add(const std::string& kernel) {
  if (!last_is_open_) files_.push_back({cat("kernels_", kernel_count_, extension_), head_});
  ++kernel_count_;
  files_.back().text += "\n" + kernel;
  last_is_open_ = !ends_file(kernel, typical_bytes_) &&
                  files_.back().text.size() < kLargestFile * typical_bytes_;
  return files_.size() - 1;
}

}  // namespace tecc
