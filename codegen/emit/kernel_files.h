#pragma once

#include "codegen/backend.h"

namespace tecc {

/// Deals kernels into files, which are compiled side by side and cached one by one.
///
/// A compiler takes a while to start, so a file holds a few kernels. Whether it ends after a kernel
/// depends on that kernel's text alone, so a change to one kernel leaves the other files as they
/// were.
class KernelFiles {
 public:
  static constexpr size_t kTypicalBytes = 25'000;

  /// A file starts with `head`, and is named after the number of its first kernel.
  KernelFiles(std::string extension, std::string head, size_t typical_bytes = kTypicalBytes)
      : extension_(std::move(extension)), head_(std::move(head)), typical_bytes_(typical_bytes) {}

  /// Gives the number of the file that gets the kernel.
  size_t add(const std::string& kernel);

  const std::vector<SourceFile>& files() const { return files_; }

 private:
  std::string extension_;
  std::string head_;
  size_t typical_bytes_;
  std::vector<SourceFile> files_;
  size_t kernel_count_ = 0;
  bool last_is_open_ = false;
};

}  // namespace tecc
